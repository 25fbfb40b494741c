"""Runs whose holder has gone.

On its own machine, a supervisor's proof of life is the lock that it holds. So a jump of the clock
cannot take a run from a live supervisor, and no stored pid is ever trusted or signalled. To other
machines its proof is its lease, and its worker is ended before that lapses.
"""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.runs import exits, leases, starts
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


def is_here(board: Board, run: Run) -> bool:
    return not board.places.is_shared or run.machine == starts.machine(board)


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
    """Close a live run whose supervisor has died, is cut off, or never came."""
    here = is_here(board, run)
    if here and locks.is_held(lock_path(run)):
        return False
    if run.began_at is None:
        return _settle_launch(board, run, here)
    if not here:
        return _settle_lease(board, run)
    from kanproof.system.sweeps import sweep

    sweep(marker(run))
    detail = "Its supervisor was killed, or the machine restarted."
    # As the other machines would have it, had one of them come first.
    excused = board.places.is_shared and (
        board.config.engine == "ray" or leases.has_lapsed(board, run)
    )
    exits.record(board, run.id, WorkerExit(kind="unknown", detail=detail, machine_lost=excused))
    remove_path(Path(str(run.directory)))
    return True


def _settle_launch(board: Board, run: Run, here: bool) -> bool:
    """Nothing runs yet, and a supervisor that comes too late starts nothing."""
    patience = run.lease_seconds if here else max(run.lease_seconds, starts.DISTANT_LAUNCH_SECONDS)
    # `abs`, so that a clock set back does not keep the card waiting until it catches up.
    if run.is_open and abs(board.now() - run.started_at) <= patience:
        return False
    return exits.abandon_launch(board, run.id, is_free=starts.is_placed(run))


def _settle_lease(board: Board, run: Run) -> bool:
    if not leases.has_lapsed(board, run):
        return False
    with board.write():
        run = runs.get(board.db, run.id)  # it may have been renewed since it was read
        if lapsed := leases.has_lapsed(board, run):
            detail = f"{run.host} was silent for {spell_duration(run.lease_seconds)}."
            exits.record(
                board, run.id, WorkerExit(kind="unknown", detail=detail, machine_lost=True)
            )
    return lapsed


def _lapsed(board: Board, run: Run) -> WorkerExit | None:
    now, cap = board.now(), run.max_runtime_seconds
    if cap is not None and now > run.started_at + cap:
        return WorkerExit(kind="timed_out")
    if leases.has_lapsed(board, run):
        silence = spell_duration(run.lease_seconds)
        return WorkerExit(kind="unknown", detail=f"Its claim lapsed after {silence} of silence.")
    return None
