"""What a look at a card's pull request can come to, and when to look again."""

from collections.abc import Callable

from msgspec import Struct

from kanproof.forges.errors import Outage
from kanproof.landing.attempts import TROUBLE, waiting_on
from kanproof.landing.decisions import Block, Wait
from kanproof.model.clocks import Onward
from kanproof.model.durations import spell_duration
from kanproof.model.evidence import SentBack
from kanproof.model.text import one_line

A_MOMENT = 30  # seconds for a forge to catch up with itself
_FIRST_PAUSE, _GROWTH = 1.0, 1.3
_LONGEST_PAUSE, _LONGEST_FOR_A_PERSON = 30, 300


class Expect(Struct, frozen=True):
    """It should pass by itself. If it has not within its patience, a person is needed."""

    topic: str
    reason: str
    patience: int | None = None  # None: the config's `forge_timeout`


class Rebuild(Struct, frozen=True):
    """It needs a new candidate, on the base as it now is."""


class Over(Struct, frozen=True):
    """It has left the queue."""


Step = Expect | Rebuild | Over | Wait | SentBack | Block

OUTAGE = "outage"
TURN = "turn"


def after(trouble: Exception) -> Expect | Wait:
    """Neither is held against the card."""
    if isinstance(trouble, Outage):
        return Expect(OUTAGE, f"{trouble} It is tried again.")
    if isinstance(trouble, TROUBLE):
        return waiting_on(trouble)
    failure = one_line(repr(trouble), 300)
    return Wait(f"Kanproof failed ({failure}) while following it on the forge. It is tried again.")


class Watch:
    """One card's waiting. Forgetting it costs only an early look, and more patience."""

    def __init__(self, clock: Callable[[], float], timeout: int) -> None:
        self._clock, self._timeout = Onward(clock), timeout
        self._deadlines: dict[str, float] = {}
        self._pause = _FIRST_PAUSE
        self._due = 0.0
        self.last: Step | None = None

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._due

    def note(self, step: Step, crowd: int) -> Step:
        """Gives the step to take. The more cards there are, the less often each is looked at."""
        now = self._clock()
        if _topic(step) != OUTAGE:
            self._deadlines.pop(OUTAGE, None)
        if isinstance(step, Expect) and step.topic != TURN:  # the one ahead has a limit of its own
            patience = min(step.patience or self._timeout, self._timeout)
            if now >= self._deadlines.setdefault(step.topic, now + patience):
                long = f"That has lasted over {spell_duration(patience)}, so look into it there."
                step = Wait(f"{step.reason} {long}")
        longest = max(_LONGEST_PAUSE if isinstance(step, Expect) else _LONGEST_FOR_A_PERSON, crowd)
        is_same = _topic(step) == _topic(self.last)
        self._pause = min(self._pause * _GROWTH, longest) if is_same else _FIRST_PAUSE
        self._due, self.last = now + self._pause, step
        return step

    def has_run_out(self, topic: str) -> bool:
        return topic in self._deadlines and self._clock() >= self._deadlines[topic]

    @property
    def wants_turn(self) -> bool:
        return _topic(self.last) == TURN


def _topic(step: Step | None) -> str:
    return step.topic if isinstance(step, Expect) else type(step).__name__
