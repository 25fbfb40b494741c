"""A connection to a board, and its tables. `sqlite` and `postgres` hold only what differs."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any, Generic, Self, TypeVar

import msgspec

from kanproof.model.errors import StorageError

BUSY_SECONDS = 60


class Database(ABC):
    """One connection, for one thread at a time. SQL is written as for SQLite."""

    is_shared = False  # whether other machines may use it too
    commits = 0  # on a server: how many of this connection's writes were saved, or may have been

    def __init__(self, path: str) -> None:
        self.path = path  # a file, or a URL without its password
        self.fences: list[Callable[[], None]] = []  # each may refuse any write, by raising

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    def text(self, sql: str, parameters: Sequence[Any] = ()) -> str | None:
        found: str | None = self.value(sql, parameters)
        return found

    def number(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """As `value`, with 0 for no row or a null."""
        return int(self.value(sql, parameters) or 0)

    def column(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return [row[0] for row in self.execute(sql, parameters)]

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Writers take the one write lock at once, so what they read stays true.

        Readers see one snapshot.
        """
        if self.in_transaction:
            yield
            return
        try:
            self._begin(write=write)
            for fence in self.fences if write else ():
                fence()
            yield
            self._commit()
        finally:
            if self.in_transaction:
                self._roll_back()

    def clock(self) -> float:
        """The time that every user of the board agrees on. Any thread may ask."""
        return time.time()

    def announce(self, topic: str = "") -> None:  # noqa: B027
        """Tell other machines of this transaction, once it commits."""

    def has_listeners(self) -> bool:
        """Whether any machine listens for what is announced."""
        return False

    def rest(self) -> None:  # noqa: B027
        """Give a server's connection back until the next statement."""

    def _lock_timeout(self) -> StorageError:
        return StorageError(
            f"Another process has kept {self.path} locked for {BUSY_SECONDS} seconds. Try again.",
            busy=True,
        )

    @property
    @abstractmethod
    def in_transaction(self) -> bool: ...

    @abstractmethod
    def version(self) -> int:
        """How many migrations it has had. Raises for another program's database."""

    def prepare(self) -> None:  # noqa: B027
        """Apply the settings that must wait until it is known to be a board."""

    @abstractmethod
    def migrate(self, script: str, name: str, version: int) -> None: ...

    @abstractmethod
    def loading(self) -> AbstractContextManager[None]:
        """Inside a transaction: takes a whole board's rows in any order."""

    @abstractmethod
    def last_number(self, table: str, column: str) -> int:
        """The highest id that the table has given out, even to a row since deleted."""

    @abstractmethod
    def number_past(self, table: str, column: str, used: int) -> None:
        """Make the table's next id higher than `used`. It never goes backwards."""

    def integrity_problems(self) -> list[str]:
        """None on a server, which checks its own pages and references."""
        return []

    @abstractmethod
    def close(self, *, untouched: bool = False) -> None: ...

    @abstractmethod
    def _begin(self, *, write: bool) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def _roll_back(self) -> None: ...


HIGHEST = 2**62  # beyond any id, and any count of rows

R = TypeVar("R", bound=msgspec.Struct)


class Table(Generic[R]):
    """Rows as records: the columns are the record's fields."""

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
        self._flags = flags
        self._json = json or {}
        self._serial = serial
        self._select = f"SELECT {', '.join(f'{name}.{f}' for f in self._fields)} FROM {name} "

    def select(self, db: Database, clause: str, parameters: Sequence[Any] = ()) -> list[R]:
        return [self._load(row) for row in db.execute(self._select + clause, parameters)]

    def first(self, db: Database, clause: str, parameters: Sequence[Any] = ()) -> R | None:
        rows = db.execute(f"{self._select}{clause} LIMIT 1", parameters)
        return self._load(rows[0]) if rows else None

    def get(self, db: Database, row_id: str | int) -> R | None:
        return self.first(db, "WHERE id = ?", (row_id,))

    def of_card(self, db: Database, card_id: str, last: int = HIGHEST) -> list[R]:
        """The card's `last` rows, oldest first."""
        return self.select(db, "WHERE card_id = ? ORDER BY id DESC LIMIT ?", (card_id, last))[::-1]

    def delete(self, db: Database, row_id: str | int) -> None:
        db.execute(f"DELETE FROM {self.name} WHERE id = ?", (row_id,))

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
        db.number_past(self.name, "id", db.number(f"SELECT max(id) FROM {self.name}"))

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
    """Lower only ASCII letters, as SQL's `lower` does."""
    return text.encode().lower().decode()


def where(**equal: Any) -> tuple[list[str], list[Any]]:
    """Conditions and parameters for the filters that are not None."""
    given = {name: value for name, value in equal.items() if value is not None}
    return [f"{name} = ?" for name in given], list(given.values())
