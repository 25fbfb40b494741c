"""Translating SQLite's SQL for PostgreSQL, and sending many statements in one round trip.

It uses psycopg's libpq layer, since a cursor costs more than the server does for a small
statement, and all that time the board's write lock is held.
"""

import re
import selectors
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Loader, Transformer
from psycopg.conninfo import conninfo_to_dict

from kanproof.store.database import BUSY_SECONDS

Call = tuple[bytes, Sequence[Any]]

_SILENT_SECONDS = BUSY_SECONDS + 15  # a healthy server has given up on the lock by then
_MOST_PREPARED = 500
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "kanproof",
}
# A flag is a number, as in SQLite. The server works out the type of text and of null.
_TYPES = {int: 20, bool: 20, float: 701, bytes: 17}
_BYTES = _TYPES[bytes]
_SYNCED, _FAILED = pq.ExecStatus.PIPELINE_SYNC, pq.ExecStatus.FATAL_ERROR


class Wire:
    def __init__(self, url: str, password: str | None) -> None:
        options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url, password=password)
        options["client_encoding"] = "UTF8"
        self.connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
        self.connection.adapters.register_loader("numeric", _NumberLoader)
        self.connection.adapters.register_loader("bool", _FlagLoader)
        self._libpq = self.connection.pgconn
        self._rows = Transformer(self.connection)
        self._prepared: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._names = 0
        self._selector = selectors.DefaultSelector()
        self._awaited = self._selector.register(self._libpq.socket, selectors.EVENT_READ).events

    def exchange(self, calls: Sequence[Call]) -> list[Any]:
        """The rows of the last call. After a failure the rest are skipped."""
        try:
            self._libpq.enter_pipeline_mode()
            for sql, parameters in calls:
                self._send(sql, parameters)
            self._libpq.pipeline_sync()
            last = self._last_result()
            self._libpq.exit_pipeline_mode()
        except BaseException:  # an interrupt too: there is no telling which answers are still due
            self.close()
            raise
        if last.status == _FAILED:
            self._prepared.clear()  # as the preparing of some may have been skipped
            raise psycopg.errors.error_from_result(last)
        if not last.ntuples:
            return []
        self._rows.set_pgresult(last)
        return self._rows.load_rows(0, last.ntuples, tuple)

    @property
    def is_closed(self) -> bool:
        return self.connection.closed

    def close(self) -> None:
        self._selector.close()
        self.connection.close()

    def _send(self, sql: bytes, parameters: Sequence[Any]) -> None:
        types = tuple([_TYPES.get(type(each), 0) for each in parameters])
        values = list(map(_dump, parameters))
        formats = [int(each == _BYTES) for each in types] if _BYTES in types else None
        name = self._prepared.get((sql, types), b"")
        if not name:
            if len(self._prepared) < _MOST_PREPARED:
                self._names += 1
                name = self._prepared[sql, types] = b"s%d" % self._names
            self._libpq.send_prepare(name, sql, types)
        self._libpq.send_query_prepared(name, values, formats)

    def _last_result(self) -> pq.abc.PGresult:
        """The last result, or the first that failed."""
        while self._libpq.flush():
            self._await(selectors.EVENT_READ | selectors.EVENT_WRITE)
        last = None
        while True:
            while self._libpq.is_busy():
                self._await(selectors.EVENT_READ)
            result = self._libpq.get_result()
            if result is None:
                if self._libpq.status != pq.ConnStatus.OK:
                    raise psycopg.OperationalError("the server closed the connection")
            elif result.status == _SYNCED:
                assert last is not None
                return last
            elif last is None or last.status != _FAILED:
                last = result

    def _await(self, events: int) -> None:
        if events != self._awaited:
            self._awaited = self._selector.modify(self._libpq.socket, events).events
        if not self._selector.select(_SILENT_SECONDS):
            raise psycopg.OperationalError(f"no answer in {_SILENT_SECONDS} s")
        self._libpq.consume_input()


def _dump(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode()  # PostgreSQL's text cannot hold a NUL
    if isinstance(value, int):
        return b"%d" % value
    return repr(value).encode() if isinstance(value, float) else value


class _NumberLoader(Loader):
    """A sum of whole numbers, which psycopg would make a Decimal."""

    def load(self, data: Any) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


class _FlagLoader(Loader):
    def load(self, data: Any) -> int:
        return int(data == b"t")


_OWN_PARTS = Path(__file__).with_name("migrations") / "postgres"
_TOKEN = re.compile(r"'[^']*'|--[^\n]*|\?(\d*)|\bINDEXED BY \w+")
_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b")
_TABLE = re.compile(r"(?:CREATE|ALTER) TABLE (\w+)")
_REFERENCE = re.compile(
    r"(\w+) +(?:TEXT|INTEGER)\b.*?( REFERENCES \w+ \(\w+\)(?: ON DELETE (?:CASCADE|SET NULL))?)"
)
_SPELLINGS = (
    (r"(?s)CREATE TRIGGER.*?\bEND;", ""),
    (r"\) WITHOUT ROWID", ")"),
    (
        r"INTEGER PRIMARY KEY( AUTOINCREMENT)?",
        "BIGINT GENERATED BY DEFAULT AS IDENTITY PRIMARY KEY",
    ),
    (r"\bINTEGER\b", "BIGINT"),
    (r"\bREAL\b", "DOUBLE PRECISION"),
    (r"\bBLOB\b", "BYTEA"),
    (r"\bTEXT\b", 'TEXT COLLATE "C"'),  # by bytes, as SQLite sorts, whatever the server's locale
)


class Statement(NamedTuple):
    sql: bytes
    writes: bool
    answers: bool  # with rows


@lru_cache(maxsize=1024)
def statement(sql: str) -> Statement:
    """With `$1` for `?`, and without hints for SQLite's planner."""
    highest = 0

    def respell(token: re.Match[str]) -> str:
        nonlocal highest
        if token[1] is None:
            return token[0] if token[0].startswith("'") else ""
        number = int(token[1] or highest + 1)
        highest = max(highest, number)
        return f"${number}"

    writes = bool(_WRITE.match(sql))
    return Statement(_TOKEN.sub(respell, sql).encode(), writes, not writes or "RETURNING" in sql)


def migration(script: str, name: str) -> str:
    """Triggers have no common spelling, so those come from a file of the same name."""
    script = _with_references_last(re.sub(r"--.*", "", script))
    for pattern, spelling in _SPELLINGS:
        script = re.sub(pattern, spelling, script)
    own_part = _OWN_PARTS / f"{name}.sql"
    return script + (own_part.read_text("utf-8") if own_part.exists() else "")


def _with_references_last(script: str) -> str:
    """Cards and runs refer to each other, and PostgreSQL wants a table made before it is named."""
    lines, references, table = [], [], ""
    for line in script.splitlines():
        if named := _TABLE.match(line):
            table = named[1]
        found = _REFERENCE.search(line)
        if found:
            key = f"FOREIGN KEY ({found[1]}){found[2]}"
            references.append(f"ALTER TABLE {table} ADD {key} DEFERRABLE;")
        lines.append(line.replace(found[2], "") if found else line)
    return "\n".join([*lines, *references, ""])
