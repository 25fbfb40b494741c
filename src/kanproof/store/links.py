"""The graph of parents and children. A parent is open until it is done, or once it is reverted."""

from kanproof.model.cards import Card
from kanproof.store import cards, evidence
from kanproof.store.database import HIGHEST, Database

_IS_OPEN = f"(parent.completed_at IS NULL OR {evidence.is_reverted('parent')})"
_OPEN_PARENT = f"""
    SELECT 1 FROM links up JOIN cards parent ON parent.id = up.parent_id
    WHERE up.child_id = {{child}} AND {_IS_OPEN}
"""


def add(db: Database, parent_id: str, child_id: str) -> bool:
    sql = "INSERT INTO links VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
    return bool(db.value(sql, (parent_id, child_id)))


def remove(db: Database, parent_id: str, child_id: str) -> bool:
    sql = "DELETE FROM links WHERE parent_id = ? AND child_id = ? RETURNING 1"
    return bool(db.value(sql, (parent_id, child_id)))


def parent_ids(db: Database, card_id: str) -> list[str]:
    return db.column("SELECT parent_id FROM links WHERE child_id = ? ORDER BY 1", (card_id,))


def child_ids(db: Database, card_id: str) -> list[str]:
    return db.column("SELECT child_id FROM links WHERE parent_id = ? ORDER BY 1", (card_id,))


def has_open_parent(db: Database, card_id: str) -> bool:
    return bool(db.value(_OPEN_PARENT.format(child="?") + "LIMIT 1", (card_id,)))


def open_parents(db: Database, card_id: str) -> list[tuple[str, str]]:
    """The id and status of each. One that was done is given as `reverted`."""
    sql = f"""SELECT id, CASE WHEN completed_at IS NULL THEN status ELSE 'reverted' END
              FROM links JOIN cards parent ON id = parent_id
              WHERE child_id = ? AND {_IS_OPEN} ORDER BY seq"""
    return db.execute(sql, (card_id,))


def has_lost_parent(db: Database, card_id: str) -> bool:
    """Whether a parent's work was reverted, and has neither come back nor been done again."""
    was_reverted = "SELECT 1 FROM evidence WHERE card_id = parent.id AND kind = 'reverted'"
    sql = f"{_OPEN_PARENT.format(child='?')} AND EXISTS ({was_reverted}) LIMIT 1"
    return bool(db.value(sql, (card_id,)))


def is_open(db: Database, card: Card) -> bool:
    """Whether a child of this card would have to wait."""
    return card.completed_at is None or evidence.reverted(db, card) is not None


def done_parents(db: Database, card_id: str, limit: int = HIGHEST) -> list[Card]:
    clause = """JOIN links ON id = parent_id WHERE child_id = ? AND completed_at IS NOT NULL
                ORDER BY seq LIMIT ?"""
    return cards.table.select(db, clause, (card_id, limit))


def children_to_release(db: Database, card_id: str) -> list[Card]:
    # CROSS JOIN fixes the order: start from this card's links, not from every card in todo.
    sql = f"""SELECT id FROM links CROSS JOIN cards
              WHERE parent_id = ? AND id = links.child_id AND status = 'todo'
                AND NOT EXISTS ({_OPEN_PARENT.format(child="cards.id")}) ORDER BY seq"""
    return [card for child in db.column(sql, (card_id,)) if (card := cards.get(db, child))]


def leads_to(db: Database, ancestor_id: str, card_id: str) -> bool:
    sql = """WITH RECURSIVE below (id) AS (
                 SELECT id FROM cards WHERE id = ?
                 UNION SELECT child_id FROM links JOIN below ON parent_id = below.id)
             SELECT 1 FROM below WHERE id = ? LIMIT 1"""
    return bool(db.value(sql, (ancestor_id, card_id)))
