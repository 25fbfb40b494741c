"""Leases that a thread renews, and the lock that gives one process a duty such as landing."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.model.errors import StorageError
from kanproof.process.locks import Lock
from kanproof.store import cluster
from kanproof.util.kernel import uptime
from kanproof.util.paths import machine_id

DUTY_SECONDS = 60.0
_RENEWALS_PER_LEASE = 6
_CHECK_SECONDS = 1.0
_POLL_SECONDS = 0.2

Clock = Callable[[], float]


class BaseLease:
    """A lease that a background thread renews.

    Its time counts from just before the last renewal was sent, so a slow answer cannot extend it.
    """

    _SAFE_PART = 0.8  # the rest is for ending what runs, and for clocks that drift

    def __init__(self, board: Board, seconds: float, asked_at: float, clock: Clock) -> None:
        self._clock = clock
        self._board, self._seconds, self._asked_at = board, seconds, asked_at
        self._is_ended = False
        self._wakeup = threading.Event()

    @property
    def is_lost(self) -> bool:
        """Whether to stop work. It turns true well before expiry, and needs no query."""
        return self._board.db.is_shared and self._clock() >= self._safe_until(self._asked_at)

    def hurry(self) -> None:
        """Have the thread look at the board now."""
        self._wakeup.set()

    @property
    def _is_due(self) -> bool:
        return self._clock() - self._asked_at > self._seconds / _RENEWALS_PER_LEASE

    def _safe_until(self, asked_at: float) -> float:
        return asked_at + self._seconds * self._SAFE_PART

    def _start_thread(self, maintain: Callable[[Board], None]) -> None:
        """Call `maintain` often, on a connection of its own, until the lease is ended."""

        def keep() -> None:
            while self._wait():
                with suppress(StorageError), self._board.another() as board:
                    maintain(board)
                    while self._wait():
                        maintain(board)

        threading.Thread(target=keep, name="lease", daemon=True).start()

    def _stop_thread(self) -> None:
        """Signal the thread to stop. Do not join it: it may hang on a silent server."""
        self._is_ended = True
        self._wakeup.set()

    def _wait(self) -> bool:
        self._wakeup.wait(_CHECK_SECONDS)
        self._wakeup.clear()
        return not self._is_ended


class DutyLease(BaseLease):
    """The lease behind a `LeaderLock`. Each write by its holder first checks that it is held."""

    _SAFE_PART = 2 / 3

    def __init__(self, board: Board, duty: str, lock_path: Path, clock: Clock = uptime) -> None:
        super().__init__(board, DUTY_SECONDS, clock(), clock)
        self._duty = duty
        # With the lock's path, as a machine has a state folder for each spelling of a board's URL.
        self._holder = f"{machine_id(board.paths.home)} {str(lock_path)!a}"

    def try_begin(self) -> bool:
        board = self._board
        if not self._is_free():  # so that those who wait do not queue for the write lock
            return False
        with board.db.transaction():
            if not self._is_free():
                return False
            self._asked_at = self._clock()
            cluster.acquire_lock(board.db, self._duty, self._holder, board.clock() + DUTY_SECONDS)
        board.db.fences.append(self._fence)
        self._start_thread(self._maintain)
        return True

    def end(self) -> None:
        self._stop_thread()
        self._board.db.fences.remove(self._fence)
        with suppress(StorageError):  # then it lapses
            cluster.release_lock(self._board.db, self._duty, self._holder)

    def _is_free(self) -> bool:
        """Whether nobody else holds it. One in our own name was left by a dead process."""
        board = self._board
        return cluster.lock_holder(board.db, self._duty, board.clock()) in (None, self._holder)

    def _fence(self) -> None:
        if not self._extend(self._board):
            raise StorageError(
                "Another machine took over some landing or delivery while this one was out of "
                "touch with the board, so what was done here meanwhile is dropped."
            )

    def _maintain(self, board: Board) -> None:
        if self._is_due:
            asked_at = self._clock()
            with board.db.transaction():
                is_held = not self._is_ended and self._extend(board)
            if is_held:
                self._asked_at = asked_at
        board.db.rest()

    def _extend(self, board: Board) -> bool:
        until = board.clock() + DUTY_SECONDS
        if not (is_held := cluster.extend_lock(board.db, self._duty, self._holder, until)):
            self._asked_at = float("-inf")
            self._stop_thread()
        return is_held


class LeaderLock:
    """A lock that lets one process at a time, on any machine, do a duty.

    A file lock is enough within a machine, so a successor there need not wait. Between machines it
    is a lease on the board.
    """

    def __init__(self, lock: Lock, lease: DutyLease | None = None) -> None:
        self.lock = lock
        self._lease = lease

    @classmethod
    def try_take(cls, board: Board, duty: str, lock_path: Path) -> Self | None:
        """Take the lock, or return None if it is held. Call it outside a transaction."""
        if (lock := Lock.try_acquire(lock_path)) is None:
            return None
        if not board.paths.is_shared:
            return cls(lock)
        lease, is_acquired = DutyLease(board, duty, lock_path), False
        try:
            is_acquired = lease.try_begin()
        finally:
            if not is_acquired:
                lock.release()
        return cls(lock, lease) if is_acquired else None

    @classmethod
    def take(cls, board: Board, duty: str, lock_path: Path) -> Self:
        if not board.paths.is_shared:
            return cls(Lock.acquire(lock_path))
        while (taken := cls.try_take(board, duty, lock_path)) is None:
            time.sleep(_POLL_SECONDS)
        return taken

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    @property
    def is_sure(self) -> bool:
        return self._lease is None or not self._lease.is_lost

    def release(self) -> None:
        with self.lock:
            lease, self._lease = self._lease, None
            if lease:
                lease.end()
