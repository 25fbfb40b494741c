"""When to try a card again that has to wait."""

from collections.abc import Callable

from msgspec import Struct

from kanproof.landing.decisions import Wait
from kanproof.model.cards import Card
from kanproof.model.clocks import Onward

# The first and the longest pause, in seconds.
CHEAP_RETRY = (2, 30)
COSTLY_RETRY = (60, 3600)


def retry_for(wait: Wait) -> tuple[int, int]:
    return (CHEAP_RETRY[0], COSTLY_RETRY[1]) if wait.may_pass else COSTLY_RETRY


class _Pause(Struct):
    facing: tuple[int | None, str | None]  # the hand-in and the base that it could not land with
    seconds: int
    until: float


class Pauses:
    """Keeps waiting cards from being tried in a hot loop. A new base ends a pause early."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = Onward(clock)
        self._pauses: dict[str, _Pause] = {}
        self._now = self._clock()

    def begin_tick(self, cards: list[Card]) -> None:
        """No pause runs out during a tick, so that every tick ends."""
        self._now = self._clock()
        self._pauses = {c.id: self._pauses[c.id] for c in cards if c.id in self._pauses}

    def holds(self, card: Card, tip: str | None) -> bool:
        pause = self._pauses.get(card.id)
        return bool(pause and pause.facing == (card.hand_in_id, tip) and self._now < pause.until)

    def begin(self, card: Card, tip: str | None, retry: tuple[int, int]) -> None:
        first, longest = retry
        facing, last = (card.hand_in_id, tip), self._pauses.get(card.id)
        doubled = 2 * last.seconds if last and last.facing == facing else first
        seconds = min(max(doubled, first), longest)
        self._pauses[card.id] = _Pause(facing, seconds, self._clock() + seconds)
