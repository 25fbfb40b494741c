"""A bench is a folder for throw-away checkouts, with a lock that makes one process its owner."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from kanproof.board.context import Board
from kanproof.board.tenures import Tenure
from kanproof.repo.files import remove_path
from kanproof.system.locks import Lock
from kanproof.system.places import Places


class Bench:
    def __init__(self, tenure: Tenure, folder: Path) -> None:
        self.tenure = tenure
        self.lock = tenure.lock
        self.folder = folder
        self._clear()  # of whatever a crashed owner left

    @classmethod
    def try_take(cls, places: Places, *purpose: str) -> Self | None:
        """None while someone else here, on any board, has the bench for this purpose."""
        return cls._try_take(places, _name(purpose))

    @classmethod
    def try_hold(cls, board: Board, *purpose: str) -> Self | None:
        """As `try_take`, and None too while another machine that shares the board has it."""
        places, name = board.places, _name(purpose)
        duty = _name([part for part in purpose if part != places.state])  # each has its own
        tenure = Tenure.try_take(board, duty, Path(places.home, "locks", name))
        return cls(tenure, places.checkouts / name) if tenure else None

    @classmethod
    def clear_abandoned(cls, places: Places) -> None:
        for folder in places.checkouts.glob("bench-*"):
            if bench := cls._try_take(places, folder.name):
                bench.release()

    @classmethod
    def _try_take(cls, places: Places, name: str) -> Self | None:
        lock = Lock.try_acquire(Path(places.home, "locks", name))
        return cls(Tenure(lock), places.checkouts / name) if lock else None

    def release(self) -> None:
        self._clear()
        self.tenure.release()

    def _clear(self) -> None:
        with suppress(OSError):  # files that we cannot delete must not stop the queue
            remove_path(self.folder)


def _name(purpose: Sequence[str]) -> str:
    return "bench-" + hashlib.sha256(os.fsencode("\0".join(purpose))).hexdigest()[:16]
