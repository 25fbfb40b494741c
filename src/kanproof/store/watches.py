"""Each base on which work has landed, as it stood when that work was last looked for."""

from msgspec import Struct

from kanproof.model.cards import Card
from kanproof.store import cards, memos
from kanproof.store.database import Database

_MEMO = "watched bases"


class Watch(Struct, frozen=True, kw_only=True):
    repo: str
    base: str
    remote: str | None  # where the base is a forge's
    ref: str | None = None  # the base's, or that of the branch which took over from it
    tip: str | None = None
    is_due: bool = True  # its cards are to be looked for, wherever the ref is


def get(db: Database) -> list[Watch] | None:
    """None on a board where nothing has been looked for yet."""
    return memos.get(db, _MEMO, list[Watch])


def put(db: Database, watches: list[Watch]) -> None:
    memos.put(db, _MEMO, watches)


def forget(db: Database) -> None:
    """Have all landed work looked for afresh."""
    memos.delete(db, _MEMO)


def landed_cards(db: Database) -> list[Card]:
    return cards.table.select(db, "WHERE landed_commit IS NOT NULL ORDER BY verified, hand_in_id")


def moves_under_way(db: Database) -> list[str]:
    sql = "SELECT moving_base_to FROM cards WHERE status = 'landing' AND moving_base_to IS NOT NULL"
    return db.column(sql)
