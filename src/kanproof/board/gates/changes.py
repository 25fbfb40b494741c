"""What a hand-in changes, for whoever must judge it."""

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.travel import work
from kanproof.model.actors import ANYONE
from kanproof.model.cards import Card
from kanproof.model.errors import NotFound
from kanproof.model.evidence import HandIn
from kanproof.model.limits import MIB
from kanproof.repo import hand_ins
from kanproof.store import evidence


class Diff(Reply, kw_only=True):
    task_id: str
    commit: str
    base_commit: str
    diff: str


@operation("diff", ANYONE)
def diff(board: Board, request: CardRequest) -> Diff:
    """The changes in a card's latest hand-in."""
    card = board.own_card(request.task_id, "see the diff of")
    hand_in = latest_hand_in(board, card)
    if not (hand_in and hand_in.commit and hand_in.base_commit):
        raise NotFound(f"{card.id} has handed in no code.")
    repo = work.fetch(board, card, hand_in)
    text = hand_ins.diff(repo, hand_in.base_commit, hand_in.commit, limit=16 * MIB)
    return Diff(task_id=card.id, commit=hand_in.commit, base_commit=hand_in.base_commit, diff=text)


def latest_hand_in(board: Board, card: Card) -> HandIn | None:
    facts = evidence.of_latest_hand_in(board.db, card.id)
    return next((fact for fact in facts if isinstance(fact, HandIn)), None)
