"""The board's half of an audit: every status and verdict, and each verified card's receipt."""

from collections.abc import Iterator

from kanproof.board.context import Board
from kanproof.board.proof import following, tampering
from kanproof.board.proof.receipts import SIGNED
from kanproof.model.cards import Card
from kanproof.model.evidence import Evidence
from kanproof.receipts import envelopes, issuing
from kanproof.receipts.findings import Finding, finding
from kanproof.receipts.statements import BadReceipt, Predicate
from kanproof.store import cards, events, evidence, receipts, seals
from kanproof.store.receipts import StoredReceipt

# A dispatcher signs within a second or so, and an audit may fall in between.
SIGNING_SECONDS = 60


def deleted(card_id: str, commit: str) -> Finding:
    message = "It was verified, and its row has been deleted. A backup will have it."
    return finding("board_edited", message, card_id, commit)


def _was_recovered_from(said: Predicate, facts: list[Evidence]) -> bool:
    """After a restore, a card's evidence is its receipt's, under new seals."""
    try:
        return facts[: len(said.evidence)] == said.facts()
    except BadReceipt:
        return False


class BoardAudit:
    def __init__(self, board: Board) -> None:
        self._board = board
        self.rules = board.config.landing
        self.findings: list[Finding] = []
        self.signers: set[str] = set()
        self.landed: list[Card] = []  # those with nothing forged
        self.receipts: dict[str, StoredReceipt] = {}  # by card; those that bear out their card
        with board.read():
            self.cards = {card.id: card for card in cards.search(board.db, archived=True)}
            for card in self.cards.values():
                self.findings += self._examine(card)
            for card_id, commit in receipts.of_lost_cards(board.db).items():
                self.findings.append(deleted(card_id, commit))
            self.last_seen_as = following.last_seen_as(board, self.landed)

    def has_lost(self, card_id: str) -> bool:
        """Whether a card that git has a receipt for was this board's, and not another's.

        Its logs show that, whatever else went with its row: only `archive --rm` removes them.
        """
        return card_id not in self.cards and self._board.places.logs(card_id).is_dir()

    def is_fresh(self, card: Card) -> bool:
        return self._board.now() - card.updated_at < SIGNING_SECONDS

    def _examine(self, card: Card) -> Iterator[Finding]:
        board = self._board
        if what := tampering.forgery(board, card):
            yield finding("board_edited", what, card.id, card.landed_commit)
            return
        if alert := tampering.open_alert(board, card):
            yield finding("alert", alert, card.id, card.landed_commit)
        self.signers |= issuing.sealers(board, card)
        if card.landed_commit:
            self.landed.append(card)
        if card.verified:
            yield from self._examine_receipt(card)

    def _examine_receipt(self, card: Card) -> Iterator[Finding]:
        db, about = self._board.db, (card.id, card.landed_commit)
        if (stored := receipts.of_card(db, card)) is None:
            signed = [event.payload for event in events.of_kind(db, card.id, SIGNED)]
            soon = self.is_fresh(card) and {"commit": card.landed_commit} not in signed
            message = "It is verified, but has no receipt; `kanproof dispatch` signs it."
            yield finding("pending" if soon else "no_receipt", message, *about)
            return
        try:
            opened = envelopes.open_envelope(stored.envelope)
        except BadReceipt as fault:
            yield finding("bad_receipt", f"Its receipt on the board {fault}.", *about)
            return
        self.signers.add(opened.key_id)
        said = opened.statement.predicate
        is_its_own = (said.card.id, said.landed, said.base) == (*about, card.base)
        is_sealed = said.seal_digest in map(issuing.seal_digest, seals.chain(db, card))
        if is_its_own and (is_sealed or _was_recovered_from(said, evidence.of_hand_in(db, card))):
            self.receipts[card.id] = stored
        else:
            message = "Its receipt on the board was signed for other evidence than the card has."
            yield finding("bad_receipt", message, *about)
