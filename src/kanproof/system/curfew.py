"""The moment past which none of this process's commands may run.

Each keeper is told it and holds it, so it is kept even if this process hangs or is frozen.
"""

import threading
from collections.abc import Callable

Tell = Callable[[bytes], None]

_lock = threading.Lock()
_keepers: set[Tell] = set()
_moment: float | None = None


def current() -> float | None:
    """On the clock of `kernel.uptime`."""
    return _moment


def move_to(moment: float | None) -> None:
    """None lifts it for commands that start later."""
    global _moment
    with _lock:
        _moment = moment
        for tell in _keepers:
            _announce(tell)


def enrol(tell: Tell) -> None:
    with _lock:
        _keepers.add(tell)
        _announce(tell)  # it may have moved while the keeper started


def dismiss(tell: Tell) -> None:
    with _lock:
        _keepers.discard(tell)


def _announce(tell: Tell) -> None:
    if _moment is not None:
        tell(f"until {_moment:f}\n".encode())
