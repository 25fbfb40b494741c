"""Claiming a card by hand, sending heartbeats, and reclaiming a card from its worker."""

from typing import Annotated

from msgspec import Meta

from kanproof.board import bases, notes, transitions
from kanproof.board.cards import editing
from kanproof.board.context import Board
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.runs import exits, starts, stopping
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, Refused
from kanproof.model.lifecycle import ANYONE, PERSON, Actor, wrong_status
from kanproof.model.limits import LONGEST_DURATION
from kanproof.model.runs import Run, WorkerExit
from kanproof.store import runs


class Claim(CardRequest, kw_only=True):
    ttl: Annotated[int, Meta(ge=1, le=LONGEST_DURATION)] = 900


class Claimed(CardReply, kw_only=True):
    run_id: int
    workspace: str
    expires_at: int


@operation("claim", PERSON)
def claim(board: Board, request: Claim) -> Claimed:
    """Take a ready card to work on by hand. The claim lapses `ttl` seconds after a heartbeat."""
    from kanproof.board.runs import workspaces

    with board.write():
        card = board.card(request.task_id)
        run = starts.claim_by_hand(board, card, request.ttl)
        bases.follow(board, card)
    try:
        ready = workspaces.prepare(board, card, run, lambda: not _keep_claim(board, run))
    except KanproofError as error:
        system = board.acting_as(Actor(board.actor.name, "system"))
        exits.record(system, run.id, WorkerExit(kind="spawn_failed", detail=str(error)))
        raise
    if not (kept := _keep_claim(board, run)):
        raise Refused(f"The claim on {card.id} ended while its workspace was being prepared.")
    return Claimed(
        task_id=card.id,
        status=card.status,
        run_id=run.id,
        workspace=str(ready.path),
        expires_at=kept.lease_expires_at,
    )


def _keep_claim(board: Board, claimed: Run) -> Run | None:
    """Renew the claim unless it has ended, as nobody can send heartbeats during set-up."""
    run = runs.get(board.db, claimed.id)
    if run.ended_at is not None:
        return None
    if (until := board.now() + run.lease_seconds) > run.lease_expires_at:
        with board.db.transaction():
            runs.update(board.db, run, lease_expires_at=until)
    return run


class Heartbeat(CardRequest, kw_only=True):
    note: str | None = None


@operation("heartbeat", ANYONE)
def heartbeat(board: Board, request: Heartbeat) -> CardReply:
    """Say that work goes on, with a note on progress for whoever is watching."""
    note = notes.preview(notes.optional_note("The note", request.note or None))
    with board.write():
        card = board.own_card(request.task_id, "send heartbeats for")
        if card.current_run_id is None:
            raise wrong_status("send a heartbeat for", card)
        run, now = runs.get(board.db, card.current_run_id), board.now()
        runs.update(board.db, run, last_heartbeat_at=now, lease_expires_at=now + run.lease_seconds)
        board.emit("heartbeat", card, run=run, **({"note": note} if note else {}))
    return CardReply(task_id=card.id, status=card.status)


class Reclaim(CardRequest, kw_only=True):
    reason: str | None = None


@operation("reclaim", PERSON)
def reclaim(board: Board, request: Reclaim) -> CardReply:
    """Stop a card's worker and put the card back in line, with no failure counted."""
    with board.write():
        card = board.card(request.task_id)
        _reclaim(board, card, request.reason)
    stopping.wait_until_stopped(board, card)
    return CardReply(task_id=card.id, status=card.status)


class Reassign(editing.Assign, kw_only=True):
    reclaim: bool = False
    reason: str | None = None


@operation("reassign", PERSON)
def reassign(board: Board, request: Reassign) -> editing.Assigned:
    """Give a card to another lane, first stopping its worker if `reclaim` is set."""
    with board.write():
        card = board.card(request.task_id)
        if reclaimed := request.reclaim and _is_claimed(card):
            _reclaim(board, card, request.reason)
        assigned = editing.give_to_lane(board, card, request.assignee)
    if reclaimed:
        stopping.wait_until_stopped(board, card)
    return assigned


def _is_claimed(card: Card) -> bool:
    """Say whether a worker holds the card, or an orchestrator holds it in triage."""
    return card.status == "running" or (card.status == "triage" and card.current_run_id is not None)


def _reclaim(board: Board, card: Card, typed_reason: str | None) -> None:
    if not _is_claimed(card):
        raise wrong_status("reclaim", card)
    reason = notes.optional_note("The reason", typed_reason)
    ending = transitions.RunOutcome(
        "reclaimed", error=reason or f"Reclaimed by {board.actor.name}."
    )
    exits.put_back(board, card, "reclaimed", {"manual": True, "reason": reason}, ending)
    board.change(card, consecutive_failures=0)
