"""Clearing what has been delivered, from the board and from nodes. Unlanded work is never lost."""

from contextlib import suppress

from kanproof.board.context import Board
from kanproof.board.travel import freight, homes, labels, work
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import KanproofError
from kanproof.repo import packs
from kanproof.repo.git import Git
from kanproof.store import cards, log_pieces, parcels
from kanproof.store.parcels import Parcel

_ABANDONED_SECONDS = 7 * 86400


def sweep(board: Board, *, logs_before: float) -> int:
    """For `gc`. Gives the number of logs that only the board had."""
    freight.discard(board, parcels.abandoned(board.db, board.now() - _ABANDONED_SECONDS))
    on_their_way = [*parcels.of_kind(board.db, "work"), *parcels.of_kind(board.db, "folder")]
    for card_id in dict.fromkeys(parcel.owner for parcel in on_their_way):
        if is_over(card := cards.get(board.db, card_id)):
            release(board, card_id, card)
    removed = 0
    for card_id, name in log_pieces.last_written_before(board.db, int(logs_before) + 1):
        if (card := cards.get(board.db, card_id)) and card.status in FINISHED:
            with board.db.transaction():
                log_pieces.delete(board.db, card_id, name)
            removed += not (board.places.logs(card_id) / name).exists()
    return removed


def is_over(card: Card | None) -> bool:
    """Whether its workspace may go, by the rule that `gc` follows."""
    return card is None or card.status == "archived" or bool(card.landed_commit)


def release(board: Board, card_id: str, card: Card | None) -> None:
    """Drop the parcels of a card that is over. `card` is None once it has been deleted."""
    freight.discard(board, parcels.of_owner(board.db, "folder", card_id))
    for parcel in parcels.of_owner(board.db, "work", card_id):
        with suppress(KanproofError, OSError):  # then it stays
            if _is_delivered(board, parcel, card):
                freight.discard(board, [parcel])


def _is_delivered(board: Board, parcel: Parcel, card: Card | None) -> bool:
    """Only the repository's own machine can say. An archived card may yet be reopened anywhere."""
    sent = labels.work_in(parcel)
    if not homes.is_mine(board, homes.of(board, sent.repo)):
        return False
    if card and card.landed_commit:
        git = Git(homes.at_hand(board, sent.repo))
        commit = sent.saved.commit
        if packs.present(git, [commit]) and git.contains(card.landed_commit, commit):
            return True
    work.unpack(board, parcel)  # which pins it in the repository
    return card is None or bool(card.landed_commit)
