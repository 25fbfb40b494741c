"""Evidence, which can be appended and read, and nothing else."""

import msgspec

from kanproof.model.cards import Card
from kanproof.model.evidence import Evidence
from kanproof.store import seals
from kanproof.store.database import Database
from kanproof.store.tables import as_json


def append(db: Database, card_id: str, fact: Evidence, now: int) -> int:
    kind, text = fact.__struct_config__.tag, as_json(fact)
    sql = """INSERT INTO evidence (card_id, kind, created_at, fact, seal) VALUES (?, ?, ?, ?, ?)
             RETURNING id"""
    return int(db.value(sql, (card_id, kind, now, text, seals.for_fact(db, card_id, text))))


def of_card(db: Database, card_id: str, since: int = 0) -> list[Evidence]:
    """Oldest first."""
    sql = "SELECT fact FROM evidence WHERE card_id = ? AND id >= ? ORDER BY id"
    return [msgspec.json.decode(fact, type=Evidence) for fact in db.column(sql, (card_id, since))]


def of_latest_hand_in(db: Database, card_id: str) -> list[Evidence]:
    """As `of_hand_in`, even where that hand-in has been sent back."""
    sql = "SELECT max(id) FROM evidence WHERE card_id = ? AND kind = 'hand_in'"
    return of_card(db, card_id, db.value(sql, (card_id,)) or 0)


def of_hand_in(db: Database, card: Card) -> list[Evidence]:
    """The card's current hand-in, and then all that has been recorded about it."""
    return [] if card.hand_in_id is None else of_card(db, card.id, card.hand_in_id)
