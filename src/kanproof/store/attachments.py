"""Attachments. Their content is read only on request."""

from kanproof.model.cards import Attachment
from kanproof.store.database import Database
from kanproof.store.tables import Table

table = Table("attachments", Attachment, serial=True)


def insert(db: Database, attachment: Attachment, content: bytes) -> Attachment:
    return table.insert(db, attachment, content=content)


def get(db: Database, attachment_id: int) -> Attachment | None:
    return table.first(db, "WHERE id = ?", (attachment_id,))


def of_card(db: Database, card_id: str) -> list[Attachment]:
    return table.select(db, "WHERE card_id = ? ORDER BY id", (card_id,))


def content(db: Database, attachment_id: int) -> bytes:
    return bytes(db.value("SELECT content FROM attachments WHERE id = ?", (attachment_id,)))


def delete(db: Database, attachment_id: int) -> None:
    db.execute("DELETE FROM attachments WHERE id = ?", (attachment_id,))
