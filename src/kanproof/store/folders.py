"""Which `dir:` workspaces are in use. Two cards at once would undo each other's work there."""

from kanproof.store.database import Database

# A card that waits to land has a reason, and its check is not running.
_IN_USE = """
    SELECT workspace_path, id FROM cards
    WHERE status IN ('running', 'landing') AND workspace_kind = 'dir' AND reason IS NULL
    UNION
    SELECT workspace_path, cards.id FROM runs JOIN cards ON cards.id = runs.card_id
    WHERE live = 1 AND purpose = 'work' AND workspace_kind = 'dir'
"""


def in_use(db: Database) -> dict[str, str]:
    """By its path, the card that has each."""
    return dict(db.execute(_IN_USE))
