"""Comments."""

from kanproof.model.cards import Comment
from kanproof.store.database import Database
from kanproof.store.tables import HIGHEST, Table

table = Table("comments", Comment, serial=True)
insert = table.insert


def of_card(db: Database, card_id: str, last: int = HIGHEST) -> list[Comment]:
    """Oldest first."""
    return table.select(db, "WHERE card_id = ? ORDER BY id DESC LIMIT ?", (card_id, last))[::-1]
