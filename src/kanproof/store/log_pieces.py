"""The board's copies of logs, for machines other than the one that has the file."""

from kanproof.store.database import Database
from kanproof.store.tables import HIGHEST

_PIECES_AT_ONCE = 16


def append(db: Database, card_id: str, name: str, content: bytes, now: int) -> None:
    """A card that has been deleted meanwhile gets none."""
    sql = "INSERT INTO log_pieces (card_id, name, created_at, content) VALUES (?, ?, ?, ?)"
    if db.value("SELECT 1 FROM cards WHERE id = ?", (card_id,)):
        db.execute(sql, (card_id, name, now, content))


def delete(db: Database, card_id: str, name: str) -> None:
    db.execute("DELETE FROM log_pieces WHERE card_id = ? AND name = ?", (card_id, name))


def names(db: Database, card_id: str) -> list[str]:
    return db.column("SELECT DISTINCT name FROM log_pieces WHERE card_id = ?", (card_id,))


def read(db: Database, card_id: str, name: str, tail: int | None = None) -> bytes:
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


def last_written_before(db: Database, before: int) -> list[tuple[str, str]]:
    """The card and name of each such log."""
    sql = "SELECT card_id, name FROM log_pieces GROUP BY card_id, name HAVING max(created_at) < ?"
    return [(card_id, name) for card_id, name in db.execute(sql, (before,))]
