"""The state of one poll of a pull request, the steps that it can lead to, and its schedule."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.evidence import landing, pulls
from kanproof.forges.base import Forge
from kanproof.forges.registry import branches_of
from kanproof.git.command import Git
from kanproof.landing.attempts import RECOVERABLE_ERRORS, Block, Wait, waiting_on
from kanproof.model.cards import Card
from kanproof.model.checker import latest_candidate
from kanproof.model.errors import Outage
from kanproof.model.evidence import Evidence, SentBack
from kanproof.model.limits import format_duration
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.store import evidence
from kanproof.util.backoff import NonDecreasingClock

FORGE_LAG = 30  # seconds for a forge to catch up with itself
_FIRST_PAUSE, _GROWTH = 1.0, 1.3
_LONGEST_PAUSE, _LONGEST_PAUSE_FOR_PERSON = 30, 300

OUTAGE = "outage"
TURN = "turn"


class Pending(Struct, frozen=True):
    """The card waits for something to end by itself. After `timeout` a person is needed."""

    topic: str
    reason: str
    timeout: int | None = None  # None: the config's `forge_timeout`


class Rebuild(Struct, frozen=True):
    """The card needs a new candidate, built on the base as it is now."""


class LeftQueue(Struct, frozen=True):
    """The card is no longer in the queue."""


Step = Pending | Rebuild | LeftQueue | Wait | SentBack | Block


def step_for_error(error: Exception) -> Pending | Wait:
    """Turn an error into a step that does not count against the card."""
    if isinstance(error, Outage):
        return Pending(OUTAGE, f"{error} It is tried again.")
    if isinstance(error, RECOVERABLE_ERRORS):
        return waiting_on(error)
    failure = one_line(repr(error), 300)
    return Wait(f"Kanproof failed ({failure}) while following it on the forge. It is tried again.")


class PollSchedule:
    """When to poll one card next. It is kept in memory; losing it only restarts the timeouts."""

    def __init__(self, clock: Callable[[], float], timeout: int) -> None:
        self._clock, self._timeout = NonDecreasingClock(clock), timeout
        self._deadlines: dict[str, float] = {}
        self._pause = _FIRST_PAUSE
        self._due = 0.0
        self.last: Step | None = None

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._due

    def record(self, step: Step, card_count: int) -> Step:
        """Schedule the next poll and return the step, or a `Wait` if it has been pending too long.

        The more cards there are, the less often each is polled.
        """
        now = self._clock()
        if _topic(step) != OUTAGE:
            self._deadlines.pop(OUTAGE, None)
        if isinstance(step, Pending) and step.topic != TURN:  # the one ahead has a limit of its own
            timeout = min(step.timeout or self._timeout, self._timeout)
            if now >= self._deadlines.setdefault(step.topic, now + timeout):
                overdue = f"That has lasted over {format_duration(timeout)}, so look into it there."
                step = Wait(f"{step.reason} {overdue}")
        longest = max(
            _LONGEST_PAUSE if isinstance(step, Pending) else _LONGEST_PAUSE_FOR_PERSON, card_count
        )
        is_same = _topic(step) == _topic(self.last)
        self._pause = min(self._pause * _GROWTH, longest) if is_same else _FIRST_PAUSE
        self._due, self.last = now + self._pause, step
        return step

    def has_run_out(self, topic: str) -> bool:
        return topic in self._deadlines and self._clock() >= self._deadlines[topic]

    @property
    def wants_turn(self) -> bool:
        return _topic(self.last) == TURN


class CardMoved(Exception):
    """The card was moved while we were asking the forge."""


class ForgeSnapshot:
    """The forge and the fetched base, shared by the cards of one poll. Git inherits `hold`."""

    def __init__(
        self, forge: Forge, config: Landing, base: str, hold: tuple[int, ...] = ()
    ) -> None:
        self.forge, self.config, self.base = forge, config, base
        self.git = Git(Path(config.repo))
        self.branches = branches_of(forge, config, hold)
        self.repository = forge.repository()
        self.tip = self.branches.fetch(base)

    def fetch(self) -> None:
        self.tip = self.branches.fetch(self.base)

    @cached_property
    def usual_checks(self) -> set[str]:
        deploy = self.config.environment
        return self.forge.usual_checks(self.base, self.tip) - {deploy.name if deploy else ""}


class PullContext:
    """What one card's poll works with. `take_turn` says whether it may be the next to merge."""

    def __init__(
        self,
        board: Board,
        card: Card,
        snapshot: ForgeSnapshot,
        schedule: PollSchedule,
        take_turn: Callable[[], bool],
    ) -> None:
        self.board, self.card, self.snapshot = board, card, snapshot
        self.forge, self.config = snapshot.forge, snapshot.config
        self.schedule, self.take_turn = schedule, take_turn
        self.history = evidence.of_card(board.db, card.id)
        self.facts = evidence.of_hand_in(board.db, card)

    @property
    def since(self) -> list[Evidence]:
        """The evidence recorded since the card's latest candidate."""
        return list(latest_candidate(self.facts)[1])

    def current(self) -> Card:
        """Reload the card, or raise if it has left the queue. Call it inside `board.write()`."""
        if (card := landing.still_landing(self.board, self.card)) is None:
            raise CardMoved
        return card

    def unless_overdue(self, step: Pending) -> Pending | None:
        """Return the step until its time is up. A one-off `dispatch` has only the card to go by."""
        timeout = step.timeout or self.config.forge_timeout
        waited = self.board.now() - self.card.updated_at if self.card.reason == step.reason else 0
        return None if waited >= timeout or self.schedule.has_run_out(step.topic) else step

    def record(self, *facts: Evidence) -> None:
        with self.board.write():
            pulls.record(self.board, self.current(), *facts)
        self.remember(*facts)

    def remember(self, *facts: Evidence) -> None:
        self.history += facts
        self.facts += facts


def _topic(step: Step | None) -> str:
    return step.topic if isinstance(step, Pending) else type(step).__name__
