"""What the graph and the night's timeline are drawn from."""

from kanproof.model.runs import Run
from kanproof.store import runs
from kanproof.store.database import Database


def latest_linked(db: Database, limit: int) -> list[str]:
    return db.column(
        """SELECT id FROM cards WHERE status <> 'archived'
           AND (EXISTS (SELECT 1 FROM links WHERE parent_id = id)
                OR EXISTS (SELECT 1 FROM links WHERE child_id = id))
           ORDER BY seq DESC LIMIT ?""",
        (limit,),
    )


def linked_with(db: Database, card_id: str, limit: int) -> list[str]:
    """The card, and those joined to it by any chain of links, nearest first."""
    return db.column(
        """WITH RECURSIVE near (id) AS (
               SELECT id FROM cards WHERE id = ?
               UNION SELECT CASE near.id WHEN child_id THEN parent_id ELSE child_id END
                     FROM near JOIN links ON child_id = near.id OR parent_id = near.id)
           SELECT id FROM near LIMIT ?""",
        (card_id, limit),
    )


def latest_runs(db: Database, limit: int) -> list[Run]:
    return runs.table.select(db, "ORDER BY id DESC LIMIT ?", (limit,))


def title_of(db: Database, card_id: str) -> str:
    return str(db.value("SELECT title FROM cards WHERE id = ?", (card_id,)))
