"""File locks, which show that a process lives: the kernel frees one when its last holder dies."""

import fcntl
import os
import time
from pathlib import Path
from typing import Self


class Lock:
    """An exclusive lock. A process that inherits its descriptor holds it too."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @staticmethod
    def try_acquire(path: Path) -> "Lock | None":
        return Lock._take(path, wait=False)

    @staticmethod
    def acquire(path: Path) -> "Lock":
        lock = Lock._take(path, wait=True)
        assert lock
        return lock

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def fileno(self) -> int:
        return self._descriptor

    def release(self) -> None:
        """Closes without unlocking, which would take the lock from a keeper that shares it."""
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    @staticmethod
    def _take(path: Path, *, wait: bool) -> "Lock | None":
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            with Lock(os.open(path, os.O_RDWR | os.O_CREAT, 0o600)) as attempt:
                if _flock(attempt.fileno(), exclusive=True, wait=wait):
                    if _is_still_at(path, attempt.fileno()):
                        return Lock(os.dup(attempt.fileno()))
                elif not _flock(attempt.fileno(), exclusive=False):
                    return None
            time.sleep(0.001)  # only probes were in the way, or the file was removed meanwhile


def is_held(path: Path) -> bool:
    """Probes with a shared lock, which an acquirer can tell from a holder's and waits out."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    with Lock(descriptor):
        return not _flock(descriptor, exclusive=False)


def _flock(descriptor: int, *, exclusive: bool, wait: bool = False) -> bool:
    kind = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    try:
        fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_still_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
