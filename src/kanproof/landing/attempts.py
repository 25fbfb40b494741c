"""One try at landing one card, and when to try again if it has to wait."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.proof.hidden_checks import hidden_paths
from kanproof.judge.rulebook import Rulebook
from kanproof.landing.decisions import Outcome, Wait
from kanproof.landing.trials import Elsewhere, Interrupted, Rig
from kanproof.model.cards import Card
from kanproof.model.clocks import Onward
from kanproof.model.errors import KanproofError, Unreachable
from kanproof.model.evidence import Candidate, Suite
from kanproof.model.settings import Landing
from kanproof.model.text import one_line

# Faults of the machine or the repository, which are a reason to wait and no reason to crash.
TROUBLE = (KanproofError, OSError)

# The first and the longest pause, in seconds.
CHEAP_RETRY = (2, 30)
COSTLY_RETRY = (60, 3600)
_LOOK_AGAIN = 0.2


def waiting_on(trouble: Exception) -> Wait:
    """An outage is over by the time it could be recorded, so the whole pass is made again."""
    if isinstance(trouble, Unreachable):
        raise trouble
    return Wait(one_line(str(trouble)), may_pass=True)


def retry_for(wait: Wait) -> tuple[int, int]:
    return (CHEAP_RETRY[0], COSTLY_RETRY[1]) if wait.may_pass else COSTLY_RETRY


class Attempt:
    """Its outcome is known at once, or is worked out in a thread."""

    def __init__(self, card: Card, onto: str | None = None) -> None:
        self.card = card
        self.onto = onto
        self.candidate: Candidate | None = None
        self.suites: tuple[Suite, ...] = ()  # those that judge whatever is built on the candidate
        self.is_repeat = False  # its candidate has been tested and recorded before
        self.future: Future[Outcome] = Future()
        self._called_off = threading.Event()

    def decide(self, outcome: Outcome) -> None:
        self.future.set_result(outcome)

    def start(
        self,
        board: Board,
        rules: Landing,
        book: Rulebook,
        bench: Path,
        job: Callable[[Rig], Outcome],
        elsewhere: Elsewhere | None = None,
    ) -> None:
        rig = Rig(
            landing=rules,
            config=board.config,
            places=board.places,
            bench=bench,
            logs=board.places.logs(self.card.id),
            cancelled=self._called_off.is_set,
            book=book,
            hidden=tuple(hidden_paths(board)),
            hidden_check=self.card.hidden_check,
            base=self.candidate.onto if self.candidate else None,
            elsewhere=elsewhere,
        )
        thread = ThreadPoolExecutor(1, "checks")
        self.future = thread.submit(job, rig)
        thread.shutdown(wait=False)

    def outcome(self) -> Outcome:
        try:
            return self.future.result()
        except TROUBLE as trouble:
            return Outcome(waiting_on(trouble))

    def wait_for(self, ahead: "Attempt | None") -> None:
        while ahead and not wait([ahead.future], _LOOK_AGAIN).done:
            if self._called_off.is_set():
                raise Interrupted

    def call_off(self) -> None:
        self._called_off.set()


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
