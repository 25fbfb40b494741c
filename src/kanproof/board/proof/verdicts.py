"""The one writer of `verified`. It takes no opinion: only the checker's, on stored evidence."""

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model import checker
from kanproof.model.cards import Card
from kanproof.store import evidence, receipts


def as_evidenced(board: Board, card: Card) -> Card:
    """The card for a reader, who must not be told `verified` on the word of an edited row."""
    if not card.verified or checker.verdict(evidence.of_hand_in(board.db, card)).verified:
        return card
    reason = "It is marked verified, but its evidence does not bear that out; run `kanproof audit`."
    return replace(card, verified=False, reason=reason)


def record_verdict(board: Board, card: Card) -> None:
    """Call it inside `board.write()`, once the card is done."""
    verdict = checker.verdict(evidence.of_hand_in(board.db, card))
    newly_verified = verdict.verified and not card.verified
    board.change(card, verified=verdict.verified, reason=verdict.reason)
    if newly_verified:
        receipts.remember(board.db, card)
        board.emit("verified", card, commit=card.landed_commit)
