"""An orchestrator's work is the cards that it makes: its pieces."""

from kanproof.board import moves
from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card
from kanproof.model.errors import EmptyHandIn
from kanproof.model.evidence import HandIn
from kanproof.store import cards, links


def is_planning(board: Board) -> bool:
    return board.actor.in_run and board.actor.role == "orchestrator"


def hand_in(board: Board, card: Card) -> HandIn:
    """It never holds code, whatever the card's workspace."""
    if card.is_code and not cards.made_by(board.db, card.id):
        raise EmptyHandIn(
            f"{card.id} asks for code, and an orchestrator hands in none. Create the cards that "
            "will write it, or block this one and say why none is needed."
        )
    return HandIn(run_id=card.current_run_id)


def open_pieces(board: Board, card: Card) -> list[Card]:
    return [piece for piece in cards.made_by(board.db, card.id) if piece.status not in FINISHED]


def last_of(board: Board, pieces: list[Card]) -> list[Card]:
    """Those for which no other piece waits."""
    awaited = {parent for piece in pieces for parent in links.parent_ids(board.db, piece.id)}
    return [piece for piece in pieces if piece.id not in awaited]


def pass_on_dependents(board: Board, card: Card) -> None:
    """What waited for this card wants the work, not the plan, so it now waits for the pieces."""
    pieces = open_pieces(board, card)
    dependents = set(links.child_ids(board.db, card.id)) - {piece.id for piece in pieces}
    for piece in last_of(board, pieces):
        for dependent in sorted(dependents):
            wait_for(board, dependent, piece.id)


def wait_for(board: Board, child_id: str, parent_id: str) -> None:
    """Link them, unless the orchestrator has already put them the other way round."""
    if not links.leads_to(board.db, child_id, parent_id) and links.add(
        board.db, parent_id, child_id
    ):
        child = board.card(child_id)
        board.emit("linked", child, parent=parent_id, child=child_id)
        moves.follow_parents(board, child)
