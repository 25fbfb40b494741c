"""Freeing a node's disk of cards that are over. The board has their logs and any unlanded work."""

from kanproof.board.context import Board
from kanproof.board.runs import workspaces
from kanproof.board.travel import clearing, homes
from kanproof.model.cards import Card
from kanproof.repo.files import remove_path
from kanproof.store import cards, runs
from kanproof.system.locks import Lock


def tidy(board: Board) -> None:
    """Do what `gc` would, on a machine where nobody runs it."""
    if not (_is_node(board) and (lock := Lock.try_acquire(board.places.locks / "tidying"))):
        return
    with lock:
        here = [*board.places.workspaces.glob("t_*"), *board.places.logs("").glob("t_*")]
        for card_id in sorted({path.name.partition(".")[0] for path in here}):
            card = cards.get(board.db, card_id)
            if clearing.is_over(card) and not runs.live_of_card(board.db, card_id):
                _clear(board, card_id, card)


def _is_node(board: Board) -> bool:
    """A person may still want to look at the files on a machine that has a repository."""
    known = homes.all_of(board).values()
    has_none = bool(known) and not any(homes.is_mine(board, home) for home in known)
    return has_none and board.config.engine == "ray"


def _clear(board: Board, card_id: str, card: Card | None) -> None:
    if card:
        workspaces.remove(board, card)
    else:
        for path in (
            *board.places.workspaces.glob(f"{card_id}*"),
            board.places.agent_state(card_id),
        ):
            remove_path(path)
    remove_path(board.places.logs(card_id))
    remove_path(board.places.attachments(card_id))
