"""Signed receipts, and which landed cards still lack something."""

from msgspec import Struct

from kanproof.model.cards import Card
from kanproof.store import cards, evidence, memos
from kanproof.store.database import Database, Table


class StoredReceipt(Struct, kw_only=True):
    id: int  # that of the hand-in's evidence
    card_id: str
    repo: str
    landed: str
    noted: bool  # it is in the repository's notes too
    envelope: str


table = Table("receipts", StoredReceipt, flags=("noted",))
insert = table.insert
update = table.update

_SIGNED = memos.Memo("signed", str)  # by card: its landed commit


def remember(db: Database, card: Card) -> None:
    """That it is verified. The memo outlives the card's row, which takes its receipts with it."""
    _SIGNED.of(card.id).put(db, str(card.landed_commit))


def forget(db: Database, card_id: str) -> None:
    _SIGNED.of(card_id).delete(db)


def of_lost_cards(db: Database) -> dict[str, str]:
    """By card, the commits of verified cards that are no longer there."""
    prefix = _SIGNED.of("").name
    names = db.column("SELECT name FROM memos WHERE name > ? AND name < ?", (prefix, prefix + "~"))
    signed = (name.removeprefix(prefix) for name in names)
    return {i: str(_SIGNED.of(i).get(db)) for i in signed if not cards.exists(db, i)}


def of_card(db: Database, card: Card) -> StoredReceipt | None:
    """That of the card's current hand-in."""
    return table.first(db, "WHERE id = ? AND card_id = ?", (card.hand_in_id, card.id))


def not_noted(db: Database) -> list[StoredReceipt]:
    return table.select(db, "WHERE noted = 0 ORDER BY id")


def cards_without(db: Database) -> list[str]:
    """The verified cards that have none."""
    return db.column(
        """SELECT id FROM cards WHERE landed_commit IS NOT NULL AND verified = 1
           AND NOT EXISTS (SELECT 1 FROM receipts WHERE receipts.id = cards.hand_in_id)"""
    )


def landed_unverified(db: Database, repo: str) -> list[Card]:
    """Those that are not reverted, and so may yet be verified."""
    clause = f"""WHERE landed_commit IS NOT NULL AND verified = 0 AND repo = ?
                 AND NOT {evidence.is_reverted("cards")} ORDER BY hand_in_id"""
    return cards.table.select(db, clause, (repo,))
