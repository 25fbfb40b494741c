"""A card at a glance: small enough to send by the hundred."""

from msgspec import Struct

from kanproof.board import needs
from kanproof.board.context import Board
from kanproof.board.pages.offers import Offer, offers_for
from kanproof.board.reasons import Reasons
from kanproof.model.cards import Card, Status
from kanproof.model.text import one_line
from kanproof.store import evidence


class Tile(Struct, kw_only=True):
    id: str
    title: str
    status: Status
    verified: bool
    reverted: bool
    reason: str | None
    need: needs.Kind | None
    assignee: str | None
    priority: int
    cost_usd: float | None
    landed_commit: str | None
    updated_at: int
    offers: list[Offer]


class Tiler:
    """Good for one transaction."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self.reasons = Reasons(board)

    def need(self, card: Card) -> needs.Need | None:
        return needs.need_of(self._board, card, self.reasons)

    def tile(self, card: Card) -> Tile:
        need, reason = self.need(card), self.reasons.of(card)
        return Tile(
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
            offers=offers_for(self._board, card),
        )
