"""Rows that arrive with numbers of their own."""

from collections.abc import Sequence
from typing import Any

from kanproof.store import attachments, comments, events, runs
from kanproof.store.database import Database
from kanproof.store.tables import Table

HISTORY: tuple[Table[Any], ...] = (events.table, runs.table, comments.table, attachments.table)
_LARGEST = 2**31  # anything more leaves little room for the rows that follow


class Numbering:
    """Ids for one table's arrivals. Good for one transaction."""

    def __init__(self, db: Database, table: Table[Any], wanted: Sequence[int]) -> None:
        self._taken = set(db.column(f"SELECT id FROM {table.name}"))
        self._last = max((*self._taken, *filter(_is_usable, wanted)), default=0)

    def give(self, wanted: Sequence[int]) -> list[int]:
        """One card's rows keep all of their ids or none, since the ids are their order."""
        free = [each for each in dict.fromkeys(wanted) if _is_usable(each)]
        if len(free) < len(wanted) or not self._taken.isdisjoint(free):
            free = list(range(self._last + 1, self._last + 1 + len(wanted)))
            self._last += len(wanted)
        self._taken.update(free)
        return free


def _is_usable(number: int) -> bool:
    return 0 < number < _LARGEST


def drop_history(db: Database, card_id: str) -> None:
    for name in (*(table.name for table in HISTORY), "log_pieces"):
        db.execute(f"DELETE FROM {name} WHERE card_id = ?", (card_id,))


def has_job(db: Database, job_id: str) -> bool:
    """Even a removed one."""
    return bool(db.value("SELECT 1 FROM jobs WHERE id = ?", (job_id,)))
