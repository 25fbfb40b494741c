"""What only a board on a server meets: other machines, wrong clocks and lost connections."""

import os
import threading
import time
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import psycopg
import pytest

from kanproof.board.backups import copy_board
from kanproof.board.leases import DUTY_SECONDS, DutyLease, LeaderLock
from kanproof.landing.attempts import LockedWorkDir
from kanproof.model.errors import Refused, StorageError, Unreachable
from kanproof.model.settings import Config
from kanproof.store import memos, runs, schema
from kanproof.store import postgres as dialect
from tests.support.boards import Clock, do, open_board
from tests.support.lossy_relay import LossyRelay
from tests.support.postgres import PASSWORD
from tests.support.project import ask, cli, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def url(postgres, monkeypatch):
    monkeypatch.delenv("KANPROOF_DB", raising=False)
    return postgres.emptied_board()


def machine(url, name):
    with mock.patch.dict(os.environ, KANPROOF_HOME=str(Path.home() / name)):
        return open_board(Config(db=url))


@pytest.fixture
def here(url):
    with machine(url, "here") as board:
        yield board


@pytest.fixture
def there(url):
    with machine(url, "there") as board:
        yield board


OURS = "connamespace = to_regnamespace(current_schema())"
# The same question, for SQLite and for PostgreSQL.
SCHEMA_QUESTIONS = {
    "columns": (
        """SELECT t.name, c.name, lower(c.type), c."notnull" OR c.pk > 0
           FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'""",
        """SELECT table_name, column_name,
                  CASE WHEN data_type = 'bigint' THEN 'integer' WHEN data_type = 'bytea' THEN 'blob'
                       WHEN data_type = 'double precision' THEN 'real'
                       WHEN collation_name = 'C' THEN 'text' END, is_nullable = 'NO'
           FROM information_schema.columns WHERE table_schema = current_schema()""",
    ),
    "references": (
        """SELECT t.name, k."table", CASE on_delete WHEN 'CASCADE' THEN 'c' WHEN 'SET NULL' THEN 'n'
                                                    ELSE 'a' END
           FROM sqlite_schema t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table'""",
        f"""SELECT conrelid::regclass::text, confrelid::regclass::text, confdeltype::text
            FROM pg_constraint WHERE contype = 'f' AND {OURS}""",
    ),
    "indexes": (
        """SELECT t.name, i.name, i."unique", i.partial FROM sqlite_schema t,
           pragma_index_list(t.name) i WHERE t.type = 'table' AND origin = 'c'""",
        """SELECT tablename, indexname, indexdef ~ 'UNIQUE', indexdef ~ 'WHERE' FROM pg_indexes
           WHERE schemaname = current_schema()
             AND indexname NOT IN (SELECT conname FROM pg_constraint)""",
    ),
    "checks": (
        """SELECT name, (length(sql) - length(replace(sql, 'CHECK (', ''))) / 7 AS n
           FROM sqlite_schema WHERE type = 'table' AND n > 0""",
        f"""SELECT conrelid::regclass::text, count(*) FROM pg_constraint
            WHERE contype = 'c' AND {OURS} GROUP BY 1""",
    ),
    "triggers": (
        "SELECT tbl_name, name FROM sqlite_schema WHERE type = 'trigger'",
        "SELECT tgrelid::regclass::text, tgname FROM pg_trigger WHERE NOT tgisinternal",
    ),
}


@pytest.mark.parametrize("topic", SCHEMA_QUESTIONS)
def test_both_databases_have_the_same_schema(here, topic):
    def answer(db, sql):
        return sorted(r for r in db.execute(sql) if not r[0].startswith(("sqlite_", "kanproof_")))

    with schema.connect(":memory:") as lite:
        expected, found = map(answer, (lite, here.db), SCHEMA_QUESTIONS[topic])
    assert found == expected
    assert len(found) > 3


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("CREATE TABLE orders (id int)", "another program's database"),
        ("CREATE TABLE kanproof_format AS SELECT 99 AS version", "newer"),
    ],
)
def test_a_foreign_or_newer_database_is_refused_untouched(postgres, sql, said):
    url = postgres.new_board(migrated=False)
    name = urlsplit(url).path[1:]
    postgres.admin(f"SET ROLE kanproof; {sql}", database=name)

    result = cli("--db", url, "list")

    assert (result.status, said in result.err) == (1, True)
    made = "SELECT count(*) FROM pg_class WHERE relnamespace = to_regnamespace('public')"
    assert postgres.admin(made, database=name) == [(1,)]


def test_each_schema_of_a_database_is_a_board(postgres):
    url = postgres.new_board()
    second = f"{url}&options=-csearch_path%3Dsecond"
    assert "no schema" in cli("--db", second, "list").err
    postgres.admin("CREATE SCHEMA second AUTHORIZATION kanproof", database=urlsplit(url).path[1:])

    ask("--db", second, "create", "t")

    assert (len(ask("--db", url, "list")), len(ask("--db", second, "list"))) == (0, 1)


def test_leases_go_by_the_servers_clock(url, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 86400)
    with machine(url, "fast") as board:
        began = true_time()
        card_id = do(board, "create", title="t").id
        do(board, "claim", task_id=card_id)
        (run,) = runs.of_card(board.db, card_id)
    assert began - 1 <= run.lease_expires_at - run.lease_seconds <= true_time()


def test_a_reader_that_slept_finds_the_time_again(here, monkeypatch):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
    monkeypatch.setattr(time, "monotonic", lambda awake=time.monotonic: awake() - 3600)
    do(here, "list")
    assert abs(here.clock() - true_time()) < 1800


def test_a_write_wakes_other_machines_on_one_connection_each(here, there, postgres):
    listening = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
    with there.listener() as loop, there.listener(7) as supervisor:
        for _ in range(2):
            assert loop.wait(60)  # the relay's greeting
            do(here, "create", title="t")
            assert loop.wait(60)
            assert not supervisor.wait(0)
            here.wake_run(7)
            assert supervisor.wait(60)
            assert postgres.admin(listening) == [(1,)]
            postgres.restart()


def test_a_frozen_writer_loses_the_lock_and_saves_nothing(here, there):
    limit = "'idle_in_transaction_session_timeout'"
    with pytest.raises(Unreachable), here.write():  # noqa: PT012
        here.db.execute("INSERT INTO memos VALUES ('frozen', '1') RETURNING 1")
        assert here.db.value(f"SELECT current_setting({limit})") == f"{dialect.FROZEN_SECONDS:g}s"
        here.db.value(f"SELECT set_config({limit}, '1ms', true)")  # as if that time had passed
        do(there, "create", title="It waits for the lock")

    assert memos.Memo("frozen", int).get(here.db) is None
    assert len(do(here, "list")) == 1


def test_statements_that_a_failure_skipped_can_be_sent_again(here):
    save = "INSERT INTO memos VALUES ('n', '1')"
    with pytest.raises(psycopg.IntegrityError), here.write():  # noqa: PT012
        for sql in (save, save, "DELETE FROM memos"):
            here.db.execute(sql)
    here.db.execute(save)
    here.db.execute("DELETE FROM memos")
    assert memos.Memo("n", int).get(here.db) is None


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_commit_that_is_cut_off_is_told_as_it_went(url, postgres, lost):
    with (
        LossyRelay(postgres) as relay,
        schema.connect(postgres.url("spare", folder=relay.folder)) as db,
    ):
        memos.Memo("n", int).put(db, 1)
        try:
            with db.transaction():
                memos.Memo("n", int).put(db, 2)
                relay.loses = lost
            told = 2
        except Unreachable:
            told = 1
        assert relay.loses is None
        assert memos.Memo("n", int).get(db) == told == {"request": 1, "answer": 2}[lost]


def test_a_crash_of_the_server_is_waited_out(here, postgres):
    do(here, "create", title="before")
    postgres.stop(crash=True)
    made = []
    waiting = threading.Thread(target=lambda: made.append(do(here, "create", title="during")))
    waiting.start()
    try:
        result = cli("--db", here.paths.database, "list")
    finally:
        postgres.start()
    waiting.join()

    assert (result.status, "Cannot reach" in result.err) == (1, True)
    assert [card.title for card in do(here, "list")] == ["before", "during"]


def test_a_bench_is_held_against_other_machines_through_a_restart(here, there, postgres):
    bench = LockedWorkDir.try_hold(here, "folders", here.paths.state)
    postgres.restart()

    assert LockedWorkDir.try_hold(there, "folders", there.paths.state) is None
    do(here, "create", title="Its holder writes on")
    bench.release()
    LockedWorkDir.try_hold(there, "folders", there.paths.state).release()


def test_one_machine_that_spells_the_url_in_two_ways_has_a_duty_once(url, here):
    with (
        machine(f"{url}&port=5432", "here") as twin,
        LeaderLock.take(here, "sink", here.paths.locks / "sink"),
    ):
        assert LeaderLock.try_take(twin, "sink", twin.paths.locks / "sink") is None


def test_a_machine_that_lost_its_tenure_can_write_nothing_more(here, there):
    with LeaderLock.take(here, "landing", here.paths.locks / "landing") as lost:
        there.db.execute("UPDATE tenures SET expires_at = 0")
        with LeaderLock.take(there, "landing", there.paths.locks / "landing") as won:
            with pytest.raises(StorageError, match="took over"):
                do(here, "create", title="t")
            assert (lost.is_sure, won.is_sure) == (False, True)
            lost.release()
            do(there, "create", title="t")
    do(here, "create", title="t")


def test_a_duty_is_renewed_and_is_given_up_while_cut_off(here, there, postgres):
    def end():
        return there.db.value("SELECT expires_at FROM tenures")

    clock = Clock()
    lease = DutyLease(here, "deploy", here.paths.locks / "deploy", clock)
    assert lease.try_begin()
    first = end()
    clock.now += DUTY_SECONDS
    lease.hurry()
    wait_for(lambda: not lease.is_lost)
    assert end() > first
    postgres.stop()
    try:
        assert not lease.is_lost
        clock.now += DUTY_SECONDS * 0.9
        assert lease.is_lost
    finally:
        postgres.start()
        lease.end()


def test_a_backup_is_restored_only_into_an_empty_database(url, project):
    card_id = ask("--db", "file.db", "create", "kept")["id"]
    ask("--db", "file.db", "backup", "backup.db")
    project.set(db=url)

    ask("restore", "backup.db")

    assert [card["id"] for card in ask("list")] == [card_id]
    assert "is not empty" in cli("restore", "backup.db").err


@pytest.mark.parametrize("password", [PASSWORD, "a wrong/p@ss"])
def test_no_command_shows_or_stores_the_password(postgres, url, project, tmp_path, password):
    project.lane("builder", "true")
    project.set(db=postgres.url("spare", f"guarded:{password}"))
    commands = ["create t", "list", "doctor", "boards list", "boards show", "gc", "audit", "init"]
    commands += [f"backup {tmp_path}", "report", f"copy-board {tmp_path}/copy.db"]

    results = {each: cli(*each.split(), "--json") for each in commands}
    project.set(db=url)

    assert not [each for each, (_, out, err) in results.items() if password[-4:] in out + err]
    files = [path for top in (Path.home(), tmp_path) for path in top.rglob("*") if path.is_file()]
    assert not [path for path in files if password.encode() in path.read_bytes()]
    if password == PASSWORD:
        assert {each: told.err for each, told in results.items() if told.status} == {}
        assert "Move the password" in results["doctor"].out
    else:
        assert "password authentication failed" in results["list"].out + results["list"].err


def test_no_copy_is_made_while_another_machine_waits_for_work(here, there, tmp_path):
    with there.listener() as dispatcher:
        assert dispatcher.wait(60)  # the relay's greeting
        with pytest.raises(Refused, match="another machine"):
            copy_board(here, str(tmp_path / "copy.db"))
    wait_for(lambda: not here.db.has_listeners())


def contents(location):
    with schema.connect(location) as db:
        found = {table.name: list(schema.rows(db, table)) for table in schema.table_shapes()}
        found["numbers"] = [db.last_number(table, "id") for table in ("events", "runs")]
        return found


def test_a_board_goes_there_and_back_whole(url, project):
    project.repo()
    project.lane("builder", "echo working; echo more > more.txt; kanproof complete --summary ok")
    first = str(project.notes / "first.db")
    project.set(db=first)
    landed = ask("create", "Landed")["id"]
    project.run()
    (project.notes / "picture.bin").write_bytes(bytes(range(256)))
    ask("attach", landed, project.notes / "picture.bin")
    claimed = ask("create", "Claimed", "--workspace", "scratch")["id"]
    ask("claim", claimed)
    Path(ask("show", claimed)["task"]["workspace_path"], "draft.txt").write_text("half done")
    ask("cron", "create", "every 1h", "Tidy up")
    ask("archive", gone := ask("create", "The last of all")["id"])
    ask("archive", "--rm", gone)
    before, log = contents(first), cli("log", landed).out

    assert ask("copy-board", url)["rows"]["cards"] == 2
    assert "not empty" in cli("copy-board", url).err
    project.set(db=url)
    assert ask("audit")["ok"]
    assert ask("show", landed)["task"]["verified"]
    assert cli("log", landed).out == log != ""
    workspace = Path(ask("show", claimed)["task"]["workspace_path"])
    assert "first-" not in str(workspace)
    assert (workspace / "draft.txt").read_text() == "half done"

    for path in project.notes.glob("first.db*"):
        path.unlink()
    ask("copy-board", first)
    assert contents(first) == before
    assert ask("--db", first, "audit")["ok"]
    assert ask("create", "Numbered past the rest")
    with schema.connect(url) as db:
        assert db.value("SELECT sum(cards) FROM tallies") == 3
