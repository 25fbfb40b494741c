"""The checks that cards bring with them."""

from kanproof.store.database import Database

_MOST = 1000
_OPEN = "status NOT IN ('done', 'cancelled', 'archived')"


def hidden(db: Database) -> list[str]:
    """Of every card that may still run."""
    sql = f"SELECT DISTINCT hidden_check FROM cards WHERE hidden_check IS NOT NULL AND {_OPEN}"
    return db.column(sql, ())


def own(db: Database, repo: str) -> list[str]:
    """Of cards that may still land in this repository: all, on any but a huge board."""
    sql = "SELECT DISTINCT check_command FROM cards WHERE repo = ? AND check_command IS NOT NULL"
    return db.column(f"{sql} AND {_OPEN} LIMIT {_MOST}", (repo,))
