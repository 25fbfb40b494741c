"""One try at landing one card.

A bench is a folder for throw-away checkouts, with a lock that makes one process its owner.

What the queue can decide about a hand-in, and how it tells a person why.

When to try a card again that has to wait.
"""

import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.leases import LeaderLock
from kanproof.board.proof import landing
from kanproof.board.runs.checks import context_for
from kanproof.checks.execution import CheckContext, CheckExecutor, Interrupted
from kanproof.guard.rules import ProtectionRules
from kanproof.model.cards import Card, WaitReason
from kanproof.model.errors import (
    GitError,
    KanproofError,
    RemoteChecksFailed,
    StorageError,
    Unreachable,
)
from kanproof.model.evidence import Candidate, CheckResult, Held, Judged, SentBack, Suite
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import memos
from kanproof.util.backoff import NonDecreasingClock, backoff
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import remove_path


class Accept(Struct, frozen=True):
    """Nothing stands against it."""


class Wait(Struct, frozen=True):
    """The trouble is not the card's: it stays in the queue, and is tried again."""

    reason: str
    may_pass: bool = False  # of itself and soon, as the machine's troubles do
    waits_for: WaitReason = "repair"
    cut_short: bool = False  # its checks were killed, perhaps by their own doing


class Block(Struct, frozen=True):
    reason: str


Refusal = SentBack | Wait | Held | Block


class Outcome(Struct, frozen=True):
    decision: Accept | Refusal
    results: tuple[CheckResult, ...] = ()
    judged: Judged | None = None


def refuse(board: Board, card: Card, refusal: Refusal) -> None:
    match refusal:
        case SentBack():
            landing.send_back(board, card, refusal)
        case Wait(reason, cut_short=True):
            landing.retry_cut_short(board, card, reason, refusal.waits_for)
        case Wait(reason):
            landing.wait(board, card, reason, refusal.waits_for)
        case Held():
            landing.hold(board, card, refusal)
        case Block(reason):
            landing.block(board, card, reason)


# Faults of the machine or the repository, which are a reason to wait and no reason to crash.
TROUBLE = (KanproofError, OSError)

_LOOK_AGAIN = 0.2


def waiting_on(trouble: Exception) -> Wait:
    """An outage is over by the time it could be recorded, so the whole pass is made again."""
    if isinstance(trouble, Unreachable):
        raise trouble
    waits_for: WaitReason = "repair"
    if isinstance(trouble, GitError):
        waits_for = "git"
    elif isinstance(trouble, RemoteChecksFailed):
        waits_for = "cluster"
    cut_short = isinstance(trouble, ChildProcessError)
    return Wait(one_line(str(trouble)), may_pass=True, waits_for=waits_for, cut_short=cut_short)


MOST_CRASHES = 5  # in a row, so that a few unlucky kills block no sound card
_UNFINISHED = memos.Memo("unfinished checks", list[tuple[int | None, int]])


def unfinished_starts(board: Board) -> Counter[int | None]:
    """By hand-in, how many times in a row its checks were started and not seen to end.

    One may be under way. The others died with their dispatcher.
    """
    return Counter(dict(_UNFINISHED.get(board.db) or ()))


def _put_unfinished(board: Board, starts: Counter[int | None]) -> None:
    _UNFINISHED.put(board.db, list(starts.items()))


def block_for_crashes(board: Board, card: Card) -> None:
    reason = (
        f"The dispatcher died {MOST_CRASHES} times while running its checks, so they may be "
        "killing it or using up its machine's memory. "
        f"See to that; `kanproof unblock {card.id}` gives it another try."
    )
    with board.write():
        _forget_starts(board, card)
        if current := landing.still_landing(board, card):
            landing.block(board, current, reason)


def _forget_starts(board: Board, card: Card) -> None:
    with board.write():
        starts = unfinished_starts(board)
        if starts.pop(card.hand_in_id, None):
            _put_unfinished(board, starts)


class Attempt:
    """Its outcome is known at once, or is worked out in a thread."""

    def __init__(self, board: Board, card: Card, onto: str | None = None) -> None:
        self._board = board
        self.card = card
        self.onto = onto
        self.candidate: Candidate | None = None
        self.suites: tuple[Suite, ...] = ()  # those that judge whatever is built on the candidate
        self.is_repeat = False  # its candidate has been tested and recorded before
        self.future: Future[Outcome] = Future()
        self._called_off = threading.Event()

    def decide(self, outcome: Outcome) -> None:
        self.future.set_result(outcome)

    def record_start(self) -> None:
        board = self._board
        with board.write():
            if card := landing.still_landing(board, self.card):
                landing.start_checks(board, card, self.candidate.commit if self.candidate else None)
                _put_unfinished(board, unfinished_starts(board) + Counter([card.hand_in_id]))

    def start(
        self,
        rules: Landing,
        book: ProtectionRules,
        bench: Path,
        job: Callable[[CheckContext], Outcome],
        executor: CheckExecutor | None = None,
    ) -> None:
        rig = context_for(
            self._board,
            rules,
            self._called_off.is_set,
            scratch=bench,
            logs=self._board.paths.logs(self.card.id),
            rules=book,
            hidden_check=self.card.hidden_check,
            base=self.candidate.onto if self.candidate else None,
            executor=executor,
        )
        thread = ThreadPoolExecutor(1, "checks")
        self.future = thread.submit(job, rig)
        thread.shutdown(wait=False)

    def outcome(self) -> Outcome:
        _forget_starts(self._board, self.card)
        try:
            return self.future.result()
        except Exception as error:
            return self.failed_with(error)

    def failed_with(self, error: Exception) -> Outcome:
        """Whatever goes wrong with one card, the cards behind it go on."""
        if isinstance(error, TROUBLE):
            return Outcome(waiting_on(error))
        what = "ran out of memory" if isinstance(error, MemoryError) else f"failed ({error!r})"
        again = f"`kanproof unblock {self.card.id}` runs it again."
        return Outcome(Block(f"Kanproof {one_line(what, 300)} while judging its work. {again}"))

    def wait_for(self, ahead: "Attempt | None") -> None:
        while ahead and not wait([ahead.future], _LOOK_AGAIN).done:
            if self._called_off.is_set():
                raise Interrupted

    def cancel(self) -> None:
        self._called_off.set()
        with suppress(StorageError):  # then it counts as a crash, until its checks next end
            _forget_starts(self._board, self.card)


class LockedWorkDir:
    def __init__(self, tenure: LeaderLock, folder: Path) -> None:
        self.tenure = tenure
        self.lock = tenure.lock
        self.folder = folder
        self._clear()  # of whatever a crashed owner left

    @classmethod
    def try_take(cls, places: BoardPaths, *purpose: str) -> Self | None:
        """None while someone else here, on any board, has the bench for this purpose."""
        return cls._try_take(places, _name(purpose))

    @classmethod
    def try_hold(cls, board: Board, *purpose: str) -> Self | None:
        """As `try_take`, and None too while another machine that shares the board has it."""
        places, name = board.paths, _name(purpose)
        duty = _name([part for part in purpose if part != places.state])  # each has its own
        tenure = LeaderLock.try_take(board, duty, Path(places.home, "locks", name))
        return cls(tenure, places.checkouts / name) if tenure else None

    @classmethod
    def clear_abandoned(cls, places: BoardPaths) -> None:
        for folder in places.checkouts.glob("bench-*"):
            if bench := cls._try_take(places, folder.name):
                bench.release()

    @classmethod
    def _try_take(cls, places: BoardPaths, name: str) -> Self | None:
        lock = Lock.try_acquire(Path(places.home, "locks", name))
        return cls(LeaderLock(lock), places.checkouts / name) if lock else None

    def release(self) -> None:
        self._clear()
        self.tenure.release()

    def _clear(self) -> None:
        with suppress(OSError):  # files that we cannot delete must not stop the queue
            remove_path(self.folder)


def _name(purpose: Sequence[str]) -> str:
    return "bench-" + hashlib.sha256(os.fsencode("\0".join(purpose))).hexdigest()[:16]


# The first and the longest pause, in seconds.
CHEAP_RETRY = (2, 30)
COSTLY_RETRY = (60, 3600)


def retry_for(wait: Wait) -> tuple[int, int]:
    return (CHEAP_RETRY[0], COSTLY_RETRY[1]) if wait.may_pass else COSTLY_RETRY


class _Pause(Struct):
    facing: tuple[int | None, str | None]  # the hand-in and the base that it could not land with
    seconds: int
    until: float


class RetrySchedule:
    """Keeps waiting cards from being tried in a hot loop. A new base ends a pause early."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = NonDecreasingClock(clock)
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
        facing, last = (card.hand_in_id, tip), self._pauses.get(card.id)
        first, longest = retry
        doubled = backoff(1, last.seconds, longest) if last and last.facing == facing else 0
        seconds = max(doubled, first)
        self._pauses[card.id] = _Pause(facing, seconds, self._clock() + seconds)
