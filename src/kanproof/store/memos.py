"""What the board remembers that belongs to no card."""

from typing import Generic, TypeVar

import msgspec

from kanproof.store.database import Database, as_json

T = TypeVar("T")


class Memo(Generic[T]):
    """A stored key and the type of its value. Each is declared once, by its one user or here."""

    def __init__(self, name: str, kind: type[T]) -> None:
        self.name = name
        self._kind = kind

    def of(self, *parts: object) -> "Memo[T]":
        """The memo for one repository, base or card."""
        return Memo(":".join([self.name, *map(str, parts)]), self._kind)

    def get(self, db: Database) -> T | None:
        stored = db.value("SELECT value FROM memos WHERE name = ?", (self.name,))
        return None if stored is None else msgspec.json.decode(stored, type=self._kind)

    def put(self, db: Database, value: T) -> None:
        sql = """INSERT INTO memos VALUES (?, ?)
                 ON CONFLICT (name) DO UPDATE SET value = excluded.value"""
        db.execute(sql, (self.name, as_json(value)))

    def delete(self, db: Database) -> None:
        db.execute("DELETE FROM memos WHERE name = ?", (self.name,))


PLAN_FILES = Memo("plan files", list[str])
KNOWN_COMMIT = Memo("commit", str)  # by repository
