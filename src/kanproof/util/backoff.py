"""Timing a wait by a clock that someone may set."""

from collections.abc import Callable


class NonDecreasingClock:
    """Follows a clock, but stands still where that is set back, so no wait grows by the jump."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last = self._lost = 0.0

    def __call__(self) -> float:
        now = self._clock()
        self._lost += max(self._last - now, 0)
        self._last = now
        return now + self._lost
