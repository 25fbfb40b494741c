"""Goal mode: nothing is handed in until the card's checks, and then its reviewer, are content.

The same gate judges an agent that completes and one that merely stops. It runs on the server's
thread, so that an agent hears a refusal while it can still act on it.
"""

from collections.abc import Callable
from functools import partial

from kanproof.board import briefing, rehearsal, turns
from kanproof.board.capacity import Capacity
from kanproof.board.completion import Complete, Completed, complete_through
from kanproof.board.context import Board
from kanproof.board.landing import last_preflight
from kanproof.board.operations import AnyHandler
from kanproof.board.tools import with_summary
from kanproof.model.actors import Actor
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, Refused, StaleRun
from kanproof.model.evidence import HandIn, Review
from kanproof.model.limits import GOAL_TURNS, KIB
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.model.text import clip, count_of
from kanproof.worker import guidance
from kanproof.worker.judges import Hearing
from kanproof.worker.turns import Starter

_UNMET_BYTES = 8 * KIB
_STOPPED = "You stopped without completing or blocking the card."
_UNCLAIMED = (
    f"{_STOPPED} The project's checks pass, but they passed before you began. Finish what is "
    "left, and complete."
)


class Unmet(Refused):
    """The work falls short. `what` says how, with no advice around it."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Not completed, as the goal is not met yet. {what}\n\n"
            "Put that right and complete again, or block and say why it cannot be done."
        )
        self.what = what


class Goal:
    def __init__(
        self, card: Card, run: Run, starter: Starter, cancelled: Callable[[], bool]
    ) -> None:
        self.max_turns = card.goal_max_turns or GOAL_TURNS
        self._run, self._starter, self._cancelled = run, starter, cancelled
        self._refused: tuple[str, Unmet] | None = None  # the last commit judged, and why not
        self._left_at: str | None = None  # the commit at which the agent last stopped
        self._hearings = 0

    def stand_ins(self) -> dict[str, AnyHandler]:
        return {
            "complete": self.complete,
            "tool_complete": lambda board, request: self.complete(board, with_summary(request)),
        }

    def section(self, lane: Lane, turn: int, unmet: str | None) -> str:
        """For the end of a turn's prompt."""
        text = "\n" + guidance.section("goal", lane, turn=turn, max_turns=self.max_turns)
        if unmet is None:
            return text
        return f"{text}\n## Still unmet\n\n{clip(briefing.quoted(unmet), _UNMET_BYTES)}\n"

    def complete(self, board: Board, request: Complete) -> Completed:
        checks = rehearsal.binding_checks(board, board.card(None))
        return complete_through(board, request, partial(self._judge, board, checks))

    def take_stock(self, board: Board, last_words: str, *, is_claim: bool) -> str | None:
        """The agent has stopped. Hand its work in if that is earned, or else say what is unmet."""
        card = board.card(None)
        checks = (rehearsal.binding_checks if is_claim else briefing.open_checks)(board, card)
        if not (is_claim or card.reviewer or checks):
            return _STOPPED

        def gate(card: Card, hand_in: HandIn, summary: str) -> Review | None:
            left_at, self._left_at = self._left_at, hand_in.commit
            review = self._judge(board, checks, card, hand_in, summary)
            if not (is_claim or _has_own_judge(board, card) or left_at == hand_in.commit):
                raise Unmet(_UNCLAIMED)
            return review

        note = "The worker stopped without completing, so the board judged its work as it stood."
        summary = last_words if is_claim and last_words else f"{note}\n\n{last_words}"
        try:
            complete_through(board, Complete(summary=summary), gate)
        except KanproofError as error:
            return error.what if isinstance(error, Unmet) else str(error)
        return None

    def _judge(
        self, board: Board, checks: list[str], card: Card, hand_in: HandIn, summary: str
    ) -> Review | None:
        if self._refused and self._refused[0] == hand_in.commit:
            raise self._refused[1]
        if card.is_code and hand_in.commit is None:  # an orchestrator's, with no code to try
            checks = []
        failure = rehearsal.first_failure(board, card, hand_in.commit, checks, self._cancelled)
        self._check_not_cancelled()
        if failure:  # not remembered: a check may fail for a reason outside the files
            raise Unmet(f"The check {failure}")
        review = self._ask_reviewer(board, card, hand_in, summary) if card.reviewer else None
        if review and not review.approved:
            score = "" if review.score is None else f", scoring it {review.score:g}"
            feedback = clip(review.feedback or f"It needs {card.qc_threshold:g}.", _UNMET_BYTES)
            unmet = Unmet(f"Lane {review.by} rejected it{score}: {feedback}")
            self._refused = (hand_in.commit, unmet) if hand_in.commit else None
            raise unmet
        return review

    def _ask_reviewer(
        self, board: Board, card: Card, hand_in: HandIn, summary: str
    ) -> Review | None:
        """None where its lane cannot run just now. The card then waits in review like any other."""
        name = str(card.reviewer)
        if Capacity(board).fault(name):
            return None
        if self._hearings >= self.max_turns:
            times = count_of(self._hearings, "time")
            raise self._abandon(
                board, f"Lane {name} rejected the work {times}, once for each turn."
            )
        self._hearings += 1
        hearing = Hearing(card, self._run, board.config.lanes[name], hand_in)
        try:
            ended = hearing.hold(board, summary, self._starter, self._cancelled)
        except (KanproofError, OSError) as error:
            raise self._abandon(board, f"Lane {name} could not judge the goal. {error}") from None
        self._check_not_cancelled()
        if hearing.review:
            turns.note_verdict(board, hearing.review)
            return hearing.review
        if ended.trouble or ended.kind == "rate_limited":
            return None
        why = hearing.refusal or ended.detail or f"Its process ended: {ended.kind}, {ended.code}."
        raise self._abandon(board, f"Lane {name} gave no verdict on the goal. {why}")

    def _abandon(self, board: Board, why: str) -> StaleRun:
        turns.abandon_goal(board.acting_as(Actor("supervisor", "system")), self._run, why)
        return StaleRun(f"Not completed. {why} The card is blocked for a person. Stop and exit.")

    def _check_not_cancelled(self) -> None:
        if self._cancelled():
            raise StaleRun("This run was stopped while its work was being judged.")


def _has_own_judge(board: Board, card: Card) -> bool:
    """Checks that the base already passes say nothing of whether this card is finished."""
    preflight = last_preflight(board)
    was_red = preflight and (preflight.is_red or any(preflight.known.values()))
    return bool(card.check_command or card.reviewer or was_red)
