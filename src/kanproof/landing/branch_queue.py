"""The line of cards for one base. Each is tested on top of those ahead of it, and lands in turn."""

from collections import deque
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path

from kanproof.board.bases import check_parents
from kanproof.board.context import Board
from kanproof.board.proof import landing
from kanproof.checks.execution import CheckExecutor
from kanproof.git import bases
from kanproof.landing import candidates, move_base
from kanproof.landing.attempts import (
    CHEAP_RETRY,
    TROUBLE,
    Accept,
    Attempt,
    LockedWorkDir,
    Outcome,
    RetrySchedule,
    Wait,
    refuse,
    retry_for,
)
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.evaluate import evaluate
from kanproof.model.cards import Card
from kanproof.model.checker import last_judgement
from kanproof.model.evidence import Candidate, HandIn
from kanproof.model.settings import Landing
from kanproof.store import evidence


class BranchQueue:
    """Only the attempt at the front is ever settled, so no card is blamed for one ahead of it."""

    def __init__(
        self, board: Board, rules: Landing, base: str, bench: LockedWorkDir, pauses: RetrySchedule
    ):
        self._board = board
        self._rules = rules
        self._repo = Path(rules.repo)
        self._base = base
        self._bench = bench
        self._pauses = pauses
        self._attempts: deque[Attempt] = deque()
        self._called_off: list[Future[Outcome]] = []
        self._tip: str | None = None
        self.executor: CheckExecutor | None = None  # where checks run, if not on this machine

    @property
    def front(self) -> Attempt | None:
        return self._attempts[0] if self._attempts else None

    def admit(self, cards: list[Card]) -> None:
        """Drop attempts on cards that have left the queue, and start more while there is room."""
        if self._is_deposed():
            cards = []
        queued = {(card.id, card.hand_in_id) for card in cards}
        for place, attempt in enumerate(self._attempts):
            if (attempt.card.id, attempt.card.hand_in_id) not in queued:
                self._call_off(place)
                break
        if cards and not self._attempts:
            self._tip = self._read_tip()
        taken = {attempt.card.id for attempt in self._attempts}
        for card in cards:
            if self._is_full():
                break
            if card.id not in taken and not self._pauses.holds(card, self._tip):
                self._attempts.append(self._begin(card))

    def settle(self) -> None:
        """Act on the outcome at the front."""
        attempt = self._attempts[0]
        if attempt.onto != self._read_tip():  # someone has committed: all of it is out of date
            self._call_off(0)
            return
        self._attempts.popleft()
        if self._act(attempt):
            self._tip = attempt.candidate.commit if attempt.candidate else self._tip
        elif attempt.candidate:  # those behind were built on it
            self._call_off(0)

    def close(self) -> None:
        self._call_off(0)
        wait(self._called_off)
        self._bench.release()

    def _is_deposed(self) -> bool:
        """Whether another machine has adopted the repository since this line was opened."""
        return self._board.repos.elsewhere(self._rules.repo) is not None

    def _is_full(self) -> bool:
        testing = sum(attempt.candidate is not None for attempt in self._attempts)
        return testing >= self._rules.parallel or bool(self.front and self.front.future.done())

    def _ahead(self) -> Attempt | None:
        """The one that the next candidate is built on."""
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
        board, card, rules = self._board, attempt.card, self._rules
        check_parents(board, card)
        facts = evidence.of_hand_in(board.db, card)
        if facts and isinstance(facts[0], HandIn) and facts[0].commit:
            board.sync.fetch_commit(card, facts[0].commit)
        cleared = candidates.cleared_candidate(facts)
        if cleared and candidates.still_stands(cleared, card, rules, onto):
            attempt.candidate, attempt.is_repeat = cleared, True
            if judged := last_judgement(facts):
                attempt.suites = judged.suites
            attempt.decide(Outcome(Accept()))
            return
        built = candidates.build(card, facts, rules, onto)
        if not isinstance(built, Candidate):
            attempt.decide(Outcome(built))
            return
        attempt.candidate = built
        if not (built.checks or built.by_pull):  # a person has approved it
            attempt.decide(Outcome(Accept()))
            return
        attempt.record_start()
        inquiry = CandidateContext(board, card, rules, built, attempt.suites)
        attempt.suites = inquiry.suites
        job = partial(evaluate, inquiry=inquiry, await_base=partial(attempt.wait_for, ahead))
        attempt.start(rules, inquiry.book, self._bench.folder, job, self.executor)

    def _act(self, attempt: Attempt) -> bool:
        """Record the outcome and carry it out. Says whether the card landed."""
        board, outcome = self._board, attempt.outcome()
        with board.write():
            card = landing.still_landing(board, attempt.card)
            if card is None or self._is_deposed():
                return False
            if not attempt.is_repeat:
                landing.record_trial(
                    board, card, attempt.candidate, outcome.results, outcome.judged
                )
            if not isinstance(outcome.decision, Accept):
                if isinstance(outcome.decision, Wait):
                    self._pauses.begin(card, self._tip, retry_for(outcome.decision))
                refuse(board, card, outcome.decision)
                return False
            assert attempt.candidate is not None
            landing.begin_move(board, card, attempt.candidate.commit)
        if move_base.move_base(board, card, attempt.candidate, self._bench):
            return True
        self._pauses.begin(card, self._tip, CHEAP_RETRY)
        return False

    def _call_off(self, start: int) -> None:
        while len(self._attempts) > start:
            attempt = self._attempts.pop()
            attempt.cancel()
            self._called_off.append(attempt.future)

    def _read_tip(self) -> str | None:
        try:
            return bases.tip(self._repo, self._base, self._rules.remote)
        except TROUBLE:
            return None
