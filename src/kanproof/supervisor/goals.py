"""Goal mode: work is handed in only once the card's checks pass and its reviewer approves.

The same gate applies to an agent that completes and to one that only stops. It runs on the server's
thread, so the agent gets a refusal while it can still act on it.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.agents.registry import adapter_for
from kanproof.board import notes, orchestration
from kanproof.board.cards.blocking import Block, Blocked
from kanproof.board.context import Board
from kanproof.board.gates import diffs, review
from kanproof.board.gates.completion import Complete, Completed, complete_through
from kanproof.board.gates.review import Reviewed, Verdict
from kanproof.board.operations import AnyHandler
from kanproof.board.runs import exits, task_prompt, turns
from kanproof.board.runs.checks import first_failure, known_failures
from kanproof.board.runs.lanes import Capacity
from kanproof.board.tools import offered_to, with_summary
from kanproof.model.cards import Card
from kanproof.model.errors import EmptyHandIn, KanproofError, NotFound, Refused, StaleRun
from kanproof.model.evidence import HandIn, Review
from kanproof.model.lifecycle import Actor
from kanproof.model.limits import GOAL_TURNS, KIB
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.settings import Lane
from kanproof.model.text import clip, count_of
from kanproof.supervisor import system_prompt
from kanproof.supervisor.agent_environment import AgentEnvironment, review_workdir
from kanproof.supervisor.client import RunClient
from kanproof.supervisor.launcher import AgentLauncher, quote_last_line
from kanproof.supervisor.server import RunServer
from kanproof.supervisor.watchdog import grace_for
from kanproof.util.untrusted_folders import remove_path

_UNMET_BYTES = 8 * KIB
_STOPPED = "The turn ended with the card neither completed nor blocked."
_UNCLAIMED = f"{_STOPPED} The checks pass, but they pass without this work too."
_EMPTY = "The turn ended with nothing to hand in."
_CONTINUE = "Finish what is left and complete, or block and say what you need."


class Shortfall(Struct, frozen=True):
    """Why a turn's work was not handed in."""

    fact: str
    advice: str = ""

    def for_agent(self) -> str:
        return f"{self.fact} {self.advice}".strip()

    def for_person(self, last_message: str) -> str:
        """Add the agent's last message, unless a check or a reviewer has given the reason."""
        if not (self.advice and last_message):
            return self.fact
        return f"{self.fact} {quote_last_line(last_message)}"


class GoalNotMet(Refused):
    """A check or the reviewer refused the work."""

    def __init__(self, what: str, advice: str = "") -> None:
        super().__init__(
            f"Not completed, as the goal is not met yet. {what}\n\n"
            "Put that right and complete again, or block and say why it cannot be done."
        )
        self.shortfall = Shortfall(what, advice)


class Goal:
    def __init__(
        self, card: Card, run: Run, launcher: AgentLauncher, cancelled: Callable[[], bool]
    ) -> None:
        self.max_turns = card.goal_max_turns or GOAL_TURNS
        self._run, self._launcher, self._cancelled = run, launcher, cancelled
        self._refused: tuple[str, GoalNotMet] | None = None  # the last rejected commit, and why
        self._failed_on: dict[str, bool] = {}  # whether the checks fail on a base commit
        self._reviews = self._rejections = 0

    def overrides(self) -> dict[str, AnyHandler]:
        return {
            "complete": self.complete,
            "tool_complete": lambda board, request: self.complete(board, with_summary(request)),
        }

    def prompt_section(self, lane: Lane, turn: int, unmet: str | None) -> str:
        """Write the section that ends a turn's prompt."""
        text = "\n" + system_prompt.section("goal", lane, turn=turn, max_turns=self.max_turns)
        if unmet is None:
            return text
        return f"{text}\n## Still unmet\n\n{clip(task_prompt.quoted(unmet), _UNMET_BYTES)}\n"

    def complete(self, board: Board, request: Complete) -> Completed:
        return complete_through(board, request, partial(self._judge, board, is_claim=True))

    def evaluate(self, board: Board, last_message: str, *, is_claim: bool) -> Shortfall | None:
        """Hand in a stopped agent's work if it meets the goal, or else return what is unmet."""
        card = board.card(None)
        if not (is_claim or card.reviewer or _checks(board, card)):
            return Shortfall(_STOPPED, _CONTINUE)

        def gate(card: Card, hand_in: HandIn, summary: str) -> Review | None:
            review = self._judge(board, card, hand_in, summary, is_claim=is_claim)
            if not (is_claim or card.reviewer or self._fails_on_base(board, card, hand_in)):
                raise GoalNotMet(_UNCLAIMED, _CONTINUE)
            return review

        note = "The worker stopped without completing, so the board judged its work as it stood."
        summary = last_message if is_claim and last_message else f"{note}\n\n{last_message}"
        try:
            complete_through(board, Complete(summary=summary), gate)
        except GoalNotMet as unmet:
            return unmet.shortfall
        except EmptyHandIn as error:
            return Shortfall(_EMPTY, str(error))
        except KanproofError as error:
            return Shortfall(str(error), _CONTINUE)
        return None

    def _fails_on_base(self, board: Board, card: Card, hand_in: HandIn) -> bool:
        """Whether the checks fail without the work. If not, passing them proves nothing."""
        if (base := hand_in.base_commit) is None:  # not code, so there is no earlier state to try
            return True
        if base not in self._failed_on:
            checks = _checks(board, card)
            failure = first_failure(board, card, base, checks, self._cancelled)
            self._check_not_cancelled()
            self._failed_on[base] = failure is not None
        return self._failed_on[base]

    def _judge(
        self, board: Board, card: Card, hand_in: HandIn, summary: str, *, is_claim: bool
    ) -> Review | None:
        if self._refused and self._refused[0] == hand_in.commit:
            raise self._refused[1]
        checks = _checks(board, card)
        known = known_failures(board, card) if is_claim else None
        commit = hand_in.commit or hand_in.base_commit
        failure = first_failure(board, card, commit, checks, self._cancelled, known)
        self._check_not_cancelled()
        if failure:  # not remembered: a check may fail for a reason outside the files
            raise GoalNotMet(f"The check {failure}")
        review = self._ask_reviewer(board, card, hand_in, summary) if card.reviewer else None
        if review and not review.approved:
            self._rejections += 1
            score = "" if review.score is None else f", scoring it {review.score:g}"
            feedback = clip(review.feedback or f"It needs {card.qc_threshold:g}.", _UNMET_BYTES)
            unmet = GoalNotMet(f"Lane {review.by} rejected it{score}: {feedback}")
            self._refused = (hand_in.commit, unmet) if hand_in.commit else None
            raise unmet
        return review

    def _ask_reviewer(
        self, board: Board, card: Card, hand_in: HandIn, summary: str
    ) -> Review | None:
        """Run the reviewer. Return None if its lane cannot run: the card then waits in review."""
        name = str(card.reviewer)
        if Capacity(board, here=True).fault(name):
            return None
        if self._reviews >= self.max_turns:
            raise self._abandon(
                board,
                f"Lane {name} rejected the work {count_of(self._rejections, 'time')}, and a run "
                f"has only as many reviews as turns ({self.max_turns}).",
            )
        self._reviews += 1
        goal_review = GoalReview(card, self._run, board.config.lanes[name], hand_in)
        try:
            ended = goal_review.run(board, summary, self._launcher, self._cancelled)
        except (KanproofError, OSError) as error:
            raise self._abandon(board, f"Lane {name} could not judge the goal. {error}") from None
        self._check_not_cancelled()
        if goal_review.review:
            turns.note_verdict(board, goal_review.review)
            return goal_review.review
        if ended.trouble or ended.kind == "rate_limited":
            return None
        why = goal_review.refusal or exits.describe(
            "It", ended, board.config.lanes[name].max_runtime
        )
        raise self._abandon(board, f"Lane {name} gave no verdict on the goal. {why}")

    def _abandon(self, board: Board, why: str) -> StaleRun:
        turns.abandon_goal(board.acting_as(Actor("supervisor", "system")), self._run, why)
        return StaleRun(f"Not completed. {why} The card is blocked for a person. Stop and exit.")

    def _check_not_cancelled(self) -> None:
        if self._cancelled():
            raise StaleRun("This run was stopped while its work was being judged.")


class GoalReview:
    """A review held inside the worker's run, on a socket that only records the verdict."""

    def __init__(self, card: Card, run: Run, lane: Lane, hand_in: HandIn) -> None:
        self.review: Review | None = None
        self.refusal: str | None = None  # why it would not judge
        self._card, self._run, self._hand_in = card, run, hand_in
        self._lane = replace(lane, role="reviewer")
        self._deadline = float("inf")

    def run(
        self, board: Board, summary: str, launcher: AgentLauncher, cancelled: Callable[[], bool]
    ) -> WorkerExit:
        card, run, lane = self._card, self._run, self._lane
        folder = Path(tempfile.mkdtemp(prefix="judge-", dir=run.directory))
        client = RunClient(f"{folder}/post/socket", os.urandom(24).hex())
        try:
            workdir = review_workdir(board, card, self._hand_in, folder / "review", summary)
            environment = AgentEnvironment(
                board, card, run, lane, workdir, client, folder, offered_to("reviewer")
            )
            session = adapter_for(lane).start(environment.assignment())
            command = environment.command(session.launch)
            self._deadline = time.monotonic() + lane.max_runtime
            with (
                board.another(Actor(lane.name, "reviewer", card.id, run.id)) as as_reviewer,
                RunServer(as_reviewer, Path(client.socket), client.token) as server,
            ):
                server.secrets = command.secrets
                server.start({"review": self._review, "block": self._block, "diff": self._diff})
                log = board.paths.logs(card.id) / f"run-{run.id}-judge.log"
                ended = launcher.run_helper(
                    session, command, log, lambda: cancelled() or time.monotonic() > self._deadline
                )
            is_late = ended.kind == "stopped" and time.monotonic() > self._deadline
            return replace(ended, kind="timed_out") if is_late else ended
        finally:
            remove_path(folder)

    def _review(self, board: Board, request: Verdict) -> Reviewed:
        card = board.own_card(request.task_id, "review")
        feedback = review.check_verdict(board, request)
        self._note_answer()
        approved = review.passes(card, request)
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

    def _block(self, board: Board, request: Block) -> Blocked:
        card = board.own_card(request.task_id, "block")
        reason = notes.optional_note("The reason", request.reason)
        self._note_answer()
        self.refusal = reason or "It gave no reason."
        return Blocked(task_id=card.id, status=card.status, run_id=self._run.id, block_kind=None)

    def _note_answer(self) -> None:
        if self.review or self.refusal:
            raise StaleRun("You have already answered, and cannot change it. Exit.")
        self._deadline = min(self._deadline, time.monotonic() + grace_for(self._lane))

    def _diff(self, board: Board, request: diffs.DiffRequest) -> diffs.Diff:
        card, work = board.own_card(request.task_id, "see the diff of"), self._hand_in
        if not work.base_commit:
            raise NotFound(f"{card.id} has no code to show.")
        repo = board.repos.path(str(card.repo))
        commit = work.commit or work.base_commit
        return diffs.between(repo, work.base_commit, commit, card, patch=request.patch)


def _checks(board: Board, card: Card) -> list[str]:
    """List the checks to pass. An orchestrator has none: its subtasks must pass them."""
    return [] if orchestration.is_planning(board) else task_prompt.open_checks(board, card)
