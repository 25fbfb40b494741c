"""What the board remembers that belongs to no card."""

from typing import Any, TypeVar

import msgspec

from kanproof.store.database import Database, as_json

T = TypeVar("T")

PLAN_FILES = "plan files"


def get(db: Database, name: str, kind: type[T]) -> T | None:
    stored = db.value("SELECT value FROM memos WHERE name = ?", (name,))
    return None if stored is None else msgspec.json.decode(stored, type=kind)


def put(db: Database, name: str, value: Any) -> None:
    sql = "INSERT INTO memos VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    db.execute(sql, (name, as_json(value)))


def delete(db: Database, name: str) -> None:
    db.execute("DELETE FROM memos WHERE name = ?", (name,))
