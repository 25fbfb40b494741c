"""Recording a landing that git shows and the board has missed, as after a restore."""

from collections.abc import Sequence

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.proof import landing, pulls, tracking
from kanproof.board.verdicts import record_verdict
from kanproof.model.cards import Card
from kanproof.model.evidence import Evidence, HandIn, Landed
from kanproof.store import evidence


def without_proof(board: Board, card: Card, landed: Landed, why: str) -> None:
    with_facts(board, card, landed, [HandIn(run_id=None, commit=landed.commit), landed])
    board.change(
        card, reason=f"Git shows that it landed, but this board has no record of it. {why}"
    )


def with_facts(board: Board, card: Card, landed: Landed, facts: Sequence[Evidence]) -> None:
    """The facts become the card's evidence, and the checker judges them."""
    hand_in_id = evidence.append(board.db, card.id, facts[0], board.now())
    pulls.record(board, card, *facts[1:])
    board.change(card, needs_person=False)  # whatever it waited for was given before it landed
    transitions.move(
        board,
        card,
        "recover",
        "done",
        "landed",
        {"commit": landed.commit, "base": landed.base, "recovered": True},
        hand_in_id=hand_in_id,
        landed_commit=landed.commit,
        base=landed.base,
    )
    record_verdict(board, card)
    landing.pass_on_judgement(board, card)
    tracking.note_landing(board, card, None)  # its work may have left the base since
