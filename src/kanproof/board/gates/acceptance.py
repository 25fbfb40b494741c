"""The gates between a hand-in and done, in order: review, a person's approval, landing."""

from typing import Any

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.model.cards import REVIEW_REQUIRED, Card, Status
from kanproof.model.evidence import Approval, HandIn, Review
from kanproof.store import evidence, seals


def advance(
    board: Board,
    card: Card,
    move: str,
    event: str,
    payload: dict[str, Any],
    *,
    ending: moves.Ending | None = None,
    **changes: Any,
) -> None:
    """Move the card to the first gate that its hand-in has not yet passed."""
    seals.check_rules(card)
    to, hold = next_gate(board, card)
    if hold:
        changes |= {"reason": f"{REVIEW_REQUIRED} {hold}", "needs_person": True}
    moves.move(board, card, move, to, event, payload, ending=ending, **changes)
    if hold:
        board.emit("approval_requested", card, reason=card.reason)


def next_gate(board: Board, card: Card) -> tuple[Status, str | None]:
    """The status, and why a person is needed if one is."""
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
    return ("landing" if has_work_to_check else "done"), None


def _has_checks(board: Board, card: Card) -> bool:
    landing = board.landing_for(card)
    # Rules that are in another config are for that config's queue to look at.
    if landing is None or landing.remote:  # a forge's CI is a check too
        return True
    return bool(landing.checks or card.check_command or card.hidden_check)
