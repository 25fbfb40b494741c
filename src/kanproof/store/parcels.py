"""Parcels: files on their way from one machine to another, kept in chunks."""

from typing import Literal

from msgspec import Struct

from kanproof.store.database import Database
from kanproof.store.tables import Table

Kind = Literal["base", "work", "folder", "trial"]


class Parcel(Struct, kw_only=True):
    id: int
    kind: Kind
    owner: str  # a repository's path or a card's id. Unlanded work outlives even its card
    label: str  # JSON
    created_at: int
    chunks: int | None = None  # until it is counted, the parcel is not whole and no reader sees it


table = Table("parcels", Parcel, serial=True)
insert = table.insert
update = table.update


def add_chunk(db: Database, parcel_id: int, position: int, content: bytes) -> None:
    sql = "INSERT INTO parcel_chunks (parcel_id, position, content) VALUES (?, ?, ?)"
    db.execute(sql, (parcel_id, position, content))


def chunk(db: Database, parcel_id: int, position: int) -> bytes | None:
    sql = "SELECT content FROM parcel_chunks WHERE parcel_id = ? AND position = ?"
    content = db.value(sql, (parcel_id, position))
    return None if content is None else bytes(content)


def get(db: Database, parcel_id: int) -> Parcel | None:
    return table.first(db, "WHERE id = ?", (parcel_id,))


def of_owner(db: Database, kind: Kind, owner: str) -> list[Parcel]:
    """Oldest first."""
    clause = "WHERE kind = ? AND owner = ? AND chunks IS NOT NULL ORDER BY id"
    return table.select(db, clause, (kind, owner))


def of_kind(db: Database, kind: Kind) -> list[Parcel]:
    return table.select(db, "WHERE kind = ? AND chunks IS NOT NULL ORDER BY id", (kind,))


def abandoned(db: Database, before: int) -> list[Parcel]:
    """Those whose sender died, while sending or while it awaited a trial."""
    return table.select(
        db, "WHERE (chunks IS NULL OR kind = 'trial') AND created_at < ?", (before,)
    )


def delete(db: Database, parcel_id: int) -> None:
    db.execute("DELETE FROM parcels WHERE id = ?", (parcel_id,))


def last_run_in(db: Database, repo: str) -> int:
    """The latest live run on a card of this repository, or 0."""
    sql = """SELECT max(runs.id) FROM runs JOIN cards ON cards.id = runs.card_id
             WHERE runs.live = 1 AND cards.repo = ?"""
    return int(db.value(sql, (repo,)) or 0)
