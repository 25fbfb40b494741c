"""A duty that one process does at a time, on whichever machine.

A file lock settles it within a machine, so a successor there need not wait. Between machines it is
a lease on the board, and while one is held every write by its holder first checks that it still is.
"""

import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.model.errors import StorageError
from kanproof.process.locks import Lock
from kanproof.store import cluster
from kanproof.util.paths import machine_id

LEASE_SECONDS = 60.0
_RENEW_AFTER = 1 / 6  # of the lease
_SURE_FOR = 2 / 3  # of it, which leaves the rest for ending a command
_POLL_SECONDS = 0.2


class LeaderLock:
    def __init__(self, lock: Lock, lease: "_Lease | None" = None) -> None:
        self.lock = lock
        self._lease = lease

    @classmethod
    def try_take(cls, board: Board, duty: str, lock_path: Path) -> Self | None:
        """Call it outside a transaction."""
        if (lock := Lock.try_acquire(lock_path)) is None:
            return None
        if not board.places.is_shared:
            return cls(lock)
        lease, is_won = _Lease(board, duty, lock_path), False
        try:
            is_won = lease.try_begin()
        finally:
            if not is_won:
                lock.release()
        return cls(lock, lease) if is_won else None

    @classmethod
    def take(cls, board: Board, duty: str, lock_path: Path) -> Self:
        if not board.places.is_shared:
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
        """False well before another machine could take over. It asks nothing of the board."""
        return self._lease is None or time.monotonic() < self._lease.sure_until

    def release(self) -> None:
        with self.lock:
            lease, self._lease = self._lease, None
            if lease:
                lease.end()


class _Lease:
    def __init__(self, board: Board, duty: str, lock_path: Path) -> None:
        self._board, self._duty = board, duty
        # With the lock's path, as a machine has a state folder for each spelling of a board's URL.
        self._holder = f"{machine_id(board.places.home)} {str(lock_path)!a}"
        self._ended = threading.Event()
        self.sure_until = 0.0

    def try_begin(self) -> bool:
        board = self._board
        if not self._is_free():  # so that those who wait do not queue for the write lock
            return False
        with board.db.transaction():
            if not self._is_free():
                return False
            self.sure_until = time.monotonic() + LEASE_SECONDS * _SURE_FOR
            cluster.acquire_lock(board.db, self._duty, self._holder, board.clock() + LEASE_SECONDS)
        board.db.fences.append(self._fence)
        threading.Thread(target=self._keep, name="tenure", daemon=True).start()
        return True

    def end(self) -> None:
        self._ended.set()
        self._board.db.fences.remove(self._fence)
        with suppress(StorageError):  # then it lapses
            cluster.release_lock(self._board.db, self._duty, self._holder)

    def _is_free(self) -> bool:
        """With the file lock in hand, a lease taken under it is a dead process's."""
        board = self._board
        return cluster.lock_holder(board.db, self._duty, board.clock()) in (None, self._holder)

    def _fence(self) -> None:
        if not self._extend(self._board):
            raise StorageError(
                "Another machine took over some landing or delivery while this one was out of "
                "touch with the board, so what was done here meanwhile is dropped."
            )

    def _keep(self) -> None:
        pause = LEASE_SECONDS * _RENEW_AFTER
        while not self._ended.wait(pause):
            with suppress(StorageError), self._board.another() as board:
                asked_at = time.monotonic()
                with board.db.transaction():
                    is_held = not self._ended.is_set() and self._extend(board)
                if not is_held:
                    return
                self.sure_until = asked_at + LEASE_SECONDS * _SURE_FOR

    def _extend(self, board: Board) -> bool:
        is_held = cluster.extend_lock(
            board.db, self._duty, self._holder, board.clock() + LEASE_SECONDS
        )
        if not is_held:
            self.sure_until = 0
        return is_held
