"""The source is only read, and an import is whole or nothing."""

import shutil
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from kanproof.hermes import importer
from kanproof.hermes.sources import read_tables
from kanproof.model.errors import StorageError
from tests.support.hermes_homes import Home, dump, files_under, warned, write
from tests.support.programs import require
from tests.support.project import KANPROOF, ask, cli, create

WRITER = """
import apsw, itertools, sys, time
db = apsw.Connection(sys.argv[1])
db.execute("PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 40")
for number in itertools.count():
    with db:
        db.execute("INSERT INTO tasks (id, title) VALUES (?, ?)", (number, "x" * 500))
        db.execute("INSERT INTO task_comments (task_id) VALUES (?)", (number,))
    print(flush=True) if number == 0 else time.sleep(0.001)
"""


def ids(*options):
    return [card["id"] for card in ask("list", *options)]


@pytest.mark.sqlite_only
def test_a_closed_board_gets_no_new_file(home):
    home.card("t_1")
    before = files_under(home.path)
    assert cli("import", "hermes", home.path).out == "Board default: 1 card imported.\n"
    assert files_under(home.path) == before


def test_rows_that_a_crash_left_in_the_wal_come_too(home, tmp_path):
    home.card("t_1")
    with closing(apsw.Connection(str(home.db))) as live:
        live.execute("INSERT INTO tasks (id, title, status) VALUES ('t_2', 'late', 'ready')")
        crashed = shutil.copytree(home.path, tmp_path / "crashed")
    before = files_under(crashed)
    assert before[crashed / "kanban.db-wal"][1]
    ask("import", "hermes", crashed)
    assert sorted(ids()) == ["t_1", "t_2"]
    assert files_under(crashed) == before


@pytest.mark.slow
def test_a_board_that_is_being_written_is_read_as_of_one_moment(home):
    home.card("t_1")
    home.comment("t_1", "one for each card")
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, home.db], stdout=subprocess.PIPE
    ) as writer:
        try:
            writer.stdout.readline()
            sizes = set()
            while len(sizes) < 30:
                tables = read_tables(home.db)
                assert len(tables["tasks"]) == len(tables["task_comments"])
                sizes.add(len(tables["tasks"]))
        finally:
            writer.kill()


@pytest.mark.slow
def test_a_source_on_a_read_only_disk_is_imported(home):
    home.card("t_1")
    read_only = (require("bwrap"), "--dev-bind", "/", "/", "--ro-bind", home.path, home.path)
    subprocess.run([*read_only, *KANPROOF, "import", "hermes", home.path], check=True)
    assert ids() == ["t_1"]


@pytest.mark.sqlite_only
def test_hermes_s_own_variable_does_not_make_the_source_the_target(home, monkeypatch):
    home.card("t_1")
    before = files_under(home.path)
    monkeypatch.setenv("HERMES_KANBAN_DB", str(home.db))
    assert "unset HERMES_KANBAN_DB" in cli("import", "hermes", home.path).err
    assert files_under(home.path) == before


def test_named_boards_keep_their_names(home):
    home.card("t_1")
    web = Home(home.path, "web")
    web.card("t_2")
    write(web.files / "board.json", b'\xef\xbb\xbf{"name": "The site"}')
    Home(home.path, "_archived/old-1").card("t_3")
    write(home.path / "config.yaml", b"kanban:\n  default_assignee: coder\n")
    reply = home.bring()
    assert (ids(), ids("--board", "web")) == (["t_1"], ["t_2"])
    assert [board["name"] for board in ask("boards", "list")] == ["default", "The site"]
    assert warned(reply, "had removed") == [f"{home.files}/boards/_archived/old-1/kanban.db"]
    assert warned(reply, "default_lane")


@pytest.mark.parametrize(
    ("content", "said"),
    [(b"", "no table of tasks"), (b"not a database" * 100, "cannot be read as a Hermes board")],
)
def test_one_bad_board_stops_the_import(home, content, said):
    home.card("t_1")
    write(home.files / "boards" / "web" / "kanban.db", content)
    result = cli("import", "hermes", home.path)
    assert (result.status, said in result.err, ids()) == (2, True, [])


def test_a_path_that_holds_nothing_is_refused(tmp_path):
    assert "not a Hermes home" in cli("import", "hermes", tmp_path).err
    assert "--label is for" in cli("import", "hermes", tmp_path, "--label", "x").err


def test_an_error_at_the_end_adds_nothing(home, scratch_home, monkeypatch):
    def fill_the_disk(*_):
        raise StorageError("The disk is full.")

    for board in (home, Home(home.path, "web")):
        board.run(board.card("t_1"))
        write(board.files / "logs" / "t_1.log", b"a log")
    home.jobs()
    create()
    before = dump()
    monkeypatch.setattr(importer, "import_jobs", fill_the_disk)
    assert cli("import", "hermes", home.path).status == 1
    assert dump() == before
    assert [board["slug"] for board in ask("boards", "list")] == ["default"]
    assert not list(scratch_home.rglob("run-*.log"))
