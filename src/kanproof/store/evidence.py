"""Evidence, which can be appended and read, and nothing else."""

import msgspec

from kanproof.model.cards import Card
from kanproof.model.evidence import Evidence, Located, Reverted
from kanproof.store import seals
from kanproof.store.database import Database
from kanproof.store.tables import as_json

_LAST_SEEN = """SELECT {column} FROM evidence WHERE card_id = {card} AND id > {since}
                AND kind IN ('reverted', 'located') ORDER BY id DESC LIMIT 1"""


def is_reverted(card: str) -> str:
    """An SQL condition on the row of `cards` that has this name."""
    kind = _LAST_SEEN.format(column="kind", card=f"{card}.id", since=f"{card}.hand_in_id")
    return f"({card}.verified = 0 AND coalesce(({kind}), '') = 'reverted')"


def whereabouts(db: Database, card: Card) -> Reverted | Located | None:
    """As the checker's, without reading the rest of the evidence."""
    sql = _LAST_SEEN.format(column="fact", card="?", since="?")
    fact = card.landed_commit and db.value(sql, (card.id, card.hand_in_id))
    found: Reverted | Located | None = (
        msgspec.json.decode(fact, type=Reverted | Located) if fact else None
    )
    return found


def reverted(db: Database, card: Card) -> Reverted | None:
    latest = None if card.verified else whereabouts(db, card)
    return latest if isinstance(latest, Reverted) else None


def commit_now(db: Database, card: Card) -> str | None:
    """The commit that has the card's work on the base: the landed one, unless it was rewritten."""
    latest = whereabouts(db, card)
    if isinstance(latest, Reverted):
        return None
    return latest.commit if latest else card.landed_commit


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
