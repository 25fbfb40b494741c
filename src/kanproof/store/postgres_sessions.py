"""Beginning a session with a PostgreSQL server, and what to say when it fails."""

import time

import psycopg

from kanproof.model.errors import InvalidConfig, StorageError, Unreachable
from kanproof.store.database import BUSY_SECONDS
from kanproof.store.postgres_wire import Wire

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
_GREETING = f"""
    SELECT (SELECT oid FROM pg_namespace WHERE nspname = current_schema()),
           current_setting('server_encoding'),
           {", ".join(f"set_config('{name}', '{to}', false)" for name, to in _SETTINGS.items())}
""".encode()


def begin(url: str, password: str | None, patience: float) -> tuple[Wire, int]:
    """A connection, and the number of the board's schema. It tries for `patience` seconds."""
    deadline, pause = time.monotonic() + patience, 0.05
    while True:
        try:
            return _greet(Wire(url, password), url)
        except psycopg.OperationalError as fault:
            if time.monotonic() + pause > deadline:
                raise Unreachable(f"Cannot reach {url}: {cause(fault)}") from None
        except psycopg.Error as fault:
            raise InvalidConfig(f"Cannot use {url}: {cause(fault)}") from None
        except UnicodeError:
            raise InvalidConfig(f"Cannot use {url}: it is not UTF-8. Write a % as %25.") from None
        time.sleep(pause)
        pause = min(pause * 2, 1)


def cause(fault: psycopg.Error) -> str:
    """Its later lines can quote a row."""
    return str(fault).partition("\n")[0].rstrip(".") + "."


def _greet(wire: Wire, url: str) -> tuple[Wire, int]:
    ((schema_id, encoding, *_),) = wire.exchange([(_GREETING, ())])
    if schema_id is None or encoding != "UTF8":
        wire.close()
        lack = "schema in its search_path" if schema_id is None else "UTF8 encoding"
        raise StorageError(f"{url} has no {lack}. Name a database that has.")
    return wire, schema_id
