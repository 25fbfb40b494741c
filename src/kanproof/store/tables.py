"""Rows as records: a table's columns are its record's fields."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec

from kanproof.store.database import Database

HIGHEST = 2**62  # beyond any id, and any count of rows

R = TypeVar("R", bound=msgspec.Struct)


class Table(Generic[R]):
    def __init__(
        self,
        name: str,
        record: type[R],
        *,
        flags: Sequence[str] = (),
        json: Mapping[str, Any] | None = None,
        serial: bool = False,
    ) -> None:
        """`json` maps columns to their types. A `serial` table numbers its own rows."""
        self.name = name
        self._record = record
        self._fields: tuple[str, ...] = record.__struct_fields__
        self._flags = [name for name in flags if name in self._fields]
        self._json = json or {}
        self._serial = serial
        self._select = f"SELECT {', '.join(f'{name}.{f}' for f in self._fields)} FROM {name} "

    def select(self, db: Database, clause: str, parameters: Sequence[Any] = ()) -> list[R]:
        return [self._load(row) for row in db.execute(self._select + clause, parameters)]

    def first(self, db: Database, clause: str, parameters: Sequence[Any] = ()) -> R | None:
        rows = db.execute(f"{self._select}{clause} LIMIT 1", parameters)
        return self._load(rows[0]) if rows else None

    def insert(self, db: Database, record: R, **extra: Any) -> R:
        if not self._serial:
            return self.insert_numbered(db, record, **extra)
        sql, parameters = self._insertion(record, extra | {"id": None})
        setattr(record, "id", db.value(f"{sql} RETURNING id", parameters))  # noqa: B010
        return record

    def append(self, db: Database, record: R) -> None:
        """As `insert` to a serial table, but quicker, as it does not ask for the new id."""
        db.execute(*self._insertion(record, {"id": None}))

    def insert_numbered(self, db: Database, record: R, **extra: Any) -> R:
        """Keeping the record's own id. A serial table then needs `resume_numbering`."""
        db.execute(*self._insertion(record, extra))
        return record

    def resume_numbering(self, db: Database) -> None:
        db.number_past(self.name, "id", db.value(f"SELECT max(id) FROM {self.name}") or 0)

    def update(self, db: Database, record: Any, **changes: Any) -> None:
        """Write only what changed, to the row and to `record`."""
        changes = {name: new for name, new in changes.items() if getattr(record, name) != new}
        if changes:
            db.execute(_update(self.name, *changes), [*self._dump(changes), record.id])
        for name, new in changes.items():
            setattr(record, name, new)

    def _insertion(self, record: R, extra: dict[str, Any]) -> tuple[str, list[Any]]:
        # Leaving out the nulls spares binding most of a wide row.
        values = msgspec.structs.asdict(record) | extra
        values = {name: value for name, value in values.items() if value is not None}
        return _insert(self.name, *values), self._dump(values)

    def _load(self, row: Sequence[Any]) -> R:
        values = dict(zip(self._fields, row, strict=True))
        for name in self._flags:
            values[name] = bool(values[name])
        for name, kind in self._json.items():
            if values[name] is not None:
                values[name] = msgspec.json.decode(values[name], type=kind)
        return self._record(**values)

    def _dump(self, values: Mapping[str, Any]) -> list[Any]:
        return [
            as_json(value) if name in self._json and value is not None else value
            for name, value in values.items()
        ]


@lru_cache(maxsize=256)
def _insert(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


@lru_cache(maxsize=256)
def _update(table: str, *columns: str) -> str:
    return f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in columns)} WHERE id = ?"


def as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def lowered(text: str) -> str:
    """As SQL's `lower` makes a column: in ASCII alone."""
    return text.encode().lower().decode()


def where(**equal: Any) -> tuple[list[str], list[Any]]:
    """Conditions and parameters for the filters that are not None."""
    given = {name: value for name, value in equal.items() if value is not None}
    return [f"{name} = ?" for name in given], list(given.values())
