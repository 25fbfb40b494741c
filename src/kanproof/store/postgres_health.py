"""Questions about a PostgreSQL server, and not about the board on it."""

from kanproof.store.database import Database


def safeguards_off(db: Database) -> list[str]:
    names = ("fsync", "synchronous_commit", "autovacuum")
    return [name for name in names if db.value("SELECT current_setting(?)", (name,)) == "off"]


def connections(db: Database) -> tuple[int, int]:
    """How many are in use, and how many there may be."""
    used = db.value("SELECT sum(numbackends) FROM pg_stat_database")
    return used, int(db.value("SELECT current_setting('max_connections')"))
