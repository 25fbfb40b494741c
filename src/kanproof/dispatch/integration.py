"""The slow duties, which run commands: the preflight, landing, deploys and receipts."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from kanproof.board.context import Board
from kanproof.board.proof import tampering
from kanproof.board.proof.preflights import preflight_obstacle
from kanproof.board.runs import workspaces
from kanproof.board.travel import homes
from kanproof.dispatch import selection
from kanproof.landing import preflight
from kanproof.landing.attempts import TROUBLE
from kanproof.landing.deploys import deploy_awaited
from kanproof.landing.queue import Lander
from kanproof.landing.trials import Elsewhere
from kanproof.model.errors import PreflightFailed
from kanproof.receipts.notary import Notary


class Integrator:
    def __init__(self, board: Board, stopping: threading.Event | None = None) -> None:
        self._board = board
        self._stopping = stopping or threading.Event()
        self._notary = Notary(board)
        self._lander = Lander(board, stopping=self._stopping, on_settled=self._follow_up)
        self._tidied: set[tuple[str, str | None]] = set()  # each card, and the commit it landed
        self._rollouts = _watch_for_rollouts(board)
        self.failure: PreflightFailed | None = None

    def tick(self) -> list[str]:
        """Gives the cards that the queue moved. A failed preflight is left in `failure`."""
        board = self._board
        self.failure = None
        tampering.sweep(board, selection.suspects(board))
        if preflight_obstacle(board) and selection.wants_preflight(board):
            try:
                preflight.ensure(board, cancelled=self._stopping.is_set)
            except PreflightFailed as failure:
                self.failure = failure
        with _place_for_checks(board) as elsewhere:
            moved = self._lander.tick(elsewhere)
        rules = board.config.landing
        if not (rules and homes.elsewhere(board, rules.repo)):
            deploy_awaited(board, self._stopping)
            self._rollouts()
        self._follow_up()
        return moved

    def _follow_up(self) -> None:
        """Sign what has landed, and free its disk space. What cannot be removed is left to `gc`."""
        self._notary.tick()
        for card_id in workspaces.clones_here(self._board):
            card = workspaces.landed_and_idle(self._board, card_id)
            if card and (card.id, card.landed_commit) not in self._tidied:
                self._tidied.add((card.id, card.landed_commit))
                with suppress(*TROUBLE):
                    workspaces.remove_landed(self._board, card.id)


def _place_for_checks(board: Board) -> AbstractContextManager[Elsewhere | None]:
    rules = board.config.landing
    if board.config.engine != "ray" or not (rules and rules.needs):
        return nullcontext()
    from kanproof.dispatch.ray_trials import on_cluster

    return on_cluster(board)


def _watch_for_rollouts(board: Board) -> Callable[[], None]:
    rules = board.config.landing
    if rules is None or rules.environment is None:
        return lambda: None
    from kanproof.landing.pulls.rollouts import Rollouts  # HTTP is slow to import

    return Rollouts(board, rules).tick
