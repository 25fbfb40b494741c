"""Runs whose holder has gone.

A supervisor's proof of life is the lock that it holds. So a jump of the clock cannot take a run
from a live supervisor, and no stored pid is ever trusted or signalled.
"""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.runs import exits
from kanproof.model.durations import spell_duration
from kanproof.model.runs import Run, WorkerExit
from kanproof.repo.files import remove_path
from kanproof.store import runs
from kanproof.system import locks


def lock_path(run: Run) -> Path:
    return Path(str(run.directory), "lock")


def marker(run: Run) -> str:
    """Carried by all of a run's processes, so that they can be found with its supervisor dead."""
    return run.trace_parent


def settle_lost_runs(board: Board) -> None:
    for run in runs.live(board.db):
        settle_if_lost(board, run)
    for run in runs.claimed_by_hand(board.db):
        if _lapsed(board, run):
            with board.write():
                # A heartbeat may have come in since.
                if ended := _lapsed(board, runs.get(board.db, run.id)):
                    exits.record(board, run.id, ended)


def settle_if_lost(board: Board, run: Run) -> bool:
    """Close a live run whose supervisor has died, or never came."""
    if locks.is_held(lock_path(run)):
        return False
    if run.began_at is None:
        # `abs`, so that a clock set back does not keep the card waiting until it catches up.
        if run.is_open and abs(board.now() - run.started_at) <= run.lease_seconds:
            return False
        return exits.abandon_launch(board, run.id)
    from kanproof.system.trees import sweep

    sweep(marker(run))
    detail = "Its supervisor was killed, or the machine restarted."
    exits.record(board, run.id, WorkerExit(kind="unknown", detail=detail))
    remove_path(Path(str(run.directory)))
    return True


def _lapsed(board: Board, run: Run) -> WorkerExit | None:
    now, cap = board.now(), run.max_runtime_seconds
    if cap is not None and now > run.started_at + cap:
        return WorkerExit(kind="timed_out")
    if now > run.lease_expires_at:
        silence = spell_duration(run.lease_seconds)
        return WorkerExit(kind="unknown", detail=f"Its claim lapsed after {silence} of silence.")
    return None
