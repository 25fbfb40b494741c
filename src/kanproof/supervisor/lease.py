"""A supervisor's hold on its run: renewing the lease, and learning that the run has been ended."""

from collections.abc import Callable
from typing import Self, TypeVar

from kanproof.board.context import Board
from kanproof.board.leases import BaseLease, Clock
from kanproof.board.runs import recovery
from kanproof.model.errors import StorageError, Unreachable
from kanproof.model.runs import Run
from kanproof.process import process_tree
from kanproof.store import runs
from kanproof.util.backoff import retry
from kanproof.util.kernel import uptime

_RETRY_SECONDS = 0.25

T = TypeVar("T")


class Lease(BaseLease):
    """A lease on a single-machine board. It is never lost, as the run's lock proves life there."""

    def __init__(self, board: Board, run: Run, asked_at: float, clock: Clock = uptime) -> None:
        """`asked_at` is the time from just before the run was begun."""
        super().__init__(board, run.lease_seconds, asked_at, clock)
        self._run = run

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def poll(self) -> bool:
        """Renew the lease if it is due, and say whether the run is still open. Call it often."""
        try:
            is_open = runs.is_open(self._board.db, self._run.id)
            if is_open and self._is_due:
                self._asked_at = self._clock()
                recovery.renew_lease(self._board, self._run.id)
        except StorageError:  # a full disk is no reason to end a healthy worker
            return True
        return is_open


class SharedLease(Lease):
    """A lease on a shared board: the run's processes are killed before it can expire.

    The keeper processes enforce that deadline, and only a successful renewal extends it. So it does
    not matter where this process hangs, or for how long.
    """

    _is_open = True

    def __enter__(self) -> Self:
        process_tree.set_kill_deadline(self._safe_until(self._asked_at))
        self._start_thread(self._maintain)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_thread()
        process_tree.set_kill_deadline(None)

    def poll(self) -> bool:
        self._board.db.rest()  # so that a run costs the server one connection: the thread's
        return self._is_open

    def _maintain(self, board: Board) -> None:
        if self._is_due and not self.is_lost:
            self._renew(board)
        self._is_open = runs.is_open(board.db, self._run.id)

    def _renew(self, board: Board) -> None:
        asked_at = self._clock()
        if not recovery.renew_lease(board, self._run.id):
            asked_at -= self._seconds  # the run is no longer ours, so the lease is over now
        if not (self._is_ended or self.is_lost):
            process_tree.set_kill_deadline(self._safe_until(asked_at))
            # If the old deadline has passed meanwhile, the worker may be dead: it stays lost.
            if not self.is_lost:
                self._asked_at = asked_at


def retry_while_unreachable(
    lease: Lease | None, work: Callable[[], T], may_repeat: Callable[[], bool] = lambda: True
) -> T:
    """Try `work` again while the board's server is away, for as long as the lease holds."""

    def may_retry() -> bool:
        return lease is not None and not lease.is_lost and may_repeat()

    return retry(work, Unreachable, _RETRY_SECONDS, may_repeat=may_retry)
