"""A completion may ask for a review. That adds a gate, and never changes one that is there."""

from kanproof.board.cards.routing import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.errors import Forbidden, InvalidInput


def add_gate(board: Board, card: Card, typed_lane: str | None) -> None:
    """Call it in the completion's transaction, so that a refusal takes the gate back too."""
    reviewer = lane_name(typed_lane) or card.reviewer
    if reviewer and reviewer != card.reviewer:
        _vet(board, card, reviewer)
    board.change(card, require_qc=True, reviewer=reviewer)
    board.emit("review_requested", card, reviewer=reviewer)


def _vet(board: Board, card: Card, name: str) -> None:
    lane = board.config.lanes.get(name)
    if lane is None:
        raise InvalidInput(f"{unknown_lane(board.config, name)} With no reviewer, a person judges.")
    if board.actor.role == "person":
        return
    if card.require_qc:
        judge = f"lane {card.reviewer}" if card.reviewer else "a person"
        raise Forbidden(f"{card.id} is already to be reviewed by {judge}. Leave the reviewer out.")
    if lane.role != "reviewer":
        raise Forbidden(f"Lane {name} is no reviewer. Name one that is, or leave the reviewer out.")
