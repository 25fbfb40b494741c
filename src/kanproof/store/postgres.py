"""A board in PostgreSQL: the tables of one schema, behind one advisory lock.

A lost connection is made again. Only a transaction that it interrupted is given up.
"""

import os
import selectors
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from kanproof.model.errors import ForeignDatabase, InvalidConfig, StorageError, Unreachable
from kanproof.process import wakeup
from kanproof.process.locks import Lock
from kanproof.store import postgres_wire
from kanproof.store.database import BUSY_SECONDS, Database
from kanproof.store.postgres_wire import Call, Wire
from kanproof.store.sqlite import APPLICATION_ID
from kanproof.util.backoff import retry
from kanproof.util.paths import BoardPaths

_SETTINGS = {
    "lock_timeout": f"{BUSY_SECONDS}s",
    "extra_float_digits": "3",
    "jit": "off",
    # Each statement is written for an index and planned once, as on SQLite. A plan made while a
    # table was small must not go on reading all of it.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    # So that the server, too, soon notices a machine that is cut off, and frees its locks.
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_SET_UP = f"""
    SELECT (SELECT oid FROM pg_namespace WHERE nspname = current_schema()),
           current_setting('server_encoding'),
           {", ".join(f"set_config('{name}', '{to}', false)" for name, to in _SETTINGS.items())}
""".encode()
PATIENCE_SECONDS = 30.0  # for a server that has gone away
FROZEN_SECONDS = 15.0  # after which the server takes the write lock from a silent client
_MOST_UNSENT = 200
_RETRY_SECONDS = 1.0
_WRITING, _LISTENING = APPLICATION_ID, APPLICATION_ID + 1  # a board's two advisory locks
_CLOCK_SECONDS = 30  # between readings of the server's clock
_NOW = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
_LOCK = f"""SELECT set_config('idle_in_transaction_session_timeout', $2, true),
                   pg_advisory_xact_lock($1), {_NOW}""".encode()
_RECORD = b"""INSERT INTO kanproof_commits VALUES ($1, $2, now())
              ON CONFLICT (writer) DO UPDATE SET number = $2, at = now()"""
_FORGET = b"DELETE FROM kanproof_commits WHERE at < now() - interval '1 hour'"
_FAULTS = (
    psycopg.OperationalError,
    psycopg.errors.InsufficientPrivilege,
    psycopg.errors.ReadOnlySqlTransaction,
    psycopg.errors.DataCorrupted,
)


class Postgres(Database):
    is_shared = True

    def __init__(self, url: str, password: str | None, *, patient: bool) -> None:
        super().__init__(url)
        self.patience = PATIENCE_SECONDS
        self._password = password
        self._writer = int.from_bytes(os.urandom(7))
        self._unsent: list[Call] = []  # statements that need no answer go with the next that does
        self._is_open = self._is_begun = self._has_written = False
        self._connect(self.patience if patient else 0)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        statement = postgres_wire.statement(sql)
        if statement.writes and not self._is_open:
            with self.transaction():
                return self.execute(sql, parameters)
        self._has_written |= statement.writes
        self._unsent.append((statement.sql, tuple(parameters)))
        if statement.answers or len(self._unsent) > _MOST_UNSENT:
            return self._send()
        return []

    @property
    def in_transaction(self) -> bool:
        return self._is_open

    def clock(self) -> float:
        return self._clock_offset + time.monotonic()

    def announce(self, topic: str = "") -> None:
        if self._has_written or topic:
            self._unsent.append((b"SELECT pg_notify($1, $2)", (self._channel, topic)))

    def listen(self) -> None:
        """For as long as this connection lasts. A lock shows it, since any role can see one."""
        self.execute("SELECT pg_advisory_lock_shared(?)", (self._key(_LISTENING),))
        self.execute(f"LISTEN {self._channel}")

    def has_listeners(self) -> bool:
        return not self.value("SELECT pg_try_advisory_xact_lock(?)", (self._key(_LISTENING),))

    def rest(self) -> None:
        if not self._is_open:
            self.wire.close()

    def version(self) -> int:
        sql = "SELECT relname FROM pg_class WHERE relnamespace = ? AND relkind IN ('r', 'p')"
        tables = self.column(sql, (self._schema_id,))
        if "kanproof_format" in tables:
            return self.number("SELECT version FROM kanproof_format")
        if tables:
            raise ForeignDatabase(self.path)
        return 0

    def migrate(self, script: str, name: str, version: int) -> None:
        try:
            self.wire.connection.execute(postgres_wire.migration(script, name).encode())
        except psycopg.Error as fault:
            raise self._explain(fault) from None
        self.execute("UPDATE kanproof_format SET version = ? RETURNING 1", (version,))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Without the triggers, whose work comes with the rows."""
        self.execute("ALTER TABLE cards DISABLE TRIGGER USER")
        self.execute("SET CONSTRAINTS ALL DEFERRED")
        yield
        self.execute("SET CONSTRAINTS ALL IMMEDIATE")
        self.execute("ALTER TABLE cards ENABLE TRIGGER USER")

    def last_number(self, table: str, column: str) -> int:
        sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(?, ?))"
        return self.number(sql, (table, column))

    def number_past(self, table: str, column: str, used: int) -> None:
        sql = """SELECT setval(numbers, ?3) FROM pg_get_serial_sequence(?1, ?2) AS numbers
                 WHERE coalesce(pg_sequence_last_value(numbers), 0) < ?3"""
        self.execute(sql, (table, column, used))

    def close(self, *, untouched: bool = False) -> None:
        self.wire.close()

    @property
    def _channel(self) -> str:
        return f"kanproof_{self._schema_id}"

    def _key(self, lock: int) -> int:
        return lock << 32 | self._schema_id

    def _begin(self, *, write: bool) -> None:
        self._is_open = True
        if write:
            # Each later statement then sees all that was committed before the lock was won.
            self._unsent = [(b"BEGIN ISOLATION LEVEL READ COMMITTED", ())]
            self._unsent.append((_LOCK, (self._key(_WRITING), f"{FROZEN_SECONDS}s")))
            self._set_clock(self._send()[0][-1])
        else:
            self._unsent = [(b"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())]

    def _commit(self) -> None:
        if self._has_written:
            self.commits += 1
            self._unsent.append((_RECORD, (self._writer, self.commits)))
            if self.commits == 1:
                self._unsent.append((_FORGET, ()))
        self._unsent.append((b"COMMIT", ()))
        has_written = self._has_written
        try:
            self._send()
        except Unreachable:
            self._end()
            if has_written and not self._was_committed():
                self.commits -= 1
                raise
        self._end()

    def _was_committed(self) -> bool:
        """Asked under the write lock, which the lost transaction holds until it has ended."""
        sql = "SELECT number FROM kanproof_commits WHERE writer = ?"
        try:
            self._begin(write=True)
            return self.number(sql, (self._writer,)) == self.commits
        except StorageError:  # even a lock timeout, since "try again" could write twice
            raise Unreachable(
                f"Lost {self.path} while saving, so the change may or may not have been made. "
                "Look, once the server is back.",
                in_doubt=True,
            ) from None
        finally:
            self._roll_back()

    def _roll_back(self) -> None:
        is_begun = self._is_begun
        self._end()
        if is_begun and not self.wire.is_closed:
            with suppress(psycopg.OperationalError):  # the server then rolls back by itself
                self.wire.exchange([(b"ROLLBACK", ())])

    def _end(self) -> None:
        self._unsent = []
        self._is_open = self._is_begun = self._has_written = False

    def _send(self) -> list[Any]:
        calls, self._unsent = self._unsent, []
        may_repeat, self._is_begun = not self._is_begun, self._is_open
        deadline = time.monotonic() + self.patience
        while True:
            if self.wire.is_closed and may_repeat:
                self._connect(deadline - time.monotonic())
            try:
                if may_repeat and abs(time.time() - self._clock_set_at) > _CLOCK_SECONDS:
                    self._set_clock(self.wire.exchange([(f"SELECT {_NOW}".encode(), ())])[0][0])
                return self.wire.exchange(calls)
            except psycopg.Error as fault:
                if not (may_repeat and self.wire.is_closed and time.monotonic() < deadline):
                    raise self._explain(fault) from None

    def _connect(self, patience: float) -> None:
        url = self.path
        try:
            retry(self._open_session, psycopg.OperationalError, 0.05, longest=1, timeout=patience)
        except psycopg.OperationalError as fault:
            raise Unreachable(f"Cannot reach {url}: {_cause(fault)}") from None
        except psycopg.Error as fault:
            raise InvalidConfig(f"Cannot use {url}: {_cause(fault)}") from None
        except UnicodeError:
            raise InvalidConfig(f"Cannot use {url}: it is not UTF-8. Write a % as %25.") from None

    def _open_session(self) -> None:
        wire = Wire(self.path, self._password)
        ((schema_id, encoding, *_),) = wire.exchange([(_SET_UP, ())])
        if schema_id is None or encoding != "UTF8":
            wire.close()
            lack = "schema in its search_path" if schema_id is None else "UTF8 encoding"
            raise StorageError(f"{self.path} has no {lack}. Name a database that has.")
        self.wire = wire
        self._schema_id: int = schema_id
        self._clock_set_at = 0.0

    def _set_clock(self, now: float) -> None:
        self._clock_offset = now - time.monotonic()
        self._clock_set_at = time.time()  # unlike the monotonic clock, it runs during a suspend

    def _explain(self, fault: psycopg.Error) -> Exception:
        if self.wire.is_closed:
            return Unreachable(f"Lost {self.path}, so nothing was changed: {_cause(fault)}")
        if isinstance(fault, psycopg.errors.LockNotAvailable):
            return self._lock_timeout()
        if isinstance(fault, _FAULTS):
            return StorageError(f"Cannot use the board at {self.path}: {_cause(fault)}")
        return fault  # a broken invariant or bad SQL is a bug, as on SQLite


def _cause(fault: psycopg.Error) -> str:
    """Only the first line, as later ones can quote a row."""
    return str(fault).partition("\n")[0].rstrip(".") + "."


def safeguards_off(db: Database) -> list[str]:
    names = ("fsync", "synchronous_commit", "autovacuum")
    return [name for name in names if db.value("SELECT current_setting(?)", (name,)) == "off"]


def connections(db: Database) -> tuple[int, int]:
    """How many are in use, and how many there may be."""
    used = db.number("SELECT sum(numbackends) FROM pg_stat_database")
    return used, db.number("SELECT current_setting('max_connections')")


class RelayedListener(wakeup.Listener):
    """Passes the server's notifications on to this machine's listeners.

    Each has a thread standing by, and one of them relays for all, on one connection.
    """

    def __init__(self, folder: Path, places: BoardPaths) -> None:
        super().__init__(folder)
        self._places = places
        self._closing, self._closed = socket.socketpair()
        threading.Thread(target=self._stand_by, name="relay", daemon=True).start()

    def close(self) -> None:
        self._closing.close()
        super().close()

    def _stand_by(self) -> None:
        with self._closed, selectors.DefaultSelector() as selector:
            selector.register(self._closed, selectors.EVENT_READ)
            while True:
                with suppress(StorageError, psycopg.Error, OSError):  # polling covers the gap
                    if lock := Lock.try_acquire(self._places.locks / "relay"):
                        with lock:
                            self._relay()
                if selector.select(_RETRY_SECONDS):
                    return

    def _relay(self) -> None:
        places = self._places
        with (
            Postgres(places.database, places.password, patient=False) as db,
            selectors.DefaultSelector() as selector,
        ):
            db.listen()
            wakeup.notify(places.wake)  # for whatever was written while nobody listened
            connection = db.wire.connection
            selector.register(connection, selectors.EVENT_READ)
            selector.register(self._closed, selectors.EVENT_READ)
            while True:
                for topic in {notice.payload for notice in connection.notifies(timeout=0)}:
                    wakeup.notify(places.run_wake(int(topic)) if topic.isdecimal() else places.wake)
                if any(key.fileobj is self._closed for key, _ in selector.select()):
                    return
