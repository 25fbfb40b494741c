"""The landing queue: takes cards in `landing` to done, or sends them back."""

import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack
from itertools import chain
from typing import TYPE_CHECKING

from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls, tracking
from kanproof.board.wait_reasons import governed_elsewhere
from kanproof.checks.execution import CheckExecutor
from kanproof.landing import move_base
from kanproof.landing.attempts import (
    MOST_CRASHES,
    LockedWorkDir,
    RetrySchedule,
    block_for_crashes,
    unfinished_starts,
)
from kanproof.landing.branch_queue import BranchQueue
from kanproof.landing.folder_queue import FolderQueue
from kanproof.model.cards import Card
from kanproof.model.settings import Landing
from kanproof.store import cards, evidence

if TYPE_CHECKING:
    from kanproof.landing.pulls.poller import PullRequestPoller

_LOOK_AGAIN = 0.2  # seconds between looks at the board while checks run

Target = tuple[str, str] | None  # a repository and a base; None for cards that land no code


class MergeQueue:
    """All board writes happen on the thread that calls `tick`; other threads only run checks."""

    def __init__(
        self,
        board: Board,
        *,
        stopping: threading.Event | None = None,
        on_settled: Callable[[], None] = lambda: None,
    ) -> None:
        self._executor: CheckExecutor | None = None
        self._on_settled = on_settled
        self._board = board
        self._stopping = stopping or threading.Event()
        self._retries = RetrySchedule(board.clock)
        self._pollers: dict[str, PullRequestPoller] = {}  # by base; one config has one repository
        self._has_tidied = False

    def tick(self, executor: CheckExecutor | None = None) -> list[str]:
        """Land all that can land, including cards that arrive meanwhile. Gives the ids moved."""
        self._executor = executor
        if not self._has_tidied:
            self._has_tidied = True
            LockedWorkDir.clear_abandoned(self._board.paths)
        if not (queued := self._queued()):
            return []
        self._retries.begin_tick(queued)
        seen: dict[str, Card] = {}
        queues: dict[Target, BranchQueue | FolderQueue] = {}
        with ExitStack() as cleanup:
            while not self._stopping.is_set():
                seen |= {card.id: card for card in queued}
                self._admit(queued, queues, cleanup)
                if not (fronts := {queue: queue.front for queue in queues.values() if queue.front}):
                    break
                wait([front.future for front in fronts.values()], _LOOK_AGAIN, FIRST_COMPLETED)
                for queue, front in fronts.items():
                    if front.future.done():
                        queue.settle()
                        self._on_settled()
                queued = self._queued()
        return [card.id for card in seen.values() if not landing.still_landing(self._board, card)]

    def _queued(self) -> list[Card]:
        board = self._board
        if queued := cards.search(board.db, status="landing"):
            tracking.follow(board)
        sealed = filter(evidence.sealer_of_rules, queued)  # the next sweep blocks the others
        return [card for card in sealed if not tracking.hold_back(board, card)]

    def _admit(
        self,
        queued: list[Card],
        queues: dict[Target, BranchQueue | FolderQueue],
        cleanup: ExitStack,
    ) -> None:
        groups: dict[Target, list[Card]] = defaultdict(list)
        for card in queued:
            groups[(card.repo, card.base) if card.repo and card.base else None].append(card)
        for target, group in groups.items():
            if target not in queues and (queue := self._open(target, group)):
                cleanup.callback(queue.close)
                queues[target] = queue
                # Another lander may have had the bench when the board was read.
                groups[target] = self._reconcile(group)
        ours = {target: list(filter(self._is_ours, groups[target])) for target in queues}
        # A card whose checks were running in a crash runs alone, so no other shares the blame.
        starts = unfinished_starts(self._board)
        suspect = next((c for c in chain(*ours.values()) if starts[c.hand_in_id] > 1), None)
        for target, queue in queues.items():
            queue.admit([card for card in ours[target] if suspect is None or card is suspect])
        for card in queued:
            if card.waits_for is None and not self._is_ours(card):
                self._explain_foreign(card)

    def _open(self, target: Target, group: list[Card]) -> BranchQueue | FolderQueue | None:
        board = self._board
        if target is None:
            work_dir = LockedWorkDir.try_hold(board, "folders", board.paths.state)
            return FolderQueue(board, work_dir, self._retries) if work_dir else None
        if not any(card.moving_base_to or self._is_ours(card) for card in group):
            return None
        repo, base = target
        board.repos.claim(repo)
        if board.repos.elsewhere(repo):
            return None
        config = next(filter(None, map(board.landing_for, group)), Landing(repo=repo))
        work_dir = LockedWorkDir.try_hold(board, "landing", repo, base)
        if work_dir is None:
            return None
        if config.remote:
            queue = self._open_on_forge(config, base, work_dir)
        else:
            queue = BranchQueue(board, config, base, work_dir, self._retries)
        queue.executor = self._executor if config.needs else None
        return queue

    def _open_on_forge(self, config: Landing, base: str, work_dir: LockedWorkDir) -> BranchQueue:
        from kanproof.landing.pulls.poller import (
            PullRequestPoller,
            PullRequestQueue,  # HTTP is slow to import
        )

        if base not in self._pollers:
            self._pollers[base] = PullRequestPoller(self._board, config, base, self._stopping)
        return PullRequestQueue(
            self._board, config, base, work_dir, self._retries, self._pollers[base]
        )

    def _reconcile(self, group: list[Card]) -> list[Card]:
        """Deal with what a dead lander left. Gives the cards that are still to land."""
        board, starts = self._board, unfinished_starts(self._board)
        for card in group:
            if starts[card.hand_in_id] >= MOST_CRASHES:
                block_for_crashes(board, card)
        current = filter(None, (landing.still_landing(board, card) for card in group))
        return [c for c in current if not (self._was_moving(c) and move_base.reconcile(board, c))]

    def _was_moving(self, card: Card) -> bool:
        """Whether a pull request was merged is for the forge to say, not the local base."""
        return card.moving_base_to is not None and not pulls.goes_by_pull(self._board, card)

    def _is_ours(self, card: Card) -> bool:
        return not card.is_code or self._board.landing_for(card) is not None

    def _explain_foreign(self, card: Card) -> None:
        reason = governed_elsewhere(card)
        with self._board.write():
            if current := landing.still_landing(self._board, card):
                landing.wait(self._board, current, reason)
