"""One round of looking at the forge, and one card's part in it.

What a look at a card's pull request can come to, and when to look again.
"""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls
from kanproof.forges.base import Forge
from kanproof.forges.registry import branches_of
from kanproof.git.command import Git
from kanproof.landing.attempts import TROUBLE, Block, Wait, waiting_on
from kanproof.model.cards import Card
from kanproof.model.checker import last_trial
from kanproof.model.errors import Outage
from kanproof.model.evidence import Evidence, SentBack
from kanproof.model.limits import format_duration
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.store import evidence
from kanproof.util.backoff import NonDecreasingClock

A_MOMENT = 30  # seconds for a forge to catch up with itself
_FIRST_PAUSE, _GROWTH = 1.0, 1.3
_LONGEST_PAUSE, _LONGEST_FOR_A_PERSON = 30, 300


class Pending(Struct, frozen=True):
    """It should pass by itself. If it has not within its patience, a person is needed."""

    topic: str
    reason: str
    patience: int | None = None  # None: the config's `forge_timeout`


class Rebuild(Struct, frozen=True):
    """It needs a new candidate, on the base as it now is."""


class LeftQueue(Struct, frozen=True):
    """It has left the queue."""


Step = Pending | Rebuild | LeftQueue | Wait | SentBack | Block

OUTAGE = "outage"
TURN = "turn"


def after(trouble: Exception) -> Pending | Wait:
    """Neither is held against the card."""
    if isinstance(trouble, Outage):
        return Pending(OUTAGE, f"{trouble} It is tried again.")
    if isinstance(trouble, TROUBLE):
        return waiting_on(trouble)
    failure = one_line(repr(trouble), 300)
    return Wait(f"Kanproof failed ({failure}) while following it on the forge. It is tried again.")


class PollSchedule:
    """One card's waiting. Forgetting it costs only an early look, and more patience."""

    def __init__(self, clock: Callable[[], float], timeout: int) -> None:
        self._clock, self._timeout = NonDecreasingClock(clock), timeout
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
        if isinstance(step, Pending) and step.topic != TURN:  # the one ahead has a limit of its own
            patience = min(step.patience or self._timeout, self._timeout)
            if now >= self._deadlines.setdefault(step.topic, now + patience):
                long = f"That has lasted over {format_duration(patience)}, so look into it there."
                step = Wait(f"{step.reason} {long}")
        longest = max(_LONGEST_PAUSE if isinstance(step, Pending) else _LONGEST_FOR_A_PERSON, crowd)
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
    return step.topic if isinstance(step, Pending) else type(step).__name__


class CardMoved(Exception):
    """The card was moved while we were asking the forge."""


class ForgeSnapshot:
    """What holds for every card on one base. `hold` is the lock that git must keep."""

    def __init__(self, forge: Forge, rules: Landing, base: str, hold: tuple[int, ...] = ()) -> None:
        self.forge, self.rules, self.base = forge, rules, base
        self.git = Git(Path(rules.repo))
        self.branches = branches_of(forge, rules, hold)
        self.repository = forge.repository()
        self.tip = self.branches.fetch(base)

    def fetch(self) -> None:
        self.tip = self.branches.fetch(self.base)


class PullContext:
    """`take_turn` says whether this card may be the next to merge."""

    def __init__(
        self,
        board: Board,
        card: Card,
        on: ForgeSnapshot,
        watch: PollSchedule,
        take_turn: Callable[[], bool],
    ) -> None:
        self.board, self.card, self.round = board, card, on
        self.forge, self.rules = on.forge, on.rules
        self.watch, self.take_turn = watch, take_turn
        self.history = evidence.of_card(board.db, card.id)
        self.facts = evidence.of_hand_in(board.db, card)

    @property
    def since(self) -> list[Evidence]:
        return list(last_trial(self.facts)[1])

    def current(self) -> Card:
        """Call it inside `board.write()`."""
        if (card := landing.still_landing(self.board, self.card)) is None:
            raise CardMoved
        return card

    def record(self, *facts: Evidence) -> None:
        with self.board.write():
            pulls.record(self.board, self.current(), *facts)
        self.remember(*facts)

    def remember(self, *facts: Evidence) -> None:
        self.history += facts
        self.facts += facts
