"""What the signer of receipts writes."""

from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.store import events, receipts
from kanproof.store.receipts import StoredReceipt

SIGNED = "receipt_signed"
_DELAYED = "receipt_delayed"


def keep(board: Board, signed_for: Card, envelope: str) -> None:
    """Store a receipt, unless the card has been reopened, or has got one, meanwhile."""
    with board.write():
        card = board.card(signed_for.id)
        if card.hand_in_id != signed_for.hand_in_id or receipts.of_card(board.db, card):
            return
        assert card.hand_in_id is not None
        receipt = StoredReceipt(
            id=card.hand_in_id,
            card_id=card.id,
            repo=str(card.repo),
            landed=str(card.landed_commit),
            noted=False,
            envelope=envelope,
        )
        receipts.insert(board.db, receipt)
        board.emit(SIGNED, card, commit=card.landed_commit)


def mark_noted(board: Board, receipt: StoredReceipt) -> None:
    with board.db.transaction():  # not `write`: this is no reason to wake anyone
        receipts.update(board.db, receipt, noted=True)


def tell_delay(board: Board, card_id: str, reason: str) -> None:
    """Once for each reason, however often it is tried."""
    told = events.of_kind(board.db, card_id, _DELAYED)
    if not told or told[-1].payload != {"reason": reason}:
        with board.write():
            board.emit(_DELAYED, board.card(card_id), reason=reason)
