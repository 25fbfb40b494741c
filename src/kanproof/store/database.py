"""The connection to a board's SQLite file.

Only SQLite may touch that file: opening and closing it by any other means drops this process's
locks, and so does mixing in the standard library's `sqlite3`.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import apsw

from kanproof.model.errors import StorageError

BUSY_SECONDS = 60
_NEARLY_FULL = 128 * 1024
_FAULTS = (
    apsw.BusyError,
    apsw.CantOpenError,
    apsw.CorruptError,
    apsw.FullError,
    apsw.IOError,
    apsw.NotADBError,
    apsw.ReadOnlyError,
)


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, path: str) -> None:
        self.path = path
        try:
            self._connection = apsw.Connection(path)
        except _FAULTS as fault:
            raise self._explain(fault) from None
        self._connection.set_busy_timeout(BUSY_SECONDS * 1000)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except _FAULTS as fault:
            raise self._explain(fault) from None

    def value(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.execute(sql, parameters)
        return rows[0][0] if rows else None

    def column(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return [row[0] for row in self.execute(sql, parameters)]

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Writers take the one write lock at once, so what they read stays true."""
        if self.in_transaction:
            yield
            return
        try:
            self.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield
            self.execute("COMMIT")
        finally:
            if self.in_transaction:
                self.execute("ROLLBACK")

    def change_counter(self) -> int:
        """Differs whenever another connection has committed."""
        return int(self.value("PRAGMA data_version"))

    def use_wal(self) -> None:
        # Changing the journal mode fails at once when others race for it: no busy handler runs.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.execute("PRAGMA journal_mode = WAL")
                return
            except StorageError as error:
                if not error.details.get("busy") or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def integrity_problems(self) -> list[str]:
        problems = [line for line in self.column("PRAGMA integrity_check") if line != "ok"]
        orphans = set(self.column("PRAGMA foreign_key_check"))
        return problems + [f"{table} has rows that refer to nothing" for table in sorted(orphans)]

    def copy_to(self, path: str) -> None:
        """A consistent copy, made while others go on writing."""
        self.execute("VACUUM INTO ?", (path,))

    def close(self, *, untouched: bool = False) -> None:
        if untouched:
            self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._connection.close()

    def _explain(self, fault: apsw.Error) -> StorageError:
        if isinstance(fault, apsw.BusyError):
            return StorageError(f"Another process keeps {self.path} locked. Try again.", busy=True)
        if isinstance(fault, apsw.NotADBError):
            return StorageError(f"{self.path} is not a Kanproof board. It was left as it is.")
        if isinstance(fault, apsw.CorruptError):
            return StorageError(f"{self.path} is damaged ({fault}). Restore it from a backup.")
        if isinstance(fault, apsw.FullError) or self._disk_is_full():
            return StorageError(
                f"The disk is full, so this was not saved ({self.path}). Free some space and "
                "try again; everything saved before is safe."
            )
        return StorageError(f"Cannot use the board at {self.path}: {fault}.")

    def _disk_is_full(self) -> bool:
        """With no room for its shared-memory file, SQLite reports a plain I/O error."""
        import shutil

        folder = os.path.dirname(self.path)
        return os.path.isdir(folder) and shutil.disk_usage(folder).free < _NEARLY_FULL
