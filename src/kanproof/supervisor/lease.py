"""A supervisor's hold on its run: renewing the lease, and learning that the run has been ended."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TypeVar

from kanproof.board.context import Board
from kanproof.board.runs import recovery
from kanproof.model.errors import StorageError, Unreachable
from kanproof.model.runs import Run
from kanproof.process import process_tree
from kanproof.store import runs
from kanproof.util.kernel import uptime

_RENEWALS_PER_LEASE = 6
_WORKING_PART = 0.8  # of a lease. The rest is for ending the worker, and for clocks that drift
_LOOK_SECONDS = 1.0
_RETRY_SECONDS = 0.25

T = TypeVar("T")


class Lease:
    """On a board that is this machine's alone. The lock is the proof there, so it is never lost."""

    def __init__(self, board: Board, run: Run, asked_at: float) -> None:
        """`asked_at` is the `uptime` from just before the run was begun."""
        self._board, self._run, self._asked_at = board, run, asked_at

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    @property
    def is_lost(self) -> bool:
        return False

    def look(self) -> bool:
        """Whether the run is still open, as far as is known. Call it often."""
        try:
            is_open = runs.is_open(self._board.db, self._run.id)
            if is_open and self._is_due:
                self._asked_at = uptime()
                recovery.renew_lease(self._board, self._run.id)
        except StorageError:  # a full disk is no reason to end a healthy worker
            return True
        return is_open

    def hurry(self) -> None:
        """There is news on the board."""

    @property
    def _is_due(self) -> bool:
        return uptime() - self._asked_at > self._run.lease_seconds / _RENEWALS_PER_LEASE


class SharedLease(Lease):
    """On a board that other machines judge: the run's processes end before it can lapse.

    The keepers hold that curfew, and only a renewal that has succeeded moves it. It counts from
    before the renewal was sent. So it does not matter where this process hangs, or for how long.
    """

    def __init__(self, board: Board, run: Run, asked_at: float) -> None:
        super().__init__(board, run, asked_at)
        self._until = self._curfew_from(asked_at)
        self._is_open, self._is_done = True, False
        self._news = threading.Event()

    def __enter__(self) -> Self:
        process_tree.set_kill_deadline(self._until)
        threading.Thread(target=self._keep, name="lease", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        """The thread is not waited for, as it may hang on a server that is silent."""
        self._is_done = True
        self._news.set()
        process_tree.set_kill_deadline(None)

    @property
    def is_lost(self) -> bool:
        return uptime() >= self._until

    def look(self) -> bool:
        self._board.db.rest()  # so that a run costs the server one connection: the thread's
        return self._is_open

    def hurry(self) -> None:
        self._news.set()

    def _keep(self) -> None:
        while self._is_wanted:
            with suppress(StorageError), self._board.another() as board:
                while self._is_wanted:
                    self._news.clear()
                    if self._is_due:
                        self._renew(board)
                    self._is_open = runs.is_open(board.db, self._run.id)
                    self._news.wait(_LOOK_SECONDS)
            time.sleep(_RETRY_SECONDS)

    def _renew(self, board: Board) -> None:
        asked_at = uptime()
        until = (
            self._curfew_from(asked_at) if recovery.renew_lease(board, self._run.id) else asked_at
        )
        if self._is_wanted:
            process_tree.set_kill_deadline(until)
            # Only now is it sure that the keepers heard in time. If not, it stays lost.
            if not self.is_lost:
                self._asked_at, self._until = asked_at, until

    @property
    def _is_wanted(self) -> bool:
        return not (self._is_done or self.is_lost)

    def _curfew_from(self, asked_at: float) -> float:
        return asked_at + self._run.lease_seconds * _WORKING_PART


def retry_while_unreachable(
    lease: Lease | None, work: Callable[[], T], may_repeat: Callable[[], bool] = lambda: True
) -> T:
    """Try `work` again while the board's server is away, for as long as the lease holds."""
    while True:
        try:
            return work()
        except Unreachable:
            if lease is None or lease.is_lost or not may_repeat():
                raise
        time.sleep(_RETRY_SECONDS)
