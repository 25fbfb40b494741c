"""The loop that gives each verified card a receipt, on the board first and then in git."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof import receipts as written
from kanproof.board.proof import tampering
from kanproof.board.tenures import Tenure
from kanproof.board.travel import homes
from kanproof.model.clocks import Onward
from kanproof.model.errors import GitError, StorageError
from kanproof.model.text import one_line
from kanproof.receipts import notes
from kanproof.store import receipts
from kanproof.store.receipts import StoredReceipt

RETRY_SECONDS = 30


class Notary:
    """What is left to do is read from the board, so a crash at any point loses nothing."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._clock = Onward(board.clock)
        self._resting: dict[str, float] = {}
        self._git_busy_until = 0.0

    def tick(self) -> None:
        board = self._board
        self._resting = {card: end for card, end in self._resting.items() if end > self._clock()}
        for card_id in receipts.cards_without(board.db):
            if card_id not in self._resting and not homes.elsewhere(
                board, board.card(card_id).repo
            ):
                with self._trying(card_id):
                    self._sign(card_id)
        for receipt in receipts.not_noted(board.db):
            if self._clock() < self._git_busy_until:
                break  # each would wait out the same lock, and hold up the queue
            if receipt.card_id not in self._resting and not homes.elsewhere(board, receipt.repo):
                with self._trying(receipt.card_id, "Its receipt is not in git's notes yet. "):
                    publish(board, receipt)

    def _sign(self, card_id: str) -> None:
        from kanproof.receipts.issuing import issue  # slow to import, and most passes sign nothing

        board = self._board
        with board.read():
            card = board.card(card_id)
            envelope = None if tampering.forgery(board, card) else issue(board, card)
        if envelope:
            written.keep(board, card, envelope)
        else:
            tampering.impound(board, card_id)

    @contextmanager
    def _trying(self, card_id: str, preface: str = "") -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except Exception as trouble:  # one card's receipt holds up no other
            self._resting[card_id] = self._clock() + RETRY_SECONDS
            if isinstance(trouble, GitError) and trouble.details.get("busy"):
                self._git_busy_until = self._resting[card_id]
            written.tell_delay(
                self._board, card_id, preface + one_line(str(trouble) or repr(trouble))
            )


def publish(board: Board, receipt: StoredReceipt) -> None:
    with Tenure.take(board, "notes", Path(board.places.home, "locks", "notes")):
        notes.write(Path(receipt.repo), receipt.landed, receipt.envelope)
    written.mark_noted(board, receipt)
