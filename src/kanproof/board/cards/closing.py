"""Cancelling, archiving, deleting and reopening cards."""

from msgspec.structs import replace

from kanproof.board import bases, notes, transitions
from kanproof.board.context import Board
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.runs import stopping
from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.model.lifecycle import PERSON
from kanproof.model.text import first_few
from kanproof.store import cards, links, plans, receipts, runs
from kanproof.store.bases import open_undo


class Close(CardRequest, kw_only=True):
    reason: str | None = None


class Closed(CardReply, kw_only=True):
    warnings: list[str]


@operation("cancel", PERSON)
def cancel(board: Board, request: Close) -> Closed:
    """Give a card up. Its worker is stopped, its workspace is kept, and its children stay held."""
    reason = notes.optional_note("The reason", request.reason)
    with board.write():
        card = board.card(request.task_id)
        why = notes.as_reason(reason or f"{board.actor.name} cancelled it.")
        transitions.move(
            board, card, "cancel", "cancelled", "cancelled", {"reason": reason}, reason=why
        )
    stopping.wait_until_stopped(board, card)
    return _closed(board, card)


@operation("archive", PERSON)
def archive(board: Board, request: CardRequest) -> Closed:
    """Hide a card, and remove the workspace that the board made for it."""
    from kanproof.board.runs import workspaces

    with board.write():
        card = board.card(request.task_id)
        unfinished = f"It was archived while {card.status}."
        reason = card.reason if card.completed_at else unfinished
        transitions.move(board, card, "archive", "archived", "archived", reason=reason)
    if stopping.wait_until_stopped(board, card):
        workspaces.remove(board, card)
    return _closed(board, card)


@operation("delete", PERSON)
def delete(board: Board, request: CardRequest) -> CardReply:
    """Delete an archived card for good, with its runs, logs and attachments."""
    from kanproof.board.runs import workspaces

    with board.write():
        card = board.card(request.task_id)
        if card.status != "archived":
            raise Refused(f"Only an archived card can be deleted, and {card.id} is {card.status}.")
        if runs.live_of_card(board.db, card.id):
            raise Refused(f"The last worker of {card.id} has not stopped yet. Try again shortly.")
        if card.landed_commit:
            raise Refused(f"{card.id} holds the evidence for a commit on the base, so it stays.")
        if not card.completed_at and (held := links.child_ids(board.db, card.id)):
            # Dropping the links would start work whose parent never finished.
            raise Refused(f"{held[0]} still waits for it: `kanproof unlink {card.id} {held[0]}`.")
        cards.delete(board.db, card.id)
        receipts.forget(board.db, card.id)
        board.emit("deleted", None, task_id=card.id, title=card.title)
    workspaces.remove_files(board, card)
    return CardReply(task_id=card.id, status="deleted")


@operation("reopen", PERSON)
def reopen(board: Board, request: Close) -> CardReply:
    """Put a finished card back in line. Children that have not started wait for it again."""
    reason = notes.optional_note("The reason", request.reason)
    with board.write():
        card = board.card(request.task_id)
        requeue(board, card, reason)
    return CardReply(task_id=card.id, status=card.status)


def requeue(board: Board, card: Card, reason: str | None = None, *, by_plan: bool = False) -> None:
    """Reopen a card, with whatever edits its task has had since. Call it inside a transaction."""
    if undoer := open_undo(board.db, card.id):
        raise Refused(
            f"{undoer.id} is undoing it. Let that land, or `kanproof cancel {undoer.id}`."
        )
    duplicate = card.idempotency_key and cards.by_idempotency_key(board.db, card.idempotency_key)
    if duplicate and duplicate.id != card.id:
        raise Refused(
            f"{duplicate.id} has since taken this card's idempotency key. Archive it first."
        )
    transitions.move(
        board,
        card,
        "reopen",
        transitions.queue_status(board, card),
        "reopened",
        {"reason": reason, "landed_commit": card.landed_commit, "by_plan": by_plan},
        completed_at=None,
        landed_commit=None,
        verified=False,
        runs_spent=0,
    )
    if (task := plans.TASK.of(card.id).get(board.db)) and task.edit and not by_plan:
        board.change(card, **task.edit)
        board.emit("edited", card, fields=list(task.edit))
        plans.TASK.of(card.id).put(board.db, replace(task, edit={}))
    transitions.reset_counts(board, card)
    bases.follow(board, card)
    if reason:
        notes.add_comment(board, card, f"REOPEN: {reason}")
    transitions.hold_children(board, card)


def _closed(board: Board, card: Card) -> Closed:
    warnings = []
    if card.is_code:
        from kanproof.board.evidence import pulls

        warnings = pulls.close_pull_request(board, card)
    below = [] if card.completed_at else links.queued_below(board.db, card.id)
    held = [each.id for each in below if card.id in dict(links.open_parents(board.db, each.id))]
    if held:
        warnings.append(
            f"{first_few(held, 5)} cannot start without {card.id}. "
            f"`kanproof unlink {card.id} {held[0]}` lets {held[0]} go on."
        )
    return Closed(task_id=card.id, status=card.status, warnings=warnings)
