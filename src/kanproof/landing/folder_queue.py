"""The check of a card that lands no code. It runs in the card's own workspace."""

from concurrent.futures import wait
from functools import partial
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof import landing
from kanproof.checks.execution import CheckContext, run_in_folder
from kanproof.checks.results import grade
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import NO_FILES
from kanproof.landing.attempts import (
    Accept,
    Attempt,
    LockedWorkDir,
    Outcome,
    RetrySchedule,
    Wait,
    refuse,
    retry_for,
)
from kanproof.landing.candidates import own_checks
from kanproof.landing.evaluate import refusal_for
from kanproof.model.cards import Card
from kanproof.model.settings import Landing
from kanproof.store import runs


class FolderQueue:
    """These cards do not depend on each other, but may share a folder: so one at a time."""

    def __init__(self, board: Board, work_dir: LockedWorkDir, retries: RetrySchedule) -> None:
        self._board = board
        self._work_dir = work_dir
        self._retries = retries
        self.front: Attempt | None = None

    def admit(self, cards: list[Card]) -> None:
        if self.front and not landing.still_landing(self._board, self.front.card):
            self._cancel()
        if self.front is None and (card := next(filter(self._is_due, cards), None)):
            self.front = self._begin(card)

    def settle(self) -> None:
        assert self.front is not None
        board, attempt, self.front = self._board, self.front, None
        outcome = attempt.outcome()
        with board.write():
            if (card := landing.still_landing(board, attempt.card)) is None:
                return
            landing.record_trial(board, card, None, outcome.results)
            if isinstance(outcome.decision, Accept):
                landing.accept(board, card)
                return
            if isinstance(outcome.decision, Wait):
                self._retries.pause(card, None, retry_for(outcome.decision))
            refuse(board, card, outcome.decision)

    def close(self) -> None:
        self._cancel()
        self._work_dir.release()

    def _is_due(self, card: Card) -> bool:
        """Nothing is pinned here, so its worker must be gone before the files are judged."""
        return not (
            self._retries.is_paused(card, None) or runs.live_of_card(self._board.db, card.id)
        )

    def _begin(self, card: Card) -> Attempt:
        board, attempt = self._board, Attempt(self._board, card)
        attempt.record_start()
        config = board.config.landing or Landing(repo="")  # for its `env`, `writable` and `timeout`
        try:
            job = partial(_check_folder, card=card, folder=board.sync.fetch_folder(card))
        except Exception as error:
            attempt.decide(attempt.failed_with(error))
        else:
            attempt.start(config, ProtectionRules(NO_FILES, []), self._work_dir.folder, job)
        return attempt

    def _cancel(self) -> None:
        if self.front:
            self.front.cancel()
            wait([self.front.future])
        self.front = None


def _check_folder(check_context: CheckContext, card: Card, folder: Path) -> Outcome:
    folder.mkdir(parents=True, exist_ok=True)  # a person may have completed it without a run
    check_runs = [run_in_folder(check_context, folder, check) for check in own_checks(card)]
    results = tuple(grade(each, None) for each in check_runs)
    failures = [result for result in results if result.result != "pass"]
    return Outcome(refusal_for(failures) if failures else Accept(), results)
