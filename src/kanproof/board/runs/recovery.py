"""Keeping track of live runs: leases, lost runs, ended runs and cards due to wake.

On its own machine, a supervisor's proof of life is the lock that it holds. So a jump of the clock
cannot take a run from a live supervisor, and no stored pid is ever trusted or signalled.

To other machines its proof is its lease, and its worker is ended before that lapses. A lease is
written and judged under the write lock, and by the database's clock alone.
"""

from pathlib import Path

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.runs import exits, starts
from kanproof.model.limits import format_duration
from kanproof.model.runs import Run, WorkerExit
from kanproof.process import locks
from kanproof.store import events, queue, runs
from kanproof.util.untrusted_folders import remove_path


def lease_has_expired(board: Board, run: Run) -> bool:
    return board.now() > run.lease_expires_at


def renew_lease(board: Board, run_id: int) -> bool:
    """Extend the lease. On a shared board a lapsed one stays lapsed: others may have acted."""
    with board.db.transaction():  # not `write`: a renewal is no reason to wake anyone
        run = runs.get(board.db, run_id)
        if board.paths.is_shared and (lease_has_expired(board, run) or not run.live):
            return False
        runs.update(board.db, run, lease_expires_at=board.now() + run.lease_seconds)
    return True


def lock_path(run: Run) -> Path:
    return Path(str(run.directory), "lock")


def marker(run: Run) -> str:
    """Return the tag on all of a run's processes, which finds them if its supervisor dies."""
    return run.trace_parent


def is_here(board: Board, run: Run) -> bool:
    return not board.paths.is_shared or run.machine == starts.machine(board)


def close_lost_runs(board: Board) -> None:
    for run in runs.live(board.db):
        close_if_lost(board, run)
    for run in runs.claimed_by_hand(board.db):
        if _expired_claim(board, run):
            with board.write():
                # A heartbeat may have come in since.
                if ended := _expired_claim(board, runs.get(board.db, run.id)):
                    exits.record(board, run.id, ended)


def close_if_lost(board: Board, run: Run) -> bool:
    """Close a live run whose supervisor has died, is cut off, or never came."""
    here = is_here(board, run)
    if here and locks.is_held(lock_path(run)):
        return False
    if run.began_at is None:
        return _close_if_never_started(board, run, here)
    if not here:
        return _close_if_lease_expired(board, run)
    from kanproof.process.process_tree import kill_orphans

    kill_orphans(marker(run))
    detail = "Its supervisor was killed, or the machine restarted."
    # As the other machines would have it, had one of them come first.
    excused = board.paths.is_shared and (
        board.config.engine == "ray" or lease_has_expired(board, run)
    )
    exits.record(board, run.id, WorkerExit(kind="unknown", detail=detail, machine_lost=excused))
    remove_path(Path(str(run.directory)))
    return True


def wake_scheduled(board: Board) -> int:
    """Put back in line the cards whose time has come, and say how many."""
    if not queue.due_to_wake(board.db, board.now()):
        return 0
    with board.write():
        due = queue.due_to_wake(board.db, board.now())
        for card in due:
            transitions.move(board, card, "wake", transitions.queue_status(board, card), "woken")
    return len(due)


def take_ended_runs(board: Board) -> list[Run]:
    """Return the runs that have ended since any dispatcher last asked."""
    if not runs.unreported(board.db):
        return []
    with board.db.transaction():  # not `write`: this is no news to anyone else
        ended = runs.unreported(board.db)
        for run in ended:
            runs.update(board.db, run, reported=True)
    return ended


def caused_give_up(board: Board, run: Run) -> bool:
    return any(event.run_id == run.id for event in events.of_kind(board.db, run.card_id, "gave_up"))


def _close_if_never_started(board: Board, run: Run, here: bool) -> bool:
    """Give up an overdue launch. A supervisor that comes after that starts nothing."""
    timeout = run.lease_seconds if here else max(run.lease_seconds, starts.DISTANT_LAUNCH_SECONDS)
    # `abs`, so that a clock set back does not keep the card waiting until it catches up.
    if run.is_open and abs(board.now() - run.started_at) <= timeout:
        return False
    return exits.abandon_launch(board, run.id, is_free=starts.is_placed(run))


def _close_if_lease_expired(board: Board, run: Run) -> bool:
    if not lease_has_expired(board, run):
        return False
    with board.write():
        run = runs.get(board.db, run.id)  # it may have been renewed since it was read
        if lapsed := lease_has_expired(board, run):
            detail = f"{run.host} was silent for {format_duration(run.lease_seconds)}."
            exits.record(
                board, run.id, WorkerExit(kind="unknown", detail=detail, machine_lost=True)
            )
    return lapsed


def _expired_claim(board: Board, run: Run) -> WorkerExit | None:
    now, cap = board.now(), run.max_runtime_seconds
    if cap is not None and now > run.started_at + cap:
        return WorkerExit(kind="timed_out")
    if lease_has_expired(board, run):
        silence = format_duration(run.lease_seconds)
        return WorkerExit(kind="unknown", detail=f"Its claim lapsed after {silence} of silence.")
    return None
