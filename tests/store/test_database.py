"""The board's database under races, damage and a full disk."""

import json
import os
import subprocess
import sys
from pathlib import Path

import apsw
import psycopg
import pytest

from kanproof.store import schema
from kanproof.store.sqlite import APPLICATION_ID
from tests.support.programs import missing, require
from tests.support.project import ask, cli, spawn


def finish(processes):
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes), outputs
    return [json.loads(out) for out, _ in outputs]


@pytest.fixture
def unused(request):
    """A database that no command has opened."""
    if "KANPROOF_DB" in os.environ:
        return request.getfixturevalue("postgres").new_board(migrated=False)
    return "board.db"


@pytest.mark.parametrize("migrated", [0, 1])
def test_sixteen_commands_race_to_migrate_and_share_one_idempotency_key(
    monkeypatch, unused, migrated
):
    if migrated:
        with monkeypatch.context() as earlier_release:
            earlier_release.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:migrated])
            schema.connect(unused).close()

    words = ("--db", unused, "create", "t", "--idempotency-key", "k", "--json")
    made = finish([spawn(*words) for _ in range(16)])

    assert len({card["id"] for card in made}) == 1
    assert sum(not card["reused"] for card in made) == 1
    with schema.connect(unused) as db:
        assert db.version() == len(schema.MIGRATIONS)


@pytest.mark.sqlite_only
def test_a_board_is_fully_durable():
    with schema.connect("board.db") as db:
        assert (db.value("PRAGMA journal_mode"), db.value("PRAGMA synchronous")) == ("wal", 2)


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("CREATE TABLE tasks (id)", "another program's database"),
        (f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 99", "newer"),
        (None, "not a Kanproof board"),
    ],
)
@pytest.mark.sqlite_only
def test_a_foreign_or_newer_file_is_refused_untouched(sql, said):
    path = Path("other.db")
    if sql:
        connection = apsw.Connection(str(path))
        connection.execute(sql)
        connection.close()
    else:
        path.write_text("my notes\n" * 100)
    before = path.read_bytes()

    result = cli("--db", path, "list")

    assert (result.status, said in result.err) == (1, True)
    assert (path.read_bytes(), list(Path().iterdir())) == (before, [path])


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE evidence SET fact = '{}'",
        "DELETE FROM evidence",
        "UPDATE cards SET status = 'finished'",
        "UPDATE cards SET verified = 1",
        "UPDATE runs SET ended_at = NULL, outcome = NULL",
        "UPDATE runs SET live = 1",
        "UPDATE runs SET card_id = 'nowhere'",
        "INSERT INTO links SELECT id, id FROM cards",
    ],
)
def test_invariants_live_in_the_schema(harness, sql):
    card_id = harness.create()
    harness.exit(harness.worker(card_id), kind="signaled")
    harness.work(card_id)
    with pytest.raises((apsw.ConstraintError, psycopg.IntegrityError)):
        harness.person.db.execute(sql)


WRITER = """
import json, kanproof
with kanproof.connect() as board:
    print(json.dumps([board.create("t")["id"] for _ in range(40)]))
"""


def test_doctor_and_backups_do_not_harm_a_board_that_eight_processes_write(harness):
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER], **piped) for _ in range(8)]
    copies = 0
    while any(writer.poll() is None for writer in writers):
        cli("doctor")
        ask("backup", f"copy-{(copies := copies + 1)}.db")
        harness.create()

    acknowledged = {card_id for ids in finish(writers) for card_id in ids}
    assert len(acknowledged) == 320
    assert acknowledged <= {card["id"] for card in ask("list")}
    assert harness.person.db.integrity_problems() == []
    with schema.connect(f"copy-{copies}.db") as copy:
        assert copy.integrity_problems() == []


FILLER = """
import json, os, subprocess, sys, kanproof
disk = os.environ["KANPROOF_HOME"]
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
with open(f"{disk}/ballast", "wb") as ballast:
    ballast.write(bytes(500_000))
saved, errors = [], []
while len(errors) < 3:
    try:
        with kanproof.connect() as board:
            saved.append(board.create("t", body="x" * 50_000)["id"])
    except kanproof.KanproofError as error:
        errors.append(str(error))
os.remove(f"{disk}/ballast")
with kanproof.connect() as board:
    board.create("after")
    found = [card["id"] for card in board.call("list", sort="created")]
print(json.dumps([saved, found[:-1], errors]))
"""


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_a_full_disk_is_named_and_loses_no_acknowledged_write(scratch_home):
    unshare = [require("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        missing("user namespaces are not allowed here")
    (scratch_home / "state").mkdir()

    done = subprocess.run([*unshare, sys.executable, "-c", FILLER], capture_output=True, text=True)

    saved, found, errors = json.loads(done.stdout or done.stderr)
    assert saved == found
    assert len(saved) > 5
    assert all("disk is full" in error for error in errors)
