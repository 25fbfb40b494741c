"""Ratings of landed work, and which cards still lack one."""

from kanproof.model.cards import Card
from kanproof.model.ratings import Rating
from kanproof.store import cards
from kanproof.store.database import Database
from kanproof.store.tables import Table

table = Table("ratings", Rating)
insert = table.insert

# A run that its lane's trouble ended was no try.
_TRIES = """
    SELECT count(*) FROM runs
    WHERE runs.card_id = cards.id AND purpose = 'fidelity' AND live = 0
      AND runs.started_at >= cards.completed_at AND outcome NOT IN ('rate_limited', 'lane_paused')
"""


def of_card(db: Database, card: Card) -> Rating | None:
    return table.first(db, "WHERE id = ? AND card_id = ?", (card.hand_in_id, card.id))


def tries(db: Database, card_id: str) -> int:
    """How many runs have ended that were to rate the card's latest landing."""
    return int(db.value(f"SELECT ({_TRIES}) FROM cards WHERE id = ?", (card_id,)))


def unrated(db: Database, repo: str, *, since: int, most_tries: int) -> list[Card]:
    """Cards that have landed since then and have no live run, oldest first."""
    clause = f"""INDEXED BY cards_landed_lately
        WHERE landed_commit IS NOT NULL AND completed_at >= ? AND status = 'done' AND repo = ?
          AND NOT EXISTS (SELECT 1 FROM ratings WHERE ratings.id = cards.hand_in_id)
          AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.card_id = cards.id AND live = 1)
          AND ({_TRIES}) < ?
        ORDER BY completed_at"""
    return cards.table.select(db, clause, (since, repo, most_tries))


def lanes_at_work(db: Database) -> list[str]:
    """The lane of each live run that rates."""
    return db.column("SELECT lane FROM runs WHERE live = 1 AND purpose = 'fidelity'")
