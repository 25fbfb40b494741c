"""A served board under pressure."""

import contextlib
import json
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kanproof import api
from kanproof.model.limits import LOG_BYTES, MIB
from tests.support.boards import Harness, change_counter, do
from tests.support.project import (
    ask,
    card,
    cli,
    create,
    spawn,
    supervisor_of,
    wait_for,
    wait_for_exit,
)
from tests.support.web import Caller, served

WRITER = """
import json, kanproof
made = []
for _ in range(20):
    with kanproof.connect() as board:  # each close is a chance to take the log from the others
        made.append(board.create("t")["id"])
print(json.dumps(made))
"""


@contextlib.contextmanager
def own_server():
    """The project's board, served by this process."""
    with api.open_board(api.read_config(None)) as board, served(board) as server:
        yield board, Caller(server.link("write"))


@contextlib.contextmanager
def descriptors_limited_to(most):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def declare(web, folder, *artifacts):
    """Complete a card in this folder, which makes the server read the files."""
    card_id = web.post("create", title="files", workspace=f"dir:{folder}").json["id"]
    web.post("claim", task_id=card_id)
    reply = web.post("complete", task_id=card_id, artifacts=artifacts).json
    assert reply["ok"], reply
    return [kept["filename"] for kept in ask("attachments", card_id)]


def test_a_child_of_two_waits_for_both_by_dispatcher_command_and_web(project):
    project.lane("builder", "true")
    first, second = (create(title, "--assignee", "nobody") for title in "AB")
    child = create("C", "--parent", first, "--parent", second)
    ask("complete", first)

    assert ask("dispatch")["spawned"] == []
    with own_server() as (_, web):
        for verb in ("claim", "promote", "complete"):
            assert cli(verb, child, "--json").json["code"] == "refused"
            assert web.post(verb, task_id=child).json["code"] == "refused"
        assert card(child)["status"] == "todo"
        web.post("complete", task_id=second)
    assert card(child)["status"] == "ready"


def test_the_boards_own_files_are_never_read_as_artifacts(project):
    """Closing any descriptor of a file drops all the locks that the process has on it."""
    project.set(db="board.db")
    Path("notes.txt").write_text("kept")
    with own_server() as (_, web):
        Path("link").symlink_to("board.db")
        Path("twin").hardlink_to("board.db")
        own = ("board.db", "board.db-wal", "board.db-shm", "link", "twin")
        assert declare(web, project.folder, "notes.txt", *own) == ["notes.txt"]

        with spawn("list") as other:
            other.communicate()
        assert Path("board.db-wal").exists()  # it would go if the other thought itself the last


@pytest.mark.slow
def test_a_server_that_examines_copies_and_reads_files_harms_none_of_eight_writers(project):
    project.set(db="board.db")
    Path("notes.txt").write_text("kept")
    with own_server() as (board, web):
        start = [sys.executable, "-c", WRITER]
        writers = [subprocess.Popen(start, stdout=subprocess.PIPE) for _ in range(8)]
        copies = []
        while not copies or any(writer.poll() is None for writer in writers):
            assert [f for f in cli("doctor", "--json").json["findings"] if is_damage(f)] == []
            copies.append(do(board, "backup", path=str(project.notes / f"{len(copies)}.db")).path)
            assert declare(web, project.folder, "notes.txt", "board.db") == ["notes.txt"]

        made = {card_id for writer in writers for card_id in json.loads(writer.communicate()[0])}
        assert len(made) == 160
        assert made <= {listed["id"] for listed in web.get("list").json}
        assert board.db.integrity_problems() == []
    for copy in (copies[0], copies[-1]):
        findings = cli("--db", copy, "doctor", "--json").json["findings"]
        assert [f["level"] for f in findings if f["topic"] == "board"] == ["ok"]


def is_damage(finding):
    return finding["topic"] == "board" and finding["level"] != "ok"


@pytest.mark.slow
@pytest.mark.parametrize("passes", [500, pytest.param(5000, marks=pytest.mark.extra)])
def test_many_passes_and_requests_fit_in_128_descriptors_and_write_nothing(monkeypatch, passes):
    monkeypatch.setenv("PATH", "/usr/bin")  # each pass searches it for each lane's program
    # On a busy machine the pool may start another thread, with its own connection, at any time.
    monkeypatch.setattr("kanproof.web.pool._THREADS", 1)
    with (
        Harness() as harness,
        served(harness.person) as server,
        harness.person.another() as watcher,
    ):
        card_id, web = harness.create(assignee="nobody"), Caller(server.link("write"))
        asked = [("show", card_id, 200), ("runs", card_id, 200), ("show", "t_00000000", 404)]

        def descriptors_after(rounds):
            for number in range(rounds):
                harness.dispatcher.tick()
                operation, task_id, status = asked[number % len(asked)]
                assert web.get(operation, task_id=task_id).status == status
            return psutil.Process().num_fds()

        with descriptors_limited_to(128):
            warm, written = descriptors_after(100), change_counter(watcher.db)
            descriptors_after(passes)
            wait_for(lambda: descriptors_after(0) <= warm)  # until the last connection has closed
        assert change_counter(watcher.db) == written


@pytest.mark.slow
def test_four_agents_print_200_mb_each_while_a_user_adds_cards(project, scratch_home):
    project.set(max_parallel=4)
    project.lane(
        "loud",
        """
        touch "$NOTES/ready $KANPROOF_TASK"; await_file go
        yes 'a line of output, of about the length that a build prints' | head -c 100000000
        touch "$NOTES/half $KANPROOF_TASK"; await_file more
        yes 'a line of output, of about the length that a build prints' | head -c 100000000
        touch "$NOTES/all $KANPROOF_TASK"; await_file end
        kanproof complete
        """,
    )
    loud = [create() for _ in range(4)]
    ask("dispatch")
    added = []

    def add_cards_until(note):
        wait_for(
            lambda: (
                added.append(create("mine", "--assignee", "nobody"))
                or len(list(project.notes.glob(f"{note} *"))) == 4
            )
        )
        return [supervisor_of(card_id).memory_info().rss for card_id in loud]

    quiet = add_cards_until("ready")
    project.touch("go")
    half = add_cards_until("half")
    project.touch("more")
    whole = add_cards_until("all")
    project.touch("end")

    assert [wait_for_exit(card_id)["outcome"] for card_id in loud] == ["completed"] * 4
    assert max(whole) - min(quiet) < LOG_BYTES + 16 * MIB
    assert max(after - before for before, after in zip(half, whole, strict=True)) < 8 * MIB
    assert {listed["id"] for listed in ask("list", "--status", "ready")} == set(added)
    board = scratch_home / "state/boards/default"
    for card_id in loud:
        assert 0 < size_of(board.glob(f"logs/{card_id}/*")) <= LOG_BYTES
    assert size_of(board.glob("board.db*")) < 20 * MIB


def size_of(paths):
    return sum(path.stat().st_size for path in paths)
