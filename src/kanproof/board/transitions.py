"""The one writer of status. A move changes the card, its run and the event log together.

Call these inside `board.write()`, with a card read in that same transaction.
"""

from typing import Any

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import REVIEW_REQUIRED, Card, Status
from kanproof.model.errors import Refused
from kanproof.model.events import EventKind
from kanproof.model.lifecycle import MOVES, check_move
from kanproof.model.runs import Outcome, Run
from kanproof.store import cards, evidence, links, plans, runs

# What explains one status does not follow the card into the next.
_CLEARED_ON_MOVE: dict[str, Any] = {
    "current_run_id": None,
    "reason": None,
    "waits_for": None,
    "block_kind": None,
    "needs_person": False,
    "scheduled_at": None,
    "moving_base_to": None,
}
_ON_ITS_WAY: tuple[Status, ...] = ("running", "qc_review", "landing")
_BEFORE_HAND_IN: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready")


class RunOutcome(Struct, frozen=True):
    """How a move ends the card's open run."""

    outcome: Outcome
    summary: str | None = None
    metadata: dict[str, Any] | None = None
    error: str | None = None


def move(
    board: Board,
    card: Card,
    name: str,
    to: Status,
    event: EventKind,
    payload: dict[str, Any] | None = None,
    *,
    ending: RunOutcome | None = None,
    run: Run | None = None,
    **changes: Any,
) -> None:
    """Make the move that the lifecycle table calls `name`.

    An open run ends with it. `run` names the run for the event where the move ends none.
    """
    check_move(name, card, board.actor)
    assert to in MOVES[name].targets, f"'{name}' does not lead to {to}"
    if card.undoes and to in _BEFORE_HAND_IN:
        raise Refused(
            f"{card.id} is an undo, which no agent works on. `kanproof undo {card.undoes}` tries "
            f"it again, and once it has landed `kanproof undo {card.id}` brings the work back."
        )
    if card.current_run_id is not None:
        reclaimed = RunOutcome("reclaimed", error=f"The card was moved to {to}.")
        run = end_run(board, card, ending or reclaimed)
    if to in _BEFORE_HAND_IN:
        changes["hand_in_id"] = None
    if to not in _ON_ITS_WAY:
        changes.setdefault("first_hand_in_id", None)
    if to == "done":
        changes["completed_at"] = board.now()
    was = card.status
    cards.update(board.db, card, status=to, updated_at=board.now(), **(_CLEARED_ON_MOVE | changes))
    board.emit(event, card, run=run, **(payload or {}), from_status=was, to_status=to)
    if to == "done":
        evidence.seal_done(board.db, card)
        plans.note_done(board.db, card.id)
        _release_children(board, card)


def hold_for_person(board: Board, card: Card, why: str) -> None:
    """Keep the hand-in from going on until a person approves it."""
    block_for_person(board, card, f"{REVIEW_REQUIRED} {why}", for_review=True)


def block_for_person(board: Board, card: Card, reason: str, *, for_review: bool = False) -> None:
    payload = {"reason": reason, "kind": None, "for_review": for_review}
    move(board, card, "block", "blocked", "blocked", payload, reason=reason, needs_person=True)


def queue_status(board: Board, card: Card) -> Status:
    """Return the status that the card takes when it is queued."""
    return "todo" if links.has_open_parent(board.db, card.id) else "ready"


def hold_children(board: Board, card: Card) -> None:
    """Move the queued cards below this one between `todo` and `ready`, as it now requires."""
    for child in links.queued_below(board.db, card.id):
        follow_parents(board, child)


def follow_parents(board: Board, card: Card) -> None:
    """Keep a queued card in step with its parents, after a link or a parent has changed."""
    if card.completed_at is not None:
        hold_children(board, card)
    elif card.status in ("todo", "ready") and card.status != (to := queue_status(board, card)):
        if to == "ready":
            move(board, card, "release", to, "promoted")
        else:
            move(board, card, "wait", to, "dependency_wait")


def end_run(board: Board, card: Card, ending: RunOutcome) -> Run:
    """Give the card's open run its one outcome. The caller clears `current_run_id`."""
    assert card.current_run_id is not None
    run = runs.get(board.db, card.current_run_id)
    runs.update(
        board.db,
        run,
        ended_at=board.now(),
        outcome=ending.outcome,
        summary=ending.summary,
        metadata=ending.metadata,
        error=ending.error,
    )
    return run


def check_unchanged(card: Card, seen: Card) -> None:
    """Refuse if the card has moved since `seen` was read, outside the transaction."""
    if (card.status, card.current_run_id) != (seen.status, seen.current_run_id):
        raise Refused(
            f"{card.id} changed meanwhile, and is now {card.status}. Look, and try again."
        )


def reset_counts(board: Board, card: Card) -> None:
    """Reset the failure counts of a card moved by hand. Only a person resets the run cap."""
    board.change(card, consecutive_failures=0, send_backs=0)
    if card.runs_spent >= board.config.max_runs and board.actor.role == "person":
        board.change(card, runs_spent=0)


def _release_children(board: Board, card: Card) -> None:
    for child in links.queued_below(board.db, card.id):
        if child.status == "todo":
            follow_parents(board, child)
