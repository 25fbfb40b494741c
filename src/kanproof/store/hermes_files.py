"""Reading a Hermes board's file, which Hermes may be writing, without touching it.

SQLite makes -wal and -shm files beside even a read-only database, and `immutable` skips the rows
that are still in the WAL. So SQLite is only ever given a copy.
"""

import shutil
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import apsw

from kanproof.model.errors import InvalidInput, StorageError

RawRow = dict[str, Any]  # text is left as bytes, since SQLite does not hold it to UTF-8

_TABLES = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
_TRIES = 50
_WAL_HEADER = 32


def read_tables(path: Path) -> dict[str, list[RawRow]]:
    """Every row of every table, as of one moment."""
    with tempfile.TemporaryDirectory() as folder:
        copy = _copy(path.resolve(), Path(folder))
        try:
            with closing(apsw.Connection(str(copy))) as connection:
                names = [str(name) for (name,) in connection.execute(_TABLES)]
                tables = {name: _rows(connection, name) for name in names}
        except apsw.Error as fault:
            raise InvalidInput(f"{path} cannot be read as a Hermes board: {fault}.") from None
    if "tasks" not in tables:
        raise InvalidInput(f"{path} is not a Hermes board: it has no table of tasks.")
    return tables


def _copy(path: Path, folder: Path) -> Path:
    for attempt in range(_TRIES):
        copy, before = folder / f"{attempt}.db", _generation(path)
        shutil.copyfile(path, copy)
        for suffix in ("-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        if _generation(path) == before:
            return copy
        copy.unlink()
        time.sleep(0.05)
    raise StorageError(f"{path} kept changing while it was read. Stop Hermes, and try again.")


def _generation(path: Path) -> object:
    """What must not change during a copy.

    While one WAL lasts, whatever a checkpoint writes to the main file is in that WAL too, which is
    copied second. A WAL that starts over gets a new header.
    """
    with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal:
        if header := wal.read(_WAL_HEADER):
            return header
    stat = path.stat()
    return stat.st_mtime_ns, stat.st_size


def _rows(connection: apsw.Connection, table: str) -> list[RawRow]:
    listed = connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
    names = [str(name) for (name,) in listed.fetchall()]
    values = ", ".join(
        f"iif(typeof({name}) = 'text', CAST({name} AS BLOB), {name})"
        for name in map(_quoted, names)
    )
    rows = connection.execute(f"SELECT {values} FROM {_quoted(table)}")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
