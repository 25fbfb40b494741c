"""Opening a board: numbered migrations, run once under the write lock."""

import os

from kanproof.model.errors import StorageError
from kanproof.store.database import Database

APPLICATION_ID = 0x4B616E50  # "KanP"
MIGRATIONS = ("0001_board", "0002_schedules", "0003_proof", "0004_outbox", "0005_tallies")


def connect(path: str) -> Database:
    """Open the board at `path`, creating or migrating it. Any other file is left untouched."""
    db = Database(path)
    try:
        version = _version(db)
        db.execute("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if version < len(MIGRATIONS) or db.value("PRAGMA journal_mode") != "wal":
            _migrate(db)
    except BaseException:
        db.close(untouched=True)
        raise
    return db


def _version(db: Database) -> int:
    with db.transaction(write=False):
        owner = db.value("PRAGMA application_id")
        version = int(db.value("PRAGMA user_version"))
        if owner != APPLICATION_ID and (owner or version or db.value("PRAGMA schema_version")):
            raise StorageError(
                f"{db.path} is another program's database, not a Kanproof board. "
                "It was left as it is; name another with --db or --board."
            )
    if version > len(MIGRATIONS):
        raise StorageError(
            f"{db.path} was written by a newer Kanproof (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). It was left as it is; upgrade Kanproof to open it."
        )
    return version


def _migrate(db: Database) -> None:
    db.use_wal()
    with db.transaction():
        # Read again under the lock: another process may have got here first.
        for name in MIGRATIONS[_version(db) :]:
            script = os.path.join(os.path.dirname(__file__), "migrations", f"{name}.sql")
            with open(script, encoding="utf-8") as file:
                db.execute(file.read())
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
