"""The graph of parents and children, and whom a card waits for.

A parent is open until it is done, or once it is reverted. An ancestor whose landed work is
reverted or reopened counts as an open parent too, since the cards between were built on it.
"""

from kanproof.model.cards import Card
from kanproof.store import cards, evidence
from kanproof.store.database import HIGHEST, Database

_HAS_LANDED = "EXISTS (SELECT 1 FROM evidence WHERE card_id = parent.id AND kind = 'landed')"
# CROSS JOIN fixes the order: start from the one card's links, not from every card.
_OPEN_PARENTS = f"""
    WITH RECURSIVE above (id, is_direct) AS (
        SELECT parent_id, 1 FROM links WHERE child_id = ?
        UNION SELECT parent_id, 0 FROM above CROSS JOIN cards CROSS JOIN links
        WHERE cards.id = above.id AND completed_at IS NOT NULL AND child_id = above.id)
    SELECT parent.id, CASE WHEN completed_at IS NULL THEN status ELSE 'reverted' END
    FROM above CROSS JOIN cards parent
    WHERE parent.id = above.id AND (completed_at IS NULL OR {evidence.is_reverted("parent")})
      AND (is_direct = 1 OR {_HAS_LANDED})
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
    return bool(db.value(f"{_OPEN_PARENTS} LIMIT 1", (card_id,)))


def open_parents(db: Database, card_id: str) -> list[tuple[str, str]]:
    """The id and status of each. One that was done is given as `reverted`."""
    return list(dict.fromkeys(db.execute(f"{_OPEN_PARENTS} ORDER BY seq", (card_id,))))


def children_towards(db: Database, parent_id: str, card_id: str) -> list[str]:
    """The parent's children that are this card, or through which it waits for lost work."""
    sql = f"{_OPEN_PARENTS} AND {_HAS_LANDED} AND parent.id = ?"
    is_lost = bool(db.value(sql, (card_id, parent_id)))
    return [
        each
        for each in child_ids(db, parent_id)
        if each == card_id or (is_lost and leads_to(db, each, card_id))
    ]


def has_lost_parent(db: Database, card_id: str) -> bool:
    """Whether it builds on landed work that is reverted, or is being done again."""
    return bool(db.value(f"{_OPEN_PARENTS} AND {_HAS_LANDED} LIMIT 1", (card_id,)))


def is_open(db: Database, card: Card) -> bool:
    """Whether a child of this card would have to wait."""
    return bool(
        card.completed_at is None or evidence.reverted(db, card) or has_lost_parent(db, card.id)
    )


def done_parents(db: Database, card_id: str, limit: int = HIGHEST) -> list[Card]:
    clause = """JOIN links ON id = parent_id WHERE child_id = ? AND completed_at IS NOT NULL
                ORDER BY seq LIMIT ?"""
    return cards.table.select(db, clause, (card_id, limit))


def queued_below(db: Database, card_id: str) -> list[Card]:
    """Its children that are `todo` or `ready`, and so on down through those that are done."""
    sql = """WITH RECURSIVE below (id) AS (
                 SELECT child_id FROM links WHERE parent_id = ?
                 UNION SELECT child_id FROM below CROSS JOIN cards CROSS JOIN links
                 WHERE cards.id = below.id AND completed_at IS NOT NULL AND parent_id = below.id)
             SELECT cards.id FROM below CROSS JOIN cards
             WHERE cards.id = below.id AND status IN ('todo', 'ready') ORDER BY seq"""
    return [card for child in db.column(sql, (card_id,)) if (card := cards.get(db, child))]


def ancestors_with(db: Database, card_id: str, kind: str) -> list[Card]:
    """Those whose present hand-in has this kind of evidence, in the order of those hand-ins."""
    sql = """WITH RECURSIVE above (id) AS (
                 SELECT parent_id FROM links WHERE child_id = ?
                 UNION SELECT parent_id FROM above CROSS JOIN links WHERE child_id = above.id)
             SELECT cards.id FROM above CROSS JOIN cards WHERE cards.id = above.id AND EXISTS (
                 SELECT 1 FROM evidence
                 WHERE card_id = cards.id AND evidence.id > hand_in_id AND kind = ?)
             ORDER BY hand_in_id"""
    return [card for found in db.column(sql, (card_id, kind)) if (card := cards.get(db, found))]


def descendants(db: Database, card_id: str) -> list[Card]:
    sql = """WITH RECURSIVE below (id) AS (
                 SELECT child_id FROM links WHERE parent_id = ?
                 UNION SELECT child_id FROM below CROSS JOIN links WHERE parent_id = below.id)
             SELECT cards.id FROM below CROSS JOIN cards WHERE cards.id = below.id ORDER BY seq"""
    return [card for found in db.column(sql, (card_id,)) if (card := cards.get(db, found))]


def leads_to(db: Database, ancestor_id: str, card_id: str) -> bool:
    sql = """WITH RECURSIVE below (id) AS (
                 SELECT id FROM cards WHERE id = ?
                 UNION SELECT child_id FROM links JOIN below ON parent_id = below.id)
             SELECT 1 FROM below WHERE id = ? LIMIT 1"""
    return bool(db.value(sql, (ancestor_id, card_id)))


def graph(db: Database) -> dict[str, list[str]]:
    """Every card's parents."""
    parents: dict[str, list[str]] = {}
    for parent_id, child_id in db.execute("SELECT parent_id, child_id FROM links"):
        parents.setdefault(child_id, []).append(parent_id)
    return parents
