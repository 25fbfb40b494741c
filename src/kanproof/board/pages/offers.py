"""Where a person can send a card in one step, as the lifecycle table allows."""

from msgspec import Struct

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.model.cards import Card, Status
from kanproof.model.errors import Forbidden, Refused
from kanproof.model.lifecycle import check_move

# An operation, its move in the table, and its target; None is back in line.
# Accepting work is left out: that takes a look at the work, and not just a drag.
_STEPS: tuple[tuple[str, str, Status | None], ...] = (
    ("unblock", "unblock", None),
    ("promote", "promote", None),
    ("reclaim", "requeue", None),
    ("reopen", "reopen", None),
    ("block", "block", "blocked"),
    ("schedule", "schedule", "scheduled"),
    ("cancel", "cancel", "cancelled"),
    ("archive", "archive", "archived"),
)


class Offer(Struct, frozen=True):
    """Calling `operation` with the card's id takes it to the status `to`."""

    operation: str
    to: Status


def offers_for(board: Board, card: Card) -> list[Offer]:
    """At most one for each status."""
    in_line = moves.queue_status(board, card)
    found: dict[Status, Offer] = {}
    for operation, move, target in _STEPS:
        to = target or in_line
        if to != card.status and to not in found and _is_allowed(board, card, move):
            found[to] = Offer(operation, to)
    return list(found.values())


def _is_allowed(board: Board, card: Card, move: str) -> bool:
    try:
        check_move(move, card, board.actor)
    except (Forbidden, Refused):
        return False
    return True
