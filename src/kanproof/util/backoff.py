"""Waiting and trying again."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

FOREVER = float("inf")
_MOST_DOUBLINGS = 32  # far past any longest pause, and it keeps the number small

N = TypeVar("N", int, float)
T = TypeVar("T")


def backoff(earlier: int, first: N, longest: N) -> N:
    """The pause that follows `earlier` others: `first`, doubled for each, up to `longest`."""
    return min(first * (1 << min(earlier, _MOST_DOUBLINGS)), longest)


def tries(pause: float, *, timeout: float = FOREVER, longest: float = 0) -> Iterator[None]:
    """Yield at once, and then after each pause until the time is up.

    The pause doubles if there is a `longest`.
    """
    deadline, earlier = time.monotonic() + timeout, 0
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(backoff(earlier, pause, longest or pause), left))
        earlier += 1
        yield


def retry(
    work: Callable[[], T],
    on: type[Exception],
    pause: float,
    *,
    timeout: float = FOREVER,
    longest: float = 0,
    may_repeat: Callable[[], bool] = lambda: True,
) -> T:
    """Call `work` again while it raises `on`. On giving up, raise its last error."""
    for _ in tries(pause, timeout=timeout, longest=longest):
        try:
            return work()
        except on as error:
            if not may_repeat():
                raise
            last_error = error
    raise last_error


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
