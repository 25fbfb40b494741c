"""What machines share through the board: files in chunks, copies of logs, and leases."""

from typing import Literal

from msgspec import Struct

from kanproof.store.database import HIGHEST, Database, Table

Kind = Literal["base", "work", "folder", "trial"]

_PIECES_AT_ONCE = 16


class Blob(Struct, kw_only=True):
    """A file on its way from one machine to another, stored in chunks."""

    id: int
    kind: Kind
    owner: str  # a repository's path or a card's id. Unlanded work outlives even its card
    label: str  # JSON
    created_at: int
    chunks: int | None = None  # None until all are stored, and readers skip it till then


table = Table("parcels", Blob, serial=True)
insert = table.insert
update = table.update
delete_blob = table.delete


def add_chunk(db: Database, blob_id: int, position: int, content: bytes) -> None:
    sql = "INSERT INTO parcel_chunks (parcel_id, position, content) VALUES (?, ?, ?)"
    db.execute(sql, (blob_id, position, content))


def chunk(db: Database, blob_id: int, position: int) -> bytes | None:
    sql = "SELECT content FROM parcel_chunks WHERE parcel_id = ? AND position = ?"
    content: bytes | None = db.value(sql, (blob_id, position))
    return content


def blobs_of_owner(db: Database, kind: Kind, owner: str) -> list[Blob]:
    """Oldest first."""
    clause = "WHERE kind = ? AND owner = ? AND chunks IS NOT NULL ORDER BY id"
    return table.select(db, clause, (kind, owner))


def blobs_of_kind(db: Database, kind: Kind) -> list[Blob]:
    return table.select(db, "WHERE kind = ? AND chunks IS NOT NULL ORDER BY id", (kind,))


def abandoned_blobs(db: Database, before: int) -> list[Blob]:
    """Those whose sender died, while sending or while it awaited a trial."""
    return table.select(
        db, "WHERE (chunks IS NULL OR kind = 'trial') AND created_at < ?", (before,)
    )


def holds_copies(db: Database) -> bool:
    return bool(db.value("SELECT 1 FROM parcels UNION ALL SELECT 1 FROM log_pieces LIMIT 1"))


def last_run_in(db: Database, repo: str) -> int:
    """The latest live run on a card of this repository, or 0."""
    sql = """SELECT max(runs.id) FROM runs JOIN cards ON cards.id = runs.card_id
             WHERE runs.live = 1 AND cards.repo = ?"""
    return db.number(sql, (repo,))


def append_log(db: Database, card_id: str, name: str, content: bytes, now: int) -> None:
    """A card that has been deleted meanwhile gets none."""
    sql = "INSERT INTO log_pieces (card_id, name, created_at, content) VALUES (?, ?, ?, ?)"
    if db.value("SELECT 1 FROM cards WHERE id = ?", (card_id,)):
        db.execute(sql, (card_id, name, now, content))


def delete_log(db: Database, card_id: str, name: str) -> None:
    db.execute("DELETE FROM log_pieces WHERE card_id = ? AND name = ?", (card_id, name))


def log_names(db: Database, card_id: str) -> list[str]:
    return db.column("SELECT DISTINCT name FROM log_pieces WHERE card_id = ?", (card_id,))


def read_log(db: Database, card_id: str, name: str, tail: int | None = None) -> bytes:
    """From the end backward, so that a tail costs no more than its size."""
    sql = """SELECT id, content FROM log_pieces WHERE card_id = ? AND name = ? AND id < ?
             ORDER BY id DESC LIMIT ?"""
    pieces, size, before = list[bytes](), 0, HIGHEST
    while tail is None or size < tail:
        if not (rows := db.execute(sql, (card_id, name, before, _PIECES_AT_ONCE))):
            break
        pieces += [bytes(content) for _, content in rows]
        size, before = size + sum(len(content) for _, content in rows), rows[-1][0]
    whole = b"".join(reversed(pieces))
    return whole if tail is None else whole[max(size - tail, 0) :]


def logs_last_written_before(db: Database, before: int) -> list[tuple[str, str]]:
    """The card and name of each such log."""
    sql = "SELECT card_id, name FROM log_pieces GROUP BY card_id, name HAVING max(created_at) < ?"
    return db.execute(sql, (before,))


def lock_holder(db: Database, duty: str, now: float) -> str | None:
    sql = "SELECT machine FROM tenures WHERE duty = ? AND expires_at > ?"
    return db.text(sql, (duty, now))


def acquire_lock(db: Database, duty: str, machine: str, until: float) -> None:
    sql = """INSERT INTO tenures VALUES (?1, ?2, ?3)
             ON CONFLICT (duty) DO UPDATE SET machine = ?2, expires_at = ?3"""
    db.execute(sql, (duty, machine, until))


def extend_lock(db: Database, duty: str, machine: str, until: float) -> bool:
    """One that has lapsed is extended too, unless another machine has taken it since."""
    sql = "UPDATE tenures SET expires_at = ? WHERE duty = ? AND machine = ? RETURNING 1"
    return bool(db.value(sql, (until, duty, machine)))


def release_lock(db: Database, duty: str, machine: str) -> None:
    db.execute("DELETE FROM tenures WHERE duty = ? AND machine = ?", (duty, machine))
