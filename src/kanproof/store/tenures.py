"""Which machine holds each duty, and until when."""

from kanproof.store.database import Database


def holder(db: Database, duty: str, now: float) -> str | None:
    sql = "SELECT machine FROM tenures WHERE duty = ? AND expires_at > ?"
    found: str | None = db.value(sql, (duty, now))
    return found


def give(db: Database, duty: str, machine: str, until: float) -> None:
    sql = """INSERT INTO tenures VALUES (?1, ?2, ?3)
             ON CONFLICT (duty) DO UPDATE SET machine = ?2, expires_at = ?3"""
    db.execute(sql, (duty, machine, until))


def extend(db: Database, duty: str, machine: str, until: float) -> bool:
    """One that has lapsed is extended too, unless another machine has taken it since."""
    sql = "UPDATE tenures SET expires_at = ? WHERE duty = ? AND machine = ? RETURNING 1"
    return bool(db.value(sql, (until, duty, machine)))


def end(db: Database, duty: str, machine: str) -> None:
    db.execute("DELETE FROM tenures WHERE duty = ? AND machine = ?", (duty, machine))
