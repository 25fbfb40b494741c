"""A bench is a folder for throw-away checkouts, with a lock that makes one process its owner."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from kanproof.repo.files import remove_path
from kanproof.system.locks import Lock
from kanproof.system.places import Places


class Bench:
    def __init__(self, lock: Lock, folder: Path) -> None:
        self.lock = lock
        self.folder = folder
        self._clear()  # of whatever a crashed owner left

    @classmethod
    def try_take(cls, places: Places, *purpose: str) -> Self | None:
        """None while someone else, on any board, has the bench for this purpose."""
        key = hashlib.sha256(os.fsencode("\0".join(purpose))).hexdigest()[:16]
        return cls._try_take(places, f"bench-{key}")

    @classmethod
    def clear_abandoned(cls, places: Places) -> None:
        for folder in places.checkouts.glob("bench-*"):
            if bench := cls._try_take(places, folder.name):
                bench.release()

    @classmethod
    def _try_take(cls, places: Places, name: str) -> Self | None:
        lock = Lock.try_acquire(Path(places.home, "locks", name))
        return cls(lock, places.checkouts / name) if lock else None

    def release(self) -> None:
        self._clear()
        self.lock.release()

    def _clear(self) -> None:
        with suppress(OSError):  # files that we cannot delete must not stop the queue
            remove_path(self.folder)
