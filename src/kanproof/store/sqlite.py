"""The connection to a board's SQLite file.

Only SQLite may touch that file: opening and closing it by any other means drops this process's
locks, and so does mixing in the standard library's `sqlite3`.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import apsw

from kanproof.model.errors import ForeignDatabase, StorageError
from kanproof.store.database import BUSY_SECONDS, Database
from kanproof.util.backoff import retry
from kanproof.util.files import create_private

APPLICATION_ID = 0x4B616E50  # "KanP"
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


class SQLite(Database):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        if path != ":memory:":
            # SQLite would let everyone read a new file. Its side files take this one's mode.
            with suppress(OSError):  # it exists, or SQLite will say what is wrong
                os.close(create_private(path))
        try:
            self._connection = apsw.Connection(path)
        except _FAULTS as fault:
            raise self._explain(fault) from None
        self._connection.set_busy_timeout(BUSY_SECONDS * 1000)
        # Otherwise a statement with a bound LIMIT is compiled again each time that it runs.
        self._connection.config(apsw.SQLITE_DBCONFIG_ENABLE_QPSG, 1)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        try:
            return self._connection.execute(sql, parameters).fetchall()
        except _FAULTS as fault:
            raise self._explain(fault) from None

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    def version(self) -> int:
        with self.transaction(write=False):
            owner = self.value("PRAGMA application_id")
            version = self.number("PRAGMA user_version")
            is_used = owner or version or self.value("PRAGMA schema_version")
        if owner != APPLICATION_ID and is_used:
            if self.value("SELECT 1 FROM sqlite_schema WHERE name = 'task_runs'"):
                raise StorageError(
                    f"{self.path} is a Hermes board, and was left as it is. `kanproof import "
                    "hermes PATH` brings it over; unset HERMES_KANBAN_DB if that named it."
                )
            raise ForeignDatabase(self.path)
        return version

    def prepare(self) -> None:
        self.execute("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if self.value("PRAGMA journal_mode") != "wal":
            # This fails at once when others race for it, as no busy handler runs.
            use_wal = partial(self._connection.pragma, "journal_mode", "wal")
            try:
                retry(use_wal, apsw.BusyError, 0.01, timeout=BUSY_SECONDS)
            except _FAULTS as fault:
                raise self._explain(fault) from None

    def migrate(self, script: str, name: str, version: int) -> None:
        self.execute(script)
        self.execute(f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}")

    @contextmanager
    def loading(self) -> Iterator[None]:
        self.execute("PRAGMA defer_foreign_keys = ON")  # until the transaction ends
        yield

    def last_number(self, table: str, column: str) -> int:
        return self.number("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,))

    def number_past(self, table: str, column: str, used: int) -> None:
        sql = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1 RETURNING 1"
        if used and not self.execute(sql, (table, used)):
            sql = """INSERT INTO sqlite_sequence SELECT name, ?2 FROM sqlite_schema
                     WHERE name = ?1 AND instr(sql, 'AUTOINCREMENT')"""
            self.execute(sql, (table, used))

    def integrity_problems(self) -> list[str]:
        problems = [line for line in self.column("PRAGMA integrity_check") if line != "ok"]
        orphans = set(self.column("PRAGMA foreign_key_check"))
        return problems + [f"{table} has rows that refer to nothing" for table in sorted(orphans)]

    def copy_to(self, path: str) -> None:
        """A consistent copy, made while others go on writing."""
        self.execute("VACUUM INTO ?", (path,))

    def fill_from(self, path: str) -> None:
        """Replace all that it holds, in one transaction, which other connections then see."""
        try:
            with (
                closing(apsw.Connection(path)) as source,
                self._connection.backup("main", source, "main") as transfer,
            ):
                transfer.step()
        except _FAULTS as fault:
            raise self._explain(fault) from None

    def close(self, *, untouched: bool = False) -> None:
        if untouched:
            self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        self._connection.close()

    def _begin(self, *, write: bool) -> None:
        self.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def _commit(self) -> None:
        self.execute("COMMIT")

    def _roll_back(self) -> None:
        self.execute("ROLLBACK")

    def _explain(self, fault: apsw.Error) -> StorageError:
        if isinstance(fault, apsw.BusyError):
            return self._lock_timeout()
        if isinstance(fault, apsw.NotADBError):
            message = f"{self.path} is not a Kanproof board. It was left as it is."
            return StorageError(message, damaged=True)
        if isinstance(fault, apsw.CorruptError):
            message = (
                f"{self.path} is damaged ({fault}). `kanproof restore BACKUP` replaces a board."
            )
            return StorageError(message, damaged=True)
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
