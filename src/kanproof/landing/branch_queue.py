"""The queue for one base branch. Each card is tested on top of those ahead, and lands in turn."""

from collections import deque
from concurrent.futures import Future, wait
from functools import cached_property, partial
from pathlib import Path

from kanproof.board.bases import check_parents
from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, flaky_tests, landing
from kanproof.checks.execution import CheckExecutor
from kanproof.git import bases
from kanproof.landing import candidates, move_base, ticks
from kanproof.landing.attempts import (
    CHEAP_RETRY,
    RECOVERABLE_ERRORS,
    Accept,
    Attempt,
    LockedWorkDir,
    Outcome,
    RetrySchedule,
    refuse,
    unfinished_starts,
    with_proof_gates,
)
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.evaluate import evaluate
from kanproof.model.cards import Card
from kanproof.model.checker import last_judgement
from kanproof.model.errors import KanproofError
from kanproof.model.evidence import Candidate, HandIn
from kanproof.model.settings import Landing
from kanproof.sandbox.backends import select_backend
from kanproof.store import evidence


class BranchQueue:
    """Acts only on the attempt at the front, so that no card is blamed for one ahead of it."""

    def __init__(
        self,
        board: Board,
        config: Landing,
        base: str,
        work_dir: LockedWorkDir,
        retries: RetrySchedule,
    ):
        self._board = board
        self._config = config
        self._repo = Path(config.repo)
        self._base = base
        self._work_dir = work_dir
        self._retries = retries
        self._attempts: deque[Attempt] = deque()
        self._cancelled: list[Future[Outcome]] = []
        self._tip: str | None = None
        self._last_green: Attempt | None = None  # its checks have passed; other runs may follow
        self.executor: CheckExecutor | None = None  # where checks run, if not on this machine

    @property
    def front(self) -> Attempt | None:
        return self._attempts[0] if self._attempts else None

    def admit(self, cards: list[Card]) -> None:
        """Drop attempts on cards that have left the queue, and start more while there is room."""
        if self._repo_has_moved():
            cards = []
        queued = {(card.id, card.hand_in_id) for card in cards}
        for index, attempt in enumerate(self._attempts):
            if (attempt.card.id, attempt.card.hand_in_id) not in queued:
                self._cancel_from(index)
                break
        if cards and not self._attempts:
            self._tip = self._read_tip()
        taken = {attempt.card.id for attempt in self._attempts}
        for card in cards:
            if self._is_full():
                break
            if card.id not in taken and not self._retries.is_paused(card, self._tip):
                self._attempts.append(self._begin(card))
        for attempt in self._with_candidates()[: self._room_for_checks()]:
            attempt.allow_checks()

    def finish_front(self) -> None:
        """Land or refuse the card at the front, whose outcome is ready."""
        attempt = self._attempts[0]
        if attempt.onto != self._read_tip():  # someone has committed: all of it is out of date
            self._cancel_from(0)
            return
        self._attempts.popleft()
        if self._apply_outcome(attempt):
            self._tip = attempt.candidate.commit if attempt.candidate else self._tip
        elif attempt.candidate:  # those behind were built on it
            self._cancel_from(0)

    def close(self) -> None:
        self._cancel_from(0)
        wait(self._cancelled)
        self._work_dir.release()

    def _repo_has_moved(self) -> bool:
        """Whether another machine has adopted the repository since this queue was opened."""
        return self._board.repos.elsewhere(self._config.repo) is not None

    def _is_full(self) -> bool:
        if self.front and self.front.future.done():
            return True
        started = len(self._with_candidates())
        return started >= self._room_for_checks() + self._sets_up_ahead()

    def _room_for_checks(self) -> int:
        """A card whose checks have passed makes room, while its other tests are run."""
        overlaps = self._last_green in self._attempts and self._is_isolated
        return self._config.parallel + (overlaps and self._may_work_ahead())

    def _with_candidates(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts if attempt.candidate]

    def _sets_up_ahead(self) -> bool:
        """Whether one more card may run its set-up while it waits for its turn to be checked."""
        return bool(self._config.setup or self._is_isolated) and self._may_work_ahead()

    def _may_work_ahead(self) -> bool:
        """Not after a crash, so that a card that kills the dispatcher is the only one blamed."""
        if self._config.remote or self.executor:
            return False
        return all(starts == 1 for starts in unfinished_starts(self._board).values())

    @cached_property
    def _is_isolated(self) -> bool:
        """Whether two cards' tests can share no port, file or server. A variable may name one."""
        if self._config.network or self._config.writable or self._config.env:
            return False
        try:
            return select_backend(self._board.config.sandbox).has_namespaces
        except KanproofError:  # the checks will say so
            return False

    def _await_base(self, attempt: Attempt, ahead: Attempt | None) -> None:
        """Called in the attempt's thread, once its checks have passed."""
        attempt.wait_for(ahead)
        self._last_green = attempt

    def _ahead(self) -> Attempt | None:
        """Return the attempt that the next candidate is built on."""
        return next((each for each in reversed(self._attempts) if each.candidate), None)

    def _begin(self, card: Card) -> Attempt:
        ahead = self._ahead()
        onto = ahead.candidate.commit if ahead and ahead.candidate else self._tip
        attempt = Attempt(self._board, card, onto)
        attempt.suites = ahead.suites if ahead else landing.earlier_suites(self._board, card)
        try:
            # Where the tip could not be read, asking again raises the reason.
            self._prepare(attempt, ahead, attempt.onto or bases.tip(self._repo, self._base))
        except Exception as error:
            attempt.candidate = None
            attempt.decide(attempt.failed_with(error))
        return attempt

    def _prepare(self, attempt: Attempt, ahead: Attempt | None, onto: str) -> None:
        board, card, config = self._board, attempt.card, self._config
        check_parents(board, card)
        facts = evidence.of_hand_in(board.db, card)
        if facts and isinstance(facts[0], HandIn) and facts[0].commit:
            board.sync.fetch_commit(card, facts[0].commit)
        cleared = candidates.cleared_candidate(facts)
        if cleared and candidates.is_reusable(cleared, card, config, onto):
            attempt.candidate, attempt.is_repeat = cleared, True
            if judged := last_judgement(facts):
                attempt.suites = judged.suites
            attempt.decide(Outcome(Accept()))
            return
        start = carried_tests.on_top_of(board, card, self._repo, onto)
        tick = partial(ticks.in_tree, board, card)
        built = candidates.build(card, facts, config, onto, start, tick)
        if not isinstance(built, Candidate):
            attempt.decide(Outcome(built))
            return
        attempt.candidate = built
        if not (built.checks or built.by_pull):  # a person has approved it
            attempt.decide(Outcome(Accept()))
            return
        if built == candidates.approved_candidate(facts):
            attempt.approved = built.commit
        attempt.record_start()
        context = CandidateContext(board, card, config, built, attempt.suites, start)
        attempt.suites = context.suites
        job = partial(
            evaluate,
            context=context,
            await_base=partial(self._await_base, attempt, ahead),
            known_flaky=flaky_tests.known(board, card),
        )
        attempt.start(config, context.rules, self._work_dir.folder, job, self.executor)

    def _apply_outcome(self, attempt: Attempt) -> bool:
        """Record the outcome and carry it out. Return whether the card landed."""
        board, outcome = self._board, attempt.outcome()
        with board.write():
            card = landing.still_landing(board, attempt.card)
            if card is None or self._repo_has_moved():
                return False
            if not attempt.is_repeat:
                landing.record_checks(
                    board, card, attempt.candidate, outcome.results, outcome.judged
                )
            decision = with_proof_gates(board, card, outcome)
            if not isinstance(decision, Accept):
                self._retries.pause_after(card, self._tip, decision)
                refuse(board, card, decision)
                return False
            assert attempt.candidate is not None
            landing.begin_move(board, card, attempt.candidate.commit)
        if move_base.move_base(board, card, attempt.candidate, self._work_dir):
            return True
        self._retries.pause(card, self._tip, CHEAP_RETRY)
        return False

    def _cancel_from(self, start: int) -> None:
        while len(self._attempts) > start:
            attempt = self._attempts.pop()
            attempt.cancel()
            self._cancelled.append(attempt.future)

    def _read_tip(self) -> str | None:
        try:
            return bases.tip(self._repo, self._base, self._config.remote)
        except RECOVERABLE_ERRORS:
            return None
