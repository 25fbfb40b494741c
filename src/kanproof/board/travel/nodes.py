"""Freeing a node's disk of cards that are over. The board has their logs and any unlanded work."""

import time

from kanproof.board.context import Board
from kanproof.board.runs import workspaces
from kanproof.board.travel import clearing, homes
from kanproof.model.cards import Card
from kanproof.repo.files import remove_path
from kanproof.store import cards, log_pieces, runs
from kanproof.system.locks import Lock

INTERVAL_SECONDS = 600


def tidy(board: Board) -> None:
    """Do what `gc` would, on a machine where nobody runs it."""
    stamp = board.places.locks / "tidied"
    is_due = not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > INTERVAL_SECONDS
    if is_due and _is_node(board) and (lock := Lock.try_acquire(board.places.locks / "tidying")):
        with lock:
            stamp.touch()
            for card_id in _cards_here(board):
                card = cards.get(board.db, card_id)
                if clearing.is_over(card) and not runs.live_of_card(board.db, card_id):
                    _clear(board, card_id, card)


def _is_node(board: Board) -> bool:
    """A person may still want to look at the files on a machine that has a repository."""
    has_one = any(homes.is_mine(board, home) for home in homes.all_of(board).values())
    return board.config.engine == "ray" and not has_one


def _cards_here(board: Board) -> set[str]:
    folders = (board.places.workspaces, board.places.logs(""))
    return {path.name.partition(".")[0] for folder in folders for path in folder.glob("t_*")}


def _clear(board: Board, card_id: str, card: Card | None) -> None:
    places = board.places
    if card:
        workspaces.remove(board, card)
    if not (card and (places.workspaces / card_id).exists()):  # else it holds what cannot be pinned
        for path in (places.workspaces / card_id, *places.workspaces.glob(f"{card_id}.*")):
            remove_path(path)
    written = {log.name for log in places.logs(card_id).glob("*") if log.stat().st_size}
    if card is None or written <= set(log_pieces.names(board.db, card_id)):
        remove_path(places.logs(card_id))
    remove_path(places.agent_state(card_id))
    remove_path(places.attachments(card_id))
