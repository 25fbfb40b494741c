"""The lease, by which other machines know that a run's supervisor lives.

It is written and judged under the write lock, and by the database's clock alone.
"""

from kanproof.board.context import Board
from kanproof.model.runs import Run
from kanproof.store import runs


def has_lapsed(board: Board, run: Run) -> bool:
    return board.now() > run.lease_expires_at


def renew(board: Board, run_id: int) -> bool:
    """Where other machines may have acted on it, a lease that has lapsed stays lapsed."""
    with board.db.transaction():  # not `write`: a renewal is no reason to wake anyone
        run = runs.get(board.db, run_id)
        if board.places.is_shared and (has_lapsed(board, run) or not run.live):
            return False
        runs.update(board.db, run, lease_expires_at=board.now() + run.lease_seconds)
    return True
