"""One attempt to land a card: its possible outcomes, its work folder and when it is retried."""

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
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.evidence import landing, proof
from kanproof.board.leases import LeaderLock
from kanproof.board.runs.checks import context_for
from kanproof.checks.execution import CheckContext, CheckExecutor, Interrupted
from kanproof.checks.shared_checkouts import SharedCheckouts
from kanproof.guard.rules import ProtectionRules
from kanproof.model.cards import Card, WaitReason
from kanproof.model.errors import (
    GitError,
    KanproofError,
    RemoteChecksFailed,
    StorageError,
    Unreachable,
)
from kanproof.model.evidence import (
    Candidate,
    Carried,
    CheckResult,
    Held,
    Judged,
    SentBack,
    Suite,
    Trial,
)
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store import memos
from kanproof.util.backoff import NonDecreasingClock, backoff
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import remove_path

# Faults of the machine or the repository, which are a reason to wait and no reason to crash.
RECOVERABLE_ERRORS = (KanproofError, OSError)

_WORK_DIR_PREFIX = "bench-"  # also names its lock, so every release must use the same
_POLL_SECONDS = 0.2

MOST_CRASHES = 5  # in a row, so that a few unlucky kills block no sound card
_UNFINISHED = memos.Memo("unfinished checks", list[tuple[int | None, int]])

# The first and the longest pause, in seconds.
CHEAP_RETRY = (2, 30)
COSTLY_RETRY = (60, 3600)


class Accept(Struct, frozen=True):
    """The candidate may land."""

    ticks: str | None = None  # with no candidate: the tested commit that only ticks a plan's boxes


class Wait(Struct, frozen=True):
    """The card is not at fault, so it stays in the queue and is tried again."""

    reason: str
    is_transient: bool = False  # likely to clear soon without a person
    waits_for: WaitReason = "repair"
    cut_short: bool = False  # its checks were killed, perhaps by their own doing


class Block(Struct, frozen=True):
    """The card cannot land until a person acts."""

    reason: str


# After a trial the card stays in the queue, for a new candidate to be made.
Refusal = SentBack | Wait | Held | Block | Carried | Trial


class Outcome(Struct, frozen=True):
    decision: Accept | Refusal
    results: tuple[CheckResult, ...] = ()
    judged: Judged | None = None


def lost_race(refusal: SentBack) -> SentBack:
    """Put a failure down to other work, so that it spends none of the card's tries."""
    reason = f"{refusal.reason} It passes without the work that landed meanwhile."
    return replace(refusal, reason=reason, lost_race="checks")


def refuse(board: Board, card: Card, refusal: Refusal) -> None:
    """Record on the card why it did not land."""
    if (why := _setback(refusal)) and proof.fall_back(board, card, why):
        return
    match refusal:
        case SentBack(for_tests=True):
            proof.ask_for_tests(board, card, refusal)
        case SentBack():
            landing.send_back(board, card, refusal)
        case Wait(reason, cut_short=True):
            landing.retry_cut_short(board, card, reason, refusal.waits_for)
        case Wait(reason):
            landing.wait(board, card, reason, refusal.waits_for)
        case Held():
            landing.hold(board, card, refusal)
        case Carried():
            landing.carry(board, card, refusal)
        case Trial():
            landing.record_trial(board, card, refusal)
        case Block(reason):
            landing.block(board, card, reason)


def with_proof_gates(board: Board, card: Card, outcome: Outcome) -> Accept | Refusal:
    """Return the decision on a candidate, once its proof has been taken into account."""
    measured = outcome.judged.proof if outcome.judged else None
    return (proof.refusal(board, card, measured) if measured else None) or outcome.decision


def _setback(refusal: Refusal) -> str | None:
    """Say how a hand-in has fared worse than one that only lacked tests, if it has."""
    match refusal:
        case Wait() | Trial() | Held(for_proof=True):
            return None
        case Carried():
            return "The second hand-in left out the change."
        case _:
            return refusal.reason


def waiting_on(error: Exception) -> Wait:
    """Turn an error into a `Wait`. A database outage is re-raised, so the tick is repeated."""
    if isinstance(error, Unreachable):
        raise error
    waits_for: WaitReason = "repair"
    if isinstance(error, GitError):
        waits_for = "git"
    elif isinstance(error, RemoteChecksFailed):
        waits_for = "cluster"
    cut_short = isinstance(error, ChildProcessError)
    return Wait(one_line(str(error)), is_transient=True, waits_for=waits_for, cut_short=cut_short)


def unfinished_starts(board: Board) -> Counter[int | None]:
    """Count, for each hand-in, the consecutive starts of its checks that were not seen to end.

    One may be under way. The others died with their dispatcher.
    """
    return Counter(dict(_UNFINISHED.get(board.db) or ()))


def block_for_crashes(board: Board, card: Card) -> None:
    reason = (
        f"The dispatcher died {MOST_CRASHES} times while running its checks, so they may be "
        "killing it or using up its machine's memory. "
        f"Fix that, then run `kanproof unblock {card.id}`."
    )
    with board.write():
        _forget_starts(board, card)
        if current := landing.still_landing(board, card):
            refuse(board, current, Block(reason))


class Attempt:
    """One attempt to land a card. Its outcome is decided at once, or computed in a thread."""

    def __init__(self, board: Board, card: Card, onto: str | None = None) -> None:
        self._board = board
        self.card = card
        self.onto = onto
        self.candidate: Candidate | None = None
        self.suites: tuple[Suite, ...] = ()  # the old suites for candidates built on this one
        self.is_repeat = False  # its candidate has been tested and recorded before
        self.approved: str | None = None  # its candidate's commit, if a person has approved that
        self.future: Future[Outcome] = Future()
        self._cancelled = threading.Event()
        self._may_check = threading.Event()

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
        config: Landing,
        rules: ProtectionRules,
        work_dir: Path,
        job: Callable[[CheckContext], Outcome],
        executor: CheckExecutor | None = None,
    ) -> None:
        """Run `job` in a new thread. Its result becomes the outcome."""
        shared = SharedCheckouts(
            self.candidate.commit if self.candidate else None, self._await_turn
        )
        # A hidden check's files never leave this machine, so the base also runs here.
        remote = None if self.card.hidden_check else executor
        check_context = context_for(
            self._board,
            config,
            self._cancelled.is_set,
            scratch=work_dir,
            logs=self._board.paths.logs(self.card.id),
            rules=rules,
            hidden_check=self.card.hidden_check,
            persons_check=self.card.persons_check,
            base=self.candidate.onto if self.candidate else None,
            executor=remote or shared,
            approved=self.approved,
        )

        def run_job() -> Outcome:
            with shared:
                return job(check_context)

        thread = ThreadPoolExecutor(1, "checks")
        self.future = thread.submit(run_job)
        thread.shutdown(wait=False)

    def outcome(self) -> Outcome:
        _forget_starts(self._board, self.card)
        try:
            return self.future.result()
        except Exception as error:
            return self.failed_with(error)

    def failed_with(self, error: Exception) -> Outcome:
        """Turn any error into an outcome, so that the cards behind this one go on."""
        if isinstance(error, RECOVERABLE_ERRORS):
            return Outcome(waiting_on(error))
        what = "ran out of memory" if isinstance(error, MemoryError) else f"failed ({error!r})"
        again = f"`kanproof unblock {self.card.id}` runs it again."
        return Outcome(Block(f"Kanproof {one_line(what, 300)} while judging its work. {again}"))

    def wait_for(self, ahead: "Attempt | None") -> None:
        while ahead and not wait([ahead.future], _POLL_SECONDS).done:
            if self._cancelled.is_set():
                raise Interrupted

    def allow_checks(self) -> None:
        """Let its checks start. Until then, only a candidate's set-up runs."""
        self._may_check.set()

    def _await_turn(self) -> None:
        while self.candidate and not self._may_check.wait(_POLL_SECONDS):
            if self._cancelled.is_set():
                raise Interrupted

    def cancel(self) -> None:
        self._cancelled.set()
        with suppress(StorageError):  # then it counts as a crash, until its checks next end
            _forget_starts(self._board, self.card)


class LockedWorkDir:
    """A folder for temporary checkouts, with a lock that makes one process its owner."""

    def __init__(self, leader_lock: LeaderLock, folder: Path) -> None:
        self.leader_lock = leader_lock
        self.lock = leader_lock.lock
        self.folder = folder
        self._clear()  # of whatever a crashed owner left

    @classmethod
    def try_take(cls, paths: BoardPaths, *purpose: str) -> Self | None:
        """Lock the folder for `purpose`. Return None if a process on this machine has it."""
        return cls._try_take(paths, _lock_name(purpose))

    @classmethod
    def try_hold(cls, board: Board, *purpose: str) -> Self | None:
        """Like `try_take`, but also exclude other machines that share the board."""
        paths, name = board.paths, _lock_name(purpose)
        duty = _lock_name([part for part in purpose if part != paths.state])  # differs by machine
        leader_lock = LeaderLock.try_take(board, duty, Path(paths.home, "locks", name))
        return cls(leader_lock, paths.checkouts / name) if leader_lock else None

    @classmethod
    def clear_abandoned(cls, paths: BoardPaths) -> None:
        for folder in paths.checkouts.glob(f"{_WORK_DIR_PREFIX}*"):
            if work_dir := cls._try_take(paths, folder.name):
                work_dir.release()

    @classmethod
    def _try_take(cls, paths: BoardPaths, name: str) -> Self | None:
        lock = Lock.try_acquire(Path(paths.home, "locks", name))
        return cls(LeaderLock(lock), paths.checkouts / name) if lock else None

    def release(self) -> None:
        self._clear()
        self.leader_lock.release()

    def _clear(self) -> None:
        with suppress(OSError):  # files that we cannot delete must not stop the queue
            remove_path(self.folder)


class _Pause(Struct):
    key: tuple[int | None, str | None]  # the hand-in and the base that it could not land with
    seconds: int
    until: float


class RetrySchedule:
    """Keeps waiting cards from being tried in a hot loop. A new base ends a pause early."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = NonDecreasingClock(clock)
        self._pauses: dict[str, _Pause] = {}
        self._now = self._clock()

    def begin_tick(self, cards: list[Card]) -> None:
        """Freeze the time, so that no pause runs out during a tick and every tick ends."""
        self._now = self._clock()
        self._pauses = {c.id: self._pauses[c.id] for c in cards if c.id in self._pauses}

    def is_paused(self, card: Card, tip: str | None) -> bool:
        pause = self._pauses.get(card.id)
        return bool(pause and pause.key == (card.hand_in_id, tip) and self._now < pause.until)

    def pause_after(self, card: Card, tip: str | None, refusal: Refusal) -> None:
        """Pause a card that has to wait. After a transient fault the first pause is short."""
        if isinstance(refusal, Wait):
            first, longest = COSTLY_RETRY
            self.pause(card, tip, (CHEAP_RETRY[0] if refusal.is_transient else first, longest))

    def pause(self, card: Card, tip: str | None, retry: tuple[int, int]) -> None:
        key, last = (card.hand_in_id, tip), self._pauses.get(card.id)
        first, longest = retry
        doubled = backoff(1, last.seconds, longest) if last and last.key == key else 0
        seconds = max(doubled, first)
        self._pauses[card.id] = _Pause(key, seconds, self._clock() + seconds)


def _put_unfinished(board: Board, starts: Counter[int | None]) -> None:
    _UNFINISHED.put(board.db, list(starts.items()))


def _forget_starts(board: Board, card: Card) -> None:
    with board.write():
        starts = unfinished_starts(board)
        if starts.pop(card.hand_in_id, None):
            _put_unfinished(board, starts)


def _lock_name(purpose: Sequence[str]) -> str:
    return _WORK_DIR_PREFIX + hashlib.sha256(os.fsencode("\0".join(purpose))).hexdigest()[:16]
