"""Opening a board: numbered migrations, run once under the write lock."""

import os

from kanproof.model.errors import InvalidConfig, StorageError, how_to_install
from kanproof.store import cards, jobs
from kanproof.store.database import Database
from kanproof.store.sqlite import SQLite

_FOLDER = os.path.join(os.path.dirname(__file__), "migrations")
MIGRATIONS = tuple(sorted(name[:-4] for name in os.listdir(_FOLDER) if name.endswith(".sql")))


def connect(path: str, password: str | None = None, *, patient: bool = False) -> Database:
    """Open the board at a path or URL, creating or migrating it. All else is left untouched.

    A `patient` caller waits for a server that is down, as all do once they have reached it.
    """
    db = _postgres(path, password, patient) if "://" in path else SQLite(path)
    try:
        version = _version(db)
        db.prepare()
        if version < len(MIGRATIONS):
            _migrate(db)
    except BaseException:
        db.close(untouched=True)
        raise
    return db


def _postgres(url: str, password: str | None, patient: bool) -> Database:
    try:
        from kanproof.store.postgres import Postgres
    except ImportError as error:
        advice = how_to_install("postgres")
        raise InvalidConfig(f"A PostgreSQL board needs an extra ({error}). {advice}") from None
    return Postgres(url, password, patient=patient)


def _version(db: Database) -> int:
    version = db.version()
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{db.path} was written by a newer Kanproof (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). It was left as it is; upgrade Kanproof to open it."
        )
    return version


def _migrate(db: Database) -> None:
    with db.transaction():
        done = _version(db)  # again, under the lock: another process may have got here first
        for version, name in enumerate(MIGRATIONS[done:], done + 1):
            with open(os.path.join(_FOLDER, f"{name}.sql"), encoding="utf-8") as file:
                db.migrate(file.read(), name, version)
        if "0011_rules" in MIGRATIONS[done:]:
            _seal_rules(db)


def _seal_rules(db: Database) -> None:
    """SQL cannot sign. This follows the last migration, as records are read in today's form."""
    for card_id in db.column("SELECT id FROM cards"):
        if card := cards.get(db, card_id):
            cards.accept_rules(db, card)
    for job in jobs.every(db):
        jobs.accept_rules(db, job)
