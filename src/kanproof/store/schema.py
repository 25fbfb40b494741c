"""A board's tables as a whole: creating, migrating and copying them."""

import os
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from kanproof.model.errors import InvalidConfig, Refused, StorageError, how_to_install
from kanproof.store import cards
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite

_FOLDER = os.path.join(os.path.dirname(__file__), "migrations")
MIGRATIONS = tuple(sorted(name[:-4] for name in os.listdir(_FOLDER) if name.endswith(".sql")))
_PAGE = 100  # rows copied at once, unless a row may hold a whole file


def connect(path: str, password: str | None = None, *, patient: bool = False) -> Database:
    """Open the board at a path or URL, creating or migrating it. All else is left untouched.

    A `patient` caller waits for a server that is down, as all do once they have reached it.
    """
    db = _postgres(path, password, patient) if "://" in path else SQLite(path)
    try:
        version = _version(db)
        db.prepare()
        if version < len(MIGRATIONS):
            _migrate(db)
    except BaseException:
        db.close(untouched=True)
        raise
    return db


def _postgres(url: str, password: str | None, patient: bool) -> Database:
    try:
        from kanproof.store.postgres import Postgres
    except ImportError as error:
        advice = how_to_install("postgres")
        raise InvalidConfig(f"A PostgreSQL board needs an extra ({error}). {advice}") from None
    return Postgres(url, password, patient=patient)


def _version(db: Database) -> int:
    version = db.version()
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{db.path} was written by a newer Kanproof (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). It was left as it is; upgrade Kanproof to open it."
        )
    return version


def _migrate(db: Database) -> None:
    with db.transaction():
        done = _version(db)  # again, under the lock: another process may have got here first
        for version, name in enumerate(MIGRATIONS[done:], done + 1):
            with open(os.path.join(_FOLDER, f"{name}.sql"), encoding="utf-8") as file:
                db.migrate(file.read(), name, version)
        if "0011_rules" in MIGRATIONS[done:]:
            _seal_rules(db)


def _seal_rules(db: Database) -> None:
    """SQL cannot sign. This follows the last migration, as records are read in today's form."""
    from kanproof.store import jobs

    for card_id in db.column("SELECT id FROM cards"):
        if card := cards.get(db, card_id):
            cards.accept_rules(db, card)
    for job in jobs.every(db):
        jobs.accept_rules(db, job)


class TableShape(Struct, frozen=True):
    name: str
    columns: dict[str, str]  # the type of each, as SQLite spells it
    key: tuple[str, ...]


def table_shapes() -> list[TableShape]:
    """In the order that the migrations make them."""
    names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'sqlite_sequence'"
    columns = "SELECT name, type FROM pragma_table_info(?)"
    key = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    with connect(":memory:") as db:
        return [
            TableShape(name, dict(db.execute(columns, (name,))), tuple(db.column(key, (name,))))
            for name in db.column(f"{names} ORDER BY rowid")
        ]


def copy_rows(source: Database, target: Database) -> dict[str, int]:
    """One snapshot, in one transaction. Gives the number of rows in each table."""
    with source.transaction(write=False), target.transaction():
        require_empty(target)
        with target.loading():
            return {table.name: _copy_table(source, target, table) for table in table_shapes()}


def require_empty(db: Database) -> None:
    if any(db.value(f"SELECT 1 FROM {table.name} LIMIT 1") for table in table_shapes()):
        raise Refused(f"{db.path} is not empty, and a copy overwrites nothing. Name a new one.")


def rows(db: Database, table: TableShape) -> Iterator[tuple[Any, ...]]:
    """By key, a page at a time."""
    names, key = list(table.columns), ", ".join(table.key)
    select = f"SELECT {', '.join(names)} FROM {table.name}"
    order = f"ORDER BY {key} LIMIT {1 if 'BLOB' in table.columns.values() else _PAGE}"
    beyond = f"WHERE ({key}) > ({', '.join('?' * len(table.key))})"
    page = db.execute(f"{select} {order}")
    while page:
        yield from page
        last = [page[-1][names.index(name)] for name in table.key]
        page = db.execute(f"{select} {beyond} {order}", last)


def move_workspaces(db: Database, old: str, new: str) -> None:
    """Have cards whose workspaces were under one folder find them under another."""
    sql = """UPDATE cards SET workspace_path = ?2 || id
             WHERE workspace_path = ?1 || id AND workspace_kind <> 'dir'"""
    db.execute(sql, (old, new))


def _copy_table(source: Database, target: Database, table: TableShape) -> int:
    target.execute(f"DELETE FROM {table.name}")  # what a trigger on an earlier table has put there
    marks = ", ".join("?" * len(table.columns))
    insert = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({marks})"
    count = 0
    for row in rows(source, table):
        target.execute(insert, row)
        count += 1
    first, *others = table.key
    if table.columns[first] == "INTEGER" and not others:
        highest = source.number(f"SELECT max({first}) FROM {table.name}")
        target.number_past(table.name, first, max(highest, source.last_number(table.name, first)))
    return count
