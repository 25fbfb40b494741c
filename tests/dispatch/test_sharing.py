"""Two `serve` processes, each with a state folder of its own, on one PostgreSQL board."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from kanproof.sandbox.backends import select_backend
from kanproof.store import schema
from tests.support.postgres import PASSWORD
from tests.support.programs import missing
from tests.support.project import ask, card, cli, create, spawn, wait_for
from tests.support.sinks import Server, id_of
from tests.support.web import Caller, next_event, serving

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres, project, monkeypatch):
    monkeypatch.delenv("KANPROOF_DB", raising=False)
    project.set(db=postgres.emptied_board(password=True))
    return postgres.url("spare")


def test_each_thing_is_done_once_through_a_restart(url, postgres, project):
    project.set(max_parallel=3)
    project.repo(deploy=f'echo "$KANPROOF_CARDS" >> {project.notes}/deployed')
    project.lane(
        "builder",
        """echo $KANPROOF_TASK >> "$NOTES/ran"; await_file go
           echo done > $KANPROOF_TASK.txt; kanproof complete --summary ok""",
    )
    with ExitStack() as stack:
        sink = stack.enter_context(Server())
        project.table("notify", urls=[sink.hook])
        homes = [Path.home() / name for name in ("state", "second")]
        serves = [stack.enter_context(serving(enter=["env", f"KANPROOF_HOME={h}"])) for h in homes]
        stream = stack.enter_context(Caller(serves[1].link).open("GET", "/api/stream"))
        ids = [create(f"Change {number}") for number in range(2)]
        ask("cron", "create", "every 1h", "A scheduled change")
        with schema.connect(url) as db:
            db.execute("UPDATE jobs SET next_run_at = ?", (int(db.clock()),))
        wait_for(lambda: len(project.note("ran").split()) == 3)
        listed = [each.info for each in psutil.process_iter(["cmdline", "environ"])]
        ours = [each for each in listed if (each["environ"] or {}).get("HOME") == str(Path.home())]
        assert len(ours) > 5
        assert PASSWORD not in str(ours)

        postgres.stop(crash=True)
        project.touch("go")
        postgres.start()

        wait_for(lambda: all(card(each)["verified"] for each in ids))
        wait_for(lambda: {each["status"] for each in ask("list")} == {"done"})
        ask("block", create("Stuck", "--assignee", "nobody"), "It needs a person")
        wait_for(lambda: any("is blocked" in title for title in sink.titles))
        wait_for(lambda: next_event(stream)["kind"] == "blocked")
        assert [process.poll() for process in serves] == [None, None]

    assert len(ask("list")) == 4
    assert set(Counter(project.note("ran").split()).values()) == {1}
    deployed = Counter(project.note("deployed").split())
    assert [deployed[each] for each in ids] == [1, 1]
    assert set(Counter(map(id_of, sink.messages)).values()) == {1}
    assert all((project.folder / f"{each}.txt").exists() for each in ids)
    second_key = project.notes / "second.pem"
    second_key.write_text(
        spawn("key", env=os.environ | {"KANPROOF_HOME": str(homes[1])}).communicate()[0]
    )
    audit = cli("audit", "--key", second_key)
    assert audit.status == 0, audit.out
    files = [path for home in homes for path in home.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


LOOK = """
import json, os, socket, sys
config, server = open(sys.argv[1]).read().split()
print(json.dumps(dict(os.environ)))
for attempt in (lambda: print(open(config).read()), lambda: socket.socket(1).connect(server)):
    try:
        attempt()
    except OSError:
        print("refused")
"""


def test_a_worker_has_neither_the_password_nor_the_servers_socket(
    url, postgres, project, monkeypatch
):
    if select_backend("auto").name != "bubblewrap":
        missing("bubblewrap cannot be used here")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    # Not in the lane's command: a file that is named there is opened to its workers.
    (project.notes / "where").write_text(f"{project.folder / 'kanproof.toml'} {postgres.socket}")
    (project.notes / "look.py").write_text(LOOK)
    script = f'{sys.executable} "$NOTES/look.py" "$NOTES/where" > "$NOTES/seen"'
    project.lane("builder", script, complete_on_exit=True)
    create()

    project.run()

    assert project.note("seen").splitlines()[1:] == ["refused", "refused"]
    assert PASSWORD not in project.note("seen")
