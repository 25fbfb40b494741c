"""Copying every row of one board into another. The schema says what there is to copy."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from kanproof.model.errors import Refused
from kanproof.store import schema
from kanproof.store.database import Database

_PAGE = 100  # rows, or one where a row may hold a whole file


class Shape(Struct, frozen=True):
    name: str
    columns: dict[str, str]  # the type of each, as SQLite spells it
    key: tuple[str, ...]


def shapes() -> list[Shape]:
    """In the order that the migrations make them."""
    names = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name <> 'sqlite_sequence'"
    columns = "SELECT name, type FROM pragma_table_info(?)"
    key = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    with schema.connect(":memory:") as db:
        return [
            Shape(name, dict(db.execute(columns, (name,))), tuple(db.column(key, (name,))))
            for name in db.column(f"{names} ORDER BY rowid")
        ]


def copy(source: Database, target: Database) -> dict[str, int]:
    """One snapshot, in one transaction. Gives the number of rows in each table."""
    with source.transaction(write=False), target.transaction():
        require_empty(target)
        with target.loading():
            return {table.name: _copy_table(source, target, table) for table in shapes()}


def require_empty(db: Database) -> None:
    if any(db.value(f"SELECT 1 FROM {table.name} LIMIT 1") for table in shapes()):
        raise Refused(f"{db.path} is not empty, and a copy overwrites nothing. Name a new one.")


def rows(db: Database, table: Shape) -> Iterator[tuple[Any, ...]]:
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


def _copy_table(source: Database, target: Database, table: Shape) -> int:
    target.execute(f"DELETE FROM {table.name}")  # what a trigger on an earlier table has put there
    marks = ", ".join("?" * len(table.columns))
    insert = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({marks})"
    count, kinds = 0, table.columns.values()
    for row in rows(source, table):
        target.execute(insert, list(map(_typed, row, kinds)))
        count += 1
    first, *others = table.key
    if table.columns[first] == "INTEGER" and not others:
        highest = source.value(f"SELECT max({first}) FROM {table.name}") or 0
        target.number_past(table.name, first, max(highest, source.last_number(table.name, first)))
    return count


def _typed(value: Any, kind: str) -> Any:
    """SQLite lets a text column hold bytes, and early boards' JSON is such."""
    return value.decode(errors="replace") if kind == "TEXT" and isinstance(value, bytes) else value
