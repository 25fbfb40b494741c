"""A reviewer lane's verdict on a goal, given inside the worker's run and before any hand-in."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents.registry import adapter_for
from kanproof.board.cards import notes
from kanproof.board.cards.blocking import Block, Blocked
from kanproof.board.context import Board
from kanproof.board.gates import changes, reviewing
from kanproof.board.gates.reviewing import Reviewed, Verdict
from kanproof.board.operations import AnyHandler
from kanproof.board.tools import offered_to
from kanproof.board.travel import homes
from kanproof.model.actors import Actor
from kanproof.model.cards import Card
from kanproof.model.errors import NotFound, StaleRun
from kanproof.model.evidence import HandIn, Review
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Lane
from kanproof.repo.files import remove_path
from kanproof.worker import stations
from kanproof.worker.client import RunClient
from kanproof.worker.outfit import Outfit
from kanproof.worker.server import RunServer
from kanproof.worker.turns import Starter
from kanproof.worker.vigil import grace_for


class Hearing:
    """The reviewer has a socket of its own, on which a verdict is only noted."""

    def __init__(self, card: Card, run: Run, lane: Lane, hand_in: HandIn) -> None:
        self.review: Review | None = None
        self.refusal: str | None = None  # why it would not judge
        self._card, self._run, self._hand_in = card, run, hand_in
        self._lane = replace(lane, role="reviewer")
        self._leave_by = float("inf")

    def hold(
        self, board: Board, summary: str, starter: Starter, cancelled: Callable[[], bool]
    ) -> WorkerExit:
        card, run, lane = self._card, self._run, self._lane
        folder = Path(tempfile.mkdtemp(prefix="judge-", dir=run.directory))
        client = RunClient(f"{folder}/post/socket", os.urandom(24).hex())
        try:
            station = stations.for_review(board, card, self._hand_in, folder / "review", summary)
            outfit = Outfit.of(
                board, card, run, lane, station, client, folder, offered_to("reviewer")
            )
            session = adapter_for(lane).start(outfit.assignment())
            command = outfit.command(session.launch)
            self._leave_by = time.monotonic() + lane.max_runtime
            with (
                board.another(Actor(lane.name, "reviewer", card.id, run.id)) as as_reviewer,
                RunServer(as_reviewer, Path(client.socket), client.token) as server,
            ):
                server.secrets, server.stand_ins = command.secrets, self._stand_ins()
                log = board.places.logs(card.id) / f"run-{run.id}-judge.log"
                ended = starter.errand(
                    session, command, log, lambda: cancelled() or time.monotonic() > self._leave_by
                )
            is_late = ended.kind == "stopped" and time.monotonic() > self._leave_by
            return replace(ended, kind="timed_out") if is_late else ended
        finally:
            remove_path(folder)

    def _stand_ins(self) -> dict[str, AnyHandler]:
        return {"review": self._take_verdict, "block": self._take_refusal, "diff": self._show_diff}

    def _take_verdict(self, board: Board, request: Verdict) -> Reviewed:
        card = board.own_card(request.task_id, "review")
        feedback = reviewing.vet(board, request)
        self._conclude()
        approved = reviewing.passes(card, request)
        self.review = Review(
            by=board.actor.name, approved=approved, score=request.score, feedback=feedback
        )
        return Reviewed(
            task_id=card.id,
            status=card.status,
            approved=approved,
            qc_score=request.score,
            qc_threshold=card.qc_threshold,
            rework_count=card.rework_count,
        )

    def _take_refusal(self, board: Board, request: Block) -> Blocked:
        card = board.own_card(request.task_id, "block")
        reason = notes.optional_note("The reason", request.reason)
        self._conclude()
        self.refusal = reason or "It gave no reason."
        return Blocked(task_id=card.id, status=card.status, run_id=self._run.id, block_kind=None)

    def _conclude(self) -> None:
        if self.review or self.refusal:
            raise StaleRun("You have already answered, and cannot change it. Exit.")
        self._leave_by = min(self._leave_by, time.monotonic() + grace_for(self._lane))

    def _show_diff(self, board: Board, request: changes.DiffRequest) -> changes.Diff:
        card, work = board.own_card(request.task_id, "see the diff of"), self._hand_in
        if not (work.commit and work.base_commit):
            raise NotFound(f"{card.id} has no code to show.")
        repo = homes.at_hand(board, card.repo)
        return changes.between(repo, work.base_commit, work.commit, card, patch=request.patch)
