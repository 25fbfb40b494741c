"""Hermes homes written by hand, for the rows that Hermes itself would not write on request."""

import json
from contextlib import closing

import apsw

from kanproof.board import operations
from tests.support.boards import open_board
from tests.support.project import ask, cli

THEN = 1_700_000_000


class Home:
    """Tables and columns are made as rows need them, so most of Hermes's columns are missing."""

    def __init__(self, path, slug=None):
        self.path = path
        self.files = path / "kanban" / "boards" / slug if slug else path / "kanban"
        self.db = (self.files if slug else path) / "kanban.db"
        self.files.mkdir(parents=True, exist_ok=True)
        self.sql("PRAGMA journal_mode = WAL; CREATE TABLE tasks (id)")
        self._numbers = {}

    def sql(self, statement, parameters=()):
        with closing(apsw.Connection(str(self.db))) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            return connection.execute(statement, parameters).fetchall()

    def add(self, table, **row):
        present = {name for (name,) in self.sql("SELECT name FROM pragma_table_info(?)", [table])}
        changes = [f"ALTER TABLE {table} ADD COLUMN {name}" for name in row if name not in present]
        if not present:
            changes = [f"CREATE TABLE {table} ({', '.join(row)})"]
        insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        values = [json.dumps(v) if isinstance(v, dict | list) else v for v in row.values()]
        self.sql("; ".join([*changes, insert]), values)

    def card(self, card_id, status="ready", parents=(), **row):
        self.add(
            "tasks", **{"id": card_id, "title": card_id, "created_at": THEN} | row, status=status
        )
        for parent in parents:
            self.add("task_links", parent_id=parent, child_id=card_id)
        return card_id

    def run(self, card_id, outcome="completed", **row):
        times = {"started_at": THEN, "ended_at": outcome and THEN + 60}
        self._numbered("task_runs", card_id, times | {"outcome": outcome} | row)

    def event(self, card_id, kind, payload=None, **row):
        self._numbered(
            "task_events", card_id, {"kind": kind, "payload": payload, "created_at": THEN} | row
        )

    def comment(self, card_id, body, **row):
        self._numbered("task_comments", card_id, {"author": "ada", "body": body} | row)

    def attachment(self, card_id, name, content=None, **row):
        path = self.files / "attachments" / card_id / "stored"
        if content is not None:
            write(path, content)
        self._numbered(
            "task_attachments", card_id, {"filename": name, "stored_path": str(path)} | row
        )

    def jobs(self, *records, profile=None):
        folder = self.path / "profiles" / profile if profile else self.path
        write(folder / "cron" / "jobs.json", json.dumps({"jobs": records}).encode())

    def bring(self):
        return ask("import", "hermes", self.path)

    def _numbered(self, table, card_id, row):
        self._numbers[table] = self._numbers.get(table, 0) + 1
        self.add(table, **{"id": self._numbers[table], "task_id": card_id} | row)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def warned(reply, words):
    """What the warnings that hold these words are about."""
    return [each for said, about in reply["notes"].items() if words in said for each in about]


def files_under(folder):
    """Every name, with its time and content."""
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


def dump():
    """Every row that an import might write."""
    tables = "cards links runs events comments attachments evidence jobs sinks memos"
    with open_board() as board:
        return {name: set(board.db.execute(f"SELECT * FROM {name}")) for name in tables.split()}


def look_at_everything():
    """Every view of every card works, and neither the audit nor a dispatcher finds a forgery."""
    before = {card["id"]: card["status"] for card in ask("list", "--archived")}
    commands = [[verb] for verb in ("list", "stats", "diagnostics", "audit")]
    commands += [
        [verb, each] for each in before for verb in ("show", "runs", "context", "trace", "log")
    ]
    for words in commands:
        result = cli(*words)
        assert result.status == 0, (words, result)
        assert "\x1b" not in result.out
    assert cli("report").status in (0, 3)
    with open_board() as board:
        for page in ("summary", "columns", "browse", "inbox", "night", "jobs"):
            operations.call(board, page, {})
        for card_id in before:
            for page in ("dossier", "graph"):
                operations.call(board, page, {"task_id": card_id})
    assert not ask("dispatch")["spawned"]
    assert {card["id"]: card["status"] for card in ask("list", "--archived")} == before
