"""The merge queue, which takes each card in `landing` to done or sends it back.

Cards with code go to a queue for their base branch. The others are checked in their own folder,
or on the base if they are code cards that need no change.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from kanproof.board.context import Board
from kanproof.board.evidence import landing, pulls, tracking
from kanproof.board.evidence.lost_races import LandingTurns
from kanproof.board.wait_reasons import why_no_landing_rules
from kanproof.checks.execution import CheckContext, CheckExecutor, run_in_folder
from kanproof.checks.results import result_of
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import NO_FILES
from kanproof.landing import move_base, no_change, ticks
from kanproof.landing.attempts import (
    MOST_CRASHES,
    Accept,
    Attempt,
    LockedWorkDir,
    Outcome,
    RetrySchedule,
    block_for_crashes,
    refuse,
    unfinished_starts,
)
from kanproof.landing.branch_queue import BranchQueue
from kanproof.landing.candidates import own_checks
from kanproof.landing.evaluate import refusal_for
from kanproof.model.cards import Card
from kanproof.model.settings import Landing
from kanproof.store import cards, evidence, runs

if TYPE_CHECKING:
    from kanproof.landing.pulls.poller import PullRequestPoller

_POLL_SECONDS = 0.2  # seconds between looks at the board while checks run

# A repository and a base. A card that lands nothing has no base, and may have no repository.
Target = tuple[str | None, str | None]


class _FolderQueue:
    """Checks the cards that land no code, one at a time because they may share a folder."""

    def __init__(self, board: Board, work_dir: LockedWorkDir, retries: RetrySchedule) -> None:
        self._board = board
        self._work_dir = work_dir
        self._retries = retries
        self.front: Attempt | None = None
        self.executor: CheckExecutor | None = None

    def admit(self, cards: list[Card]) -> None:
        if self.front and not landing.still_landing(self._board, self.front.card):
            self._cancel()
        if self.front is None and (card := next(filter(self._is_due, cards), None)):
            self.front = self._begin(card)

    def finish_front(self) -> None:
        assert self.front is not None
        board, attempt, self.front = self._board, self.front, None
        outcome = attempt.outcome()
        with board.write():
            if (card := landing.still_landing(board, attempt.card)) is None:
                return
            landing.record_checks(board, card, None, outcome.results)
            if not isinstance(outcome.decision, Accept):
                self._retries.pause_after(card, None, outcome.decision)
                refuse(board, card, outcome.decision)
                return
            landing.accept(board, card)
        if outcome.decision.ticks:
            ticks.land(card, outcome.decision.ticks)

    def close(self) -> None:
        self._cancel()
        self._work_dir.release()

    def _is_due(self, card: Card) -> bool:
        """Wait for the worker to exit: the files are checked in place, and it could change them."""
        return not (
            self._retries.is_paused(card, None) or runs.live_of_card(self._board.db, card.id)
        )

    def _begin(self, card: Card) -> Attempt:
        board, attempt = self._board, Attempt(self._board, card)
        attempt.record_start()
        # In a folder, only its `env`, `writable` and `timeout` matter.
        config = board.landing_for(card) if card.is_code else board.config.landing
        config = config or Landing(repo="")
        try:
            if card.is_code:
                job = no_change.job_for(board, card, config)
            else:
                job = partial(_check_folder, card=card, folder=board.sync.fetch_folder(card))
        except Exception as error:
            attempt.decide(attempt.failed_with(error))
        else:
            rules = ProtectionRules(NO_FILES, [])
            attempt.start(config, rules, self._work_dir.folder, job, self.executor)
        return attempt

    def _cancel(self) -> None:
        if self.front:
            self.front.cancel()
            wait([self.front.future])
        self.front = None


_Queue = BranchQueue | _FolderQueue


class MergeQueue:
    """All board writes happen on the thread that calls `tick`; other threads only run checks."""

    def __init__(
        self,
        board: Board,
        *,
        stopping: threading.Event | None = None,
        on_outcome: Callable[[], None] = lambda: None,
    ) -> None:
        self._executor: CheckExecutor | None = None
        self._on_outcome = on_outcome
        self._board = board
        self._stopping = stopping or threading.Event()
        self._retries = RetrySchedule(board.clock)
        self._pollers: dict[str, PullRequestPoller] = {}  # by base; one config has one repository
        self._has_cleaned_up = False

    def tick(self, executor: CheckExecutor | None = None) -> list[str]:
        """Land all that can land, including cards that arrive meanwhile. Return the ids moved."""
        self._executor = executor
        if not self._has_cleaned_up:
            self._has_cleaned_up = True
            LockedWorkDir.clear_abandoned(self._board.paths)
        if not (queued := self._queued()):
            return []
        self._retries.begin_tick(queued)
        seen: dict[str, Card] = {}
        queues: dict[Target, _Queue] = {}
        with ExitStack() as cleanup:
            while not self._stopping.is_set():
                seen |= {card.id: card for card in queued}
                self._admit(queued, queues, cleanup)
                if not (fronts := {queue: queue.front for queue in queues.values() if queue.front}):
                    break
                wait([front.future for front in fronts.values()], _POLL_SECONDS, FIRST_COMPLETED)
                for queue, front in fronts.items():
                    if front.future.done():
                        queue.finish_front()
                        ticks.in_files(self._board)
                        self._on_outcome()
                queued = self._queued()
        return [card.id for card in seen.values() if not landing.still_landing(self._board, card)]

    def _queued(self) -> list[Card]:
        board = self._board
        if not (queued := cards.search(board.db, status="landing")):
            return []
        tracking.follow(board)
        sealed = filter(evidence.sealer_of_rules, queued)  # the next sweep blocks the others
        turns = LandingTurns(board)
        return [
            card
            for card in sealed
            if not (tracking.hold_back(board, card) or turns.landing_waits_for(card))
        ]

    def _admit(
        self,
        queued: list[Card],
        queues: dict[Target, _Queue],
        cleanup: ExitStack,
    ) -> None:
        groups: dict[Target, list[Card]] = defaultdict(list)
        for card in queued:
            groups[self._target(card)].append(card)
        for target, group in groups.items():
            if target not in queues and (queue := self._open(target, group)):
                cleanup.callback(queue.close)
                queues[target] = queue
                # Another dispatcher may have held the lock when the board was read.
                groups[target] = self._reconcile(group)
        ours = {target: list(filter(self._is_ours, groups[target])) for target in queues}
        # A card whose checks were running in a crash runs alone, so no other shares the blame.
        starts = unfinished_starts(self._board)
        suspect = next((c for c in chain(*ours.values()) if starts[c.hand_in_id] > 1), None)
        for target, queue in queues.items():
            queue.admit([card for card in ours[target] if suspect is None or card is suspect])
        for card in queued:
            if card.waits_for is None and not self._is_ours(card):
                self._wait_for_other_config(card)

    def _target(self, card: Card) -> Target:
        if not card.is_code:
            return None, None
        return card.repo, None if evidence.no_change(self._board.db, card) else card.base

    def _open(self, target: Target, group: list[Card]) -> _Queue | None:
        """Open the queue for a target, unless another process or machine is in charge of it."""
        board, (repo, base) = self._board, target
        if repo is None:
            work_dir = LockedWorkDir.try_hold(board, "folders", board.paths.state)
            return _FolderQueue(board, work_dir, self._retries) if work_dir else None
        if not any(card.moving_base_to or self._is_ours(card) for card in group):
            return None
        board.repos.claim(repo)
        if board.repos.elsewhere(repo):
            return None
        config = next(filter(None, map(board.landing_for, group)), Landing(repo=repo))
        work_dir = LockedWorkDir.try_hold(board, "landing", repo, base or "")
        if work_dir is None:
            return None
        queue: _Queue
        if base is None:
            queue = _FolderQueue(board, work_dir, self._retries)
        elif config.remote:
            queue = self._open_on_forge(config, base, work_dir)
        else:
            queue = BranchQueue(board, config, base, work_dir, self._retries)
        queue.executor = self._executor if config.needs else None
        return queue

    def _open_on_forge(self, config: Landing, base: str, work_dir: LockedWorkDir) -> BranchQueue:
        from kanproof.landing.pulls import poller  # HTTP is slow to import

        if base not in self._pollers:
            self._pollers[base] = poller.PullRequestPoller(
                self._board, config, base, self._stopping
            )
        return poller.PullRequestQueue(
            self._board, config, base, work_dir, self._retries, self._pollers[base]
        )

    def _reconcile(self, group: list[Card]) -> list[Card]:
        """Recover from a dispatcher that died. Return the cards that are still to land."""
        board, starts = self._board, unfinished_starts(self._board)
        for card in group:
            if starts[card.hand_in_id] >= MOST_CRASHES:
                block_for_crashes(board, card)
        current = filter(None, (landing.still_landing(board, card) for card in group))
        return [c for c in current if not (self._was_moving(c) and move_base.reconcile(board, c))]

    def _was_moving(self, card: Card) -> bool:
        """Whether a local move of the base was begun. Only the forge knows of a merged pull
        request.
        """
        return card.moving_base_to is not None and not pulls.goes_by_pull(self._board, card)

    def _is_ours(self, card: Card) -> bool:
        return not card.is_code or self._board.landing_for(card) is not None

    def _wait_for_other_config(self, card: Card) -> None:
        reason = why_no_landing_rules(card)
        with self._board.write():
            if current := landing.still_landing(self._board, card):
                landing.wait(self._board, current, reason)


def _check_folder(check_context: CheckContext, card: Card, folder: Path) -> Outcome:
    folder.mkdir(parents=True, exist_ok=True)  # a person may have completed it without a run
    check_runs = [run_in_folder(check_context, folder, check) for check in own_checks(card)]
    results = tuple(result_of(each, None) for each in check_runs)
    failures = [result for result in results if result.result != "pass"]
    return Outcome(refusal_for(failures) if failures else Accept(), results)
