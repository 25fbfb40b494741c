"""Records this release for later ones to be held to: `python -m tests.releases.make`.

Run it once, just before the release. It replaces the folder that is named for the version.
"""

import gzip
import json
import os
import platform
import shutil
import sys
import tempfile
import time
from contextlib import chdir, closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import apsw

from kanproof import api
from kanproof.cron.firing import fire_due
from kanproof.model.runs import ToolCall
from kanproof.store import cluster, events
from tests.releases import surface
from tests.releases.fixtures import BOARD, KEPT, ROOT, answer, git, respell, tables_of
from tests.support.hermes_homes import Home
from tests.support.project import ask, cli, create

CONFIG = """\
sandbox = "off"
default_lane = "builder"

[lanes.builder]
command = ["sh", "-c", "echo new > $KANPROOF_TASK.txt && kanproof complete --summary Wrote"]

[lanes.flaky]
command = ["false"]
max_retries = 1

[lanes.critic]
role = "reviewer"
command = ["sh", "-c", "kanproof review --approve --score 0.9"]

[lanes.rater]
role = "reviewer"
command = ["sh", "-c", "kanproof rate partial --reasons 'It has no test.'"]

[landing]
checks = { app = "sh app.sh" }
canary = false
fidelity = "rater"
"""


def make(folder):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        (root / "project").mkdir()
        (root / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
        env = {
            "HOME": str(root),
            "KANPROOF_HOME": str(root / "state"),
            "KANPROOF_USER": "operator",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        }
        with mock.patch.dict(os.environ, env, clear=True), chdir(root / "project"):
            verified = _work()
            _add_the_rest(root, verified)
            _add_what_agents_and_clusters_leave(verified)
            _keep(root, verified, folder)


def _work():
    """A short night. Gives a card that it has verified."""
    Path("app.sh").write_text("echo ok\n")
    git("init", "-b", "main")
    git("add", "app.sh")
    git("commit", "-m", "Start")
    Path("kanproof.toml").write_text(CONFIG)
    gates = ("--reviewer", "critic", "--check", "true", "--hidden-check", "test -s app.sh")
    verified = create("Verified", "--body", "Ünïcode\nbody", "--tenant", "acme", *gates)
    create("Awaits approval", "--require-approval")
    create("Awaits review", "--require-qc", "--workspace", "scratch")
    failed = create("Failed", "--assignee", "flaky", "--workspace", "scratch")
    create("Waits for its parents", "--parent", failed, "--parent", verified)
    result = cli("run", "--json")
    assert result.json["counts"]["verified"] == 1, result
    return verified


def _add_the_rest(root, verified):
    ask("comment", verified, "A comment")
    ask("attach", verified, "app.sh")
    create("An idea", "--triage", "--idempotency-key", "idea")
    ask("schedule", create("Later"), "--at", "2099-01-01T00:00Z")
    ask("cancel", create("Cancelled"), "--reason", "Not needed")
    ask("archive", create("Archived"))
    hermes = Home(root / "hermes")
    hermes.run(hermes.card("t_0000cafe", "done"), summary="Done in Hermes")
    hermes.bring()
    ask("lanes", "pause", "flaky")
    job = ("0 9 * * MON", "Look around", "--tz", "UTC", "--workspace", "scratch")
    job_id = ask("cron", "create", *job)["job_id"]
    with api.open_board(api.read_config(None)) as board:
        board.clock = lambda: time.time() + 7 * 86400
        assert fire_due(board)
    ask("cron", "pause", job_id)
    with api.connect() as client:  # the variable is never set, so nothing is ever sent
        client.call("subscribe", url="json://${FIXTURE_HOOK}", events=["alert"])


def _add_what_agents_and_clusters_leave(card_id):
    """Through the store, since neither a real agent nor a second machine takes part."""
    with api.open_board(api.read_config(None)) as board, board.write():
        db, now = board.db, board.now()
        events.attach_tool_calls(db, [ToolCall(name="shell", started_at=now, ended_at=now + 1)])
        cluster.append_log(db, card_id, "run-1.log", b"It ran on another machine.\n", now)
        unsent = cluster.Blob(id=0, kind="folder", owner=card_id, label="{}", created_at=now)
        cluster.add_chunk(db, cluster.insert(db, unsent).id, 0, b"half")
        cluster.acquire_lock(db, "landing", "elsewhere/00000000", now - 1)


def _keep(root, verified, folder):
    respell(root / BOARD, f"{platform.node()}:", "fixture:")
    with closing(apsw.Connection(str(root / BOARD))) as connection:
        connection.execute("UPDATE runs SET host = 'fixture'")
        empty = [
            t for t in tables_of(connection) if not connection.execute(f"SELECT * FROM {t}").get
        ]
    assert not empty, f"Give these tables a row: {empty}"
    ids = [card["id"] for card in ask("list", "--archived")]
    commands = ["cron list", "notify-list", f"receipt {verified}"]
    commands += [f"{verb} {verified}" for verb in ("attachments", "trace")]
    answers = {
        command: answer(command, root) for command in [*commands, *(f"show {i}" for i in ids)]
    }
    for reply in answers.values():
        if "task" in reply and reply["task"]["status"] not in ("blocked", "cancelled"):
            del reply["task"]["reason"]  # it is worded on reading, and may be worded better
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(reply)}" for key, reply in answers.items())
    texts = {
        "answers.json": f"{{\n{lines}\n}}\n",
        "kanproof.toml": CONFIG,
        "key.pub": cli("key").out,
        "surface.txt": "\n".join(surface.current()) + "\n",
    }
    respell(root / BOARD, str(root), ROOT)
    board = (root / BOARD).read_bytes()
    for private in (root, sys.prefix, KEPT.parents[1]):
        assert not any(os.fsencode(private) in kept for kept in (board, str(texts).encode()))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "board.db.gz").write_bytes(gzip.compress(board, mtime=0))
    git("bundle", "create", folder / "repo.bundle", "--all")


if __name__ == "__main__":
    make(KEPT / version("kanproof"))
