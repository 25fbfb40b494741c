"""A card at a glance: small enough to send by the hundred.

Where a person can send a card in one step, as the lifecycle table allows.
"""

from msgspec import Struct

from kanproof.board import next_actions, transitions
from kanproof.board.context import Board
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import Card, Status
from kanproof.model.errors import Forbidden, Refused
from kanproof.model.lifecycle import check_move
from kanproof.model.text import one_line
from kanproof.store import evidence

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


class AllowedMove(Struct, frozen=True):
    """Calling `operation` with the card's id takes it to the status `to`."""

    operation: str
    to: Status


def allowed_moves(board: Board, card: Card) -> list[AllowedMove]:
    """At most one for each status."""
    in_line = transitions.queue_status(board, card)
    found: dict[Status, AllowedMove] = {}
    for operation, move, target in _STEPS:
        to = target or in_line
        if to != card.status and to not in found and _is_allowed(board, card, move):
            found[to] = AllowedMove(operation, to)
    return list(found.values())


def _is_allowed(board: Board, card: Card, move: str) -> bool:
    try:
        check_move(move, card, board.actor)
    except (Forbidden, Refused):
        return False
    return True


class CardSummary(Struct, kw_only=True):
    id: str
    title: str
    status: Status
    verified: bool
    reverted: bool
    reason: str | None
    need: next_actions.Kind | None
    assignee: str | None
    priority: int
    cost_usd: float | None
    landed_commit: str | None
    updated_at: int
    offers: list[AllowedMove]


class CardSummaries:
    """Good for one transaction."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.reasons = WaitReasons(board)

    def need(self, card: Card) -> next_actions.NextAction | None:
        return next_actions.next_action(self._board, card, self.reasons)

    def tile(self, card: Card) -> CardSummary:
        need, reason = self.need(card), self.reasons.of(card)
        return CardSummary(
            id=card.id,
            title=one_line(card.title, 300),
            status=card.status,
            verified=card.verified,
            reverted=evidence.reverted(self._board.db, card) is not None,
            reason=reason and one_line(reason, 1000),
            need=need.kind if need else None,
            assignee=card.assignee,
            priority=card.priority,
            cost_usd=card.cost_usd,
            landed_commit=card.landed_commit,
            updated_at=card.updated_at,
            offers=allowed_moves(self._board, card),
        )
