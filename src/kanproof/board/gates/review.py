"""The gates between a hand-in and done, in order: review, a person's approval, landing.

A review or an approval holds a hand-in or passes it on. Neither changes `verified`.
"""

from typing import Any

from kanproof.board import notes, transitions
from kanproof.board.context import Board
from kanproof.board.evidence import proof
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.runs import stopping
from kanproof.model.cards import REVIEW_REQUIRED, Card, Score, Status
from kanproof.model.errors import Forbidden, InvalidInput, Refused
from kanproof.model.events import EventKind
from kanproof.model.evidence import Approval, HandIn, Review
from kanproof.model.lifecycle import PERSON, PLANNERS, check_move
from kanproof.model.limits import QC_REJECTIONS
from kanproof.model.text import one_line
from kanproof.store import evidence, links, runs


def advance(
    board: Board,
    card: Card,
    move: str,
    event: EventKind,
    payload: dict[str, Any],
    *,
    ending: transitions.RunOutcome | None = None,
    **changes: Any,
) -> None:
    """Move the card to the first gate that its hand-in has not yet passed."""
    evidence.check_rules(card)
    to, hold = next_gate(board, card)
    if hold:
        changes |= {"reason": f"{REVIEW_REQUIRED} {hold}", "needs_person": True}
    transitions.move(board, card, move, to, event, payload, ending=ending, **changes)
    if hold:
        board.emit("approval_requested", card, reason=card.reason)


def next_gate(board: Board, card: Card) -> tuple[Status, str | None]:
    """Return the card's next status, and why it needs a person if it does."""
    hand_in, *facts = evidence.of_hand_in(board.db, card)
    assert isinstance(hand_in, HandIn)
    if card.require_qc and not any(isinstance(f, Review) and f.approved for f in facts):
        return "qc_review", None
    if not any(isinstance(fact, Approval) for fact in facts):
        if card.require_approval:
            return "blocked", "this card asks for a person's approval."
        if hand_in.commit and not _has_checks(board, card):
            return "blocked", "it has no check, so nothing can verify it; it would land unverified."
    has_work_to_check = hand_in.commit if card.is_code else card.check_command or card.hidden_check
    return ("landing" if has_work_to_check or hand_in.no_change else "done"), None


class Verdict(CardRequest, kw_only=True):
    approve: bool
    score: Score | None = None
    feedback: str | None = None
    commit: str | None = None  # refuse unless this is the hand-in under review


class Reviewed(CardReply, kw_only=True):
    approved: bool
    qc_score: float | None
    qc_threshold: float
    rework_count: int


@operation("review", PLANNERS | {"reviewer"})
def review(board: Board, request: Verdict) -> Reviewed:
    """Approve or reject work that awaits QC, with a score from 0 to 1 and feedback.

    An approval scored under the card's threshold is a rejection. The worker reads the feedback.
    """
    feedback = check_verdict(board, request)
    with board.write():
        card = _reviewable(board, request.task_id)
        _expected_hand_in(board, card, request.commit)
        approved = passes(card, request)
        if request.approve and not approved and feedback is None:
            feedback = f"It scored {request.score:g}, under the threshold of {card.qc_threshold:g}."
        fact = Review(
            by=board.actor.name, approved=approved, score=request.score, feedback=feedback
        )
        evidence.append(board.db, card.id, fact, board.now())
        board.change(card, qc_score=fact.score, last_qc_feedback=feedback, consecutive_failures=0)
        _apply_review(board, card, fact)
    stopping.wait_until_stopped(board, card)
    return Reviewed(
        task_id=card.id,
        status=card.status,
        approved=approved,
        qc_score=card.qc_score,
        qc_threshold=card.qc_threshold,
        rework_count=card.rework_count,
    )


def check_verdict(board: Board, verdict: Verdict) -> str | None:
    """Refuse a verdict that is not fit to record, and give its feedback."""
    feedback = notes.optional_note("The feedback", verdict.feedback or None)
    if verdict.approve and verdict.score is None and board.actor.role != "person":
        raise InvalidInput("An approval needs a score from 0 to 1.")
    return feedback


def passes(card: Card, verdict: Verdict) -> bool:
    return verdict.approve and (verdict.score is None or verdict.score >= card.qc_threshold)


class Approve(CardRequest, kw_only=True):
    commit: str | None = None  # refuse unless this is the hand-in on hold
    note: str | None = None  # for the card's thread


class Approved(CardReply, kw_only=True):
    commit: str | None


@operation("approve", PERSON)
def approve(board: Board, request: Approve) -> Approved:
    """Accept the held hand-in as it is, with no new run. Its checks must still pass."""
    with board.write():
        card = board.card(request.task_id)
        check_move("approve", card, board.actor)
        if not card.awaits_approval:
            raise Refused(
                f"{card.id} has no hand-in on hold to approve. "
                f"`kanproof unblock {card.id}` starts another run."
            )
        if card.started_at is None and links.has_open_parent(board.db, card.id):
            raise Refused(f"Cannot approve {card.id} before its parents are done.")
        hand_in = _expected_hand_in(board, card, request.commit)
        if note := notes.optional_note("The note", request.note):
            notes.add_comment(board, card, f"APPROVE: {note}")
        fact = Approval(by=board.actor.name, commit=hand_in.commit, reason=card.reason)
        evidence.append(board.db, card.id, fact, board.now())
        advance(board, card, "approve", "approved", {"commit": hand_in.commit})
    return Approved(task_id=card.id, status=card.status, commit=hand_in.commit)


def _has_checks(board: Board, card: Card) -> bool:
    landing = board.landing_for(card)
    # Rules that are in another config are for that config's queue to look at.
    if landing is None or landing.remote:  # a forge's CI is a check too
        return True
    return bool(landing.checks or card.check_command or card.hidden_check)


def _reviewable(board: Board, reference: str | None) -> Card:
    if board.actor.role == "reviewer":
        card = board.own_card(reference, "review")
    else:
        card = board.card(reference)
    own = runs.get(board.db, board.actor.run_id) if board.actor.run_id else None
    if own and own.card_id == card.id and own.purpose == "work":
        raise Forbidden("A run never reviews its own work.")
    check_move("review", card, board.actor)
    return card


def _apply_review(board: Board, card: Card, fact: Review) -> None:
    payload = {"score": fact.score, "threshold": card.qc_threshold, "feedback": fact.feedback}
    by_its_lane = card.current_run_id == board.actor.run_id
    ending = transitions.RunOutcome("reviewed", summary=fact.feedback) if by_its_lane else None
    if fact.approved:
        advance(board, card, "review", "qc_approved", payload, ending=ending)
        return
    if proof.fall_back(board, card, f"QC rejected the second. {fact.feedback or ''}", ending):
        first = [f for f in evidence.of_hand_in(board.db, card) if isinstance(f, Review)]
        for kept in first:
            board.change(card, qc_score=kept.score, last_qc_feedback=kept.feedback)
        return
    rejections = card.rework_count + 1
    board.change(card, rework_count=rejections)
    payload["rework_count"] = rejections
    if rejections % QC_REJECTIONS:
        to = transitions.queue_status(board, card)
        transitions.move(board, card, "review", to, "qc_rejected", payload, ending=ending)
        return
    why = f"QC rejected it {rejections} times. {one_line(fact.feedback or '', 400)}".strip()
    transitions.move(
        board, card, "review", "blocked", "qc_rejected", payload, ending=ending, reason=why
    )
    board.emit("gave_up", card, error=why)


def _expected_hand_in(board: Board, card: Card, commit: str | None) -> HandIn:
    """Return the card's hand-in, and refuse if the caller named another commit."""
    hand_in = evidence.of_hand_in(board.db, card)[0]
    assert isinstance(hand_in, HandIn)
    if commit and not (hand_in.commit or "").startswith(commit.lower()):
        raise Refused(
            f"The hand-in on hold is {hand_in.commit}, not {commit}. "
            f"Look again with `kanproof diff {card.id}`."
        )
    return hand_in
