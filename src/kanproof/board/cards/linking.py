"""Making one card wait for another."""

from kanproof.board import moves
from kanproof.board.cards import follow_ups
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.actors import DOERS, PERSON
from kanproof.model.errors import Cycle, Forbidden, NotFound
from kanproof.store import links


class Link(Request, kw_only=True):
    parent_id: str
    child_id: str


class Linked(Reply, kw_only=True):
    parent_id: str
    child_id: str
    warnings: list[str] = []


@operation("link", DOERS)
def link(board: Board, request: Link) -> Linked:
    """Make the child wait until the parent is done."""
    with board.write():
        parent, child = board.card(request.parent_id), board.card(request.child_id)
        own = child.id == board.actor.card_id or follow_ups.made_by_own_card(board, child)
        if board.actor.role == "worker" and not own:
            raise Forbidden("A worker may hold back only its own card, or one that it created.")
        if parent.id == child.id:
            raise Cycle(f"{child.id} cannot wait for itself: that is a cycle.")
        if links.leads_to(board.db, child.id, parent.id):
            raise Cycle(f"{parent.id} already waits for {child.id}, so this would make a cycle.")
        if links.add(board.db, parent.id, child.id):
            board.emit("linked", child, parent=parent.id, child=child.id)
            moves.follow_parents(board, child)
    linked = Linked(parent_id=parent.id, child_id=child.id)
    if links.is_open(board.db, parent) and (child.status == "running" or child.hand_in_id):
        linked.warnings.append(
            f"{child.id} is already {child.status}, so the link holds back only its next run. "
            "To make it wait now, block it with the kind `dependency`."
        )
    return linked


@operation("unlink", PERSON)
def unlink(board: Board, request: Link) -> Linked:
    """Stop the child waiting for the parent."""
    with board.write():
        parent, child = board.card(request.parent_id), board.card(request.child_id)
        if not links.remove(board.db, parent.id, child.id):
            raise NotFound(f"{parent.id} is not a parent of {child.id}.")
        board.emit("unlinked", child, parent=parent.id, child=child.id)
        moves.follow_parents(board, child)
    return Linked(parent_id=parent.id, child_id=child.id)
