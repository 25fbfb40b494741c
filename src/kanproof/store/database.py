"""A connection to a board. `sqlite` and `postgres` hold only what differs between the two."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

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

    def is_heard(self) -> bool:
        """Whether any machine listens for what is announced."""
        return False

    def rest(self) -> None:  # noqa: B027
        """Give a server's connection back until the next statement."""

    def _kept_waiting(self) -> StorageError:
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

    @abstractmethod
    def prepare(self) -> None:
        """Settings that may be made only once it is known to be a board."""

    @abstractmethod
    def migrate(self, script: str, name: str, version: int) -> None: ...

    @abstractmethod
    def loading(self) -> AbstractContextManager[None]:
        """Inside a transaction: takes a whole board's rows in any order."""

    @abstractmethod
    def last_number(self, table: str, column: str) -> int:
        """The highest that the table has given to a row, even to one since deleted."""

    @abstractmethod
    def number_past(self, table: str, column: str, used: int) -> None:
        """Have a table that numbers its own rows go on from beyond `used`, and never backwards."""

    @abstractmethod
    def change_counter(self) -> int:
        """Differs whenever another connection has committed."""

    @abstractmethod
    def integrity_problems(self) -> list[str]: ...

    @abstractmethod
    def close(self, *, untouched: bool = False) -> None: ...

    @abstractmethod
    def _begin(self, *, write: bool) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def _roll_back(self) -> None: ...
