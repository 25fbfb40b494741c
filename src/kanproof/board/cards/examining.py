"""Gives a code card an examiner: a parent card that writes its acceptance tests first."""

from kanproof.board import transitions
from kanproof.board.cards import creation
from kanproof.board.context import Board
from kanproof.model.cards import NO_EXAMINER, Card
from kanproof.model.settings import Lane
from kanproof.model.text import one_line
from kanproof.store import cards, links


def add_examiner(board: Board, card: Card, worker: Lane) -> bool:
    """Make a card that is about to start wait for an examiner, if it is due one. Return whether.

    Until now its text could change. Call it inside a transaction.
    """
    landing = board.landing_for(card) if card.is_code else None
    lane = card.examiner or (landing.examiner if landing else None)
    is_due = card.is_code and card.started_at is None and worker.role in ("worker", "reviewer")
    if lane in (None, NO_EXAMINER) or not is_due or cards.examiner_of(board.db, card.id):
        return False
    examiner = Card(
        id=creation.unused_id(board),
        title=_title(card),
        body=card.body or card.title,
        status="ready",
        created_at=board.now(),
        updated_at=board.now(),
        created_by=board.actor.name,
        assignee=lane,
        priority=card.priority,
        tenant=card.tenant,
        project_id=card.project_id,
        workspace_kind=card.workspace_kind,
        repo=card.repo,
        base=card.base,
        base_source=card.base_source,
        config_path=card.config_path,
        budget_usd=card.budget_usd,
        examiner=NO_EXAMINER,
        examines=card.id,
    )
    parents = links.parent_ids(board.db, card.id)
    creation.insert(board, examiner, parents)
    for parent in parents:
        links.add(board.db, parent, examiner.id)
    links.add(board.db, examiner.id, card.id)
    board.emit("linked", card, parent=examiner.id, child=card.id)
    transitions.follow_parents(board, card)
    return True


def pass_on_text(board: Board, card: Card) -> list[str]:
    """Give an edited card's text to its examiner. Return a warning if that comes too late."""
    examiner = cards.examiner_of(board.db, card.id)
    if examiner is None or examiner.id not in links.parent_ids(board.db, card.id):
        return []
    board.change(examiner, title=_title(card), body=card.body or card.title)
    board.emit("edited", examiner, fields=["title", "body"])
    if not (examiner.started_at or examiner.hand_in_id) or card.completed_at:
        return []
    return [
        f"Its examiner worked from the old text. Once that is done, `kanproof reopen {examiner.id} "
        "--reason WHY` has the tests written again."
    ]


def _title(card: Card) -> str:
    return f"Write acceptance tests for: {one_line(card.title, 200)}"
