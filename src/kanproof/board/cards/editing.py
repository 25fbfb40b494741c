"""Editing a card's fields, comments and links.

Only the fields given are written, and the event keeps any text that they replace.
"""

from typing import Any

from kanproof.board import bases, card_options, notes, transitions
from kanproof.board.card_options import check_lanes, lane_name
from kanproof.board.context import Board
from kanproof.board.operations import CardReply, CardRequest, Reply, Request, operation
from kanproof.model import limits
from kanproof.model.cards import Card, Count, Dollars, Priority
from kanproof.model.errors import Cycle, Forbidden, InvalidInput, NotFound, Refused
from kanproof.model.lifecycle import ANYONE, DOERS, PERSON, PLANNERS, wrong_status
from kanproof.model.text import check_text, require_text
from kanproof.store import links, runs


class Edit(CardRequest, kw_only=True):
    title: str | None = None
    body: str | None = None
    priority: Priority | None = None
    check: str | None = None  # blank removes it
    base: str | None = None  # blank goes back to the config's
    budget_usd: Dollars | None = None
    result: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None


@operation("edit", PERSON)
def edit(board: Board, request: Edit) -> CardReply:
    """Change a card's text, priority, check, base or budget, or a done card's hand-off."""
    changes, hand_off = _card_changes(request), _hand_off_changes(request)
    if not changes and not hand_off and request.base is None:
        raise InvalidInput("Nothing to change. Give --title, --body, --priority or another field.")
    with board.write():
        card = board.card(request.task_id)
        if (hand_off or "result" in changes) and card.completed_at is None:
            raise Refused(f"{card.id} is not done, so it has no result or hand-off to edit.")
        if "check_command" in changes and card.hand_in_id is not None:
            raise wrong_status("change the check of", card)
        if request.base is not None:
            changes["base"], changes["base_source"] = bases.edited(board, card, request.base)
        texts = [name for name in ("title", "body", "check_command") if name in changes]
        replaced = {name: getattr(card, name) for name in texts if getattr(card, name)}
        board.change(card, **changes)
        run = runs.last_hand_off(board.db, card.id) if hand_off or "result" in changes else None
        if hand_off:
            if run is None:
                raise Refused(f"{card.id} has no run, so only its --result can be edited.")
            runs.update(board.db, run, **hand_off)
        board.emit(
            "edited",
            card,
            run=run,
            fields=[*changes, *hand_off],
            replaced=replaced,
            result_len=len(card.result or ""),
            summary=notes.preview(hand_off.get("summary")),
        )
    return CardReply(task_id=card.id, status=card.status)


class Assign(CardRequest, kw_only=True):
    assignee: str | None


class Assigned(CardReply, kw_only=True):
    assignee: str | None
    warnings: list[str]


@operation("assign", PLANNERS)
def assign(board: Board, request: Assign) -> Assigned:
    """Give a card that is not running to a lane, or to none."""
    with board.write():
        return give_to_lane(board, board.card(request.task_id), request.assignee)


def give_to_lane(board: Board, card: Card, typed: str | None) -> Assigned:
    lane = lane_name(typed)
    warnings = check_lanes(board, lane)
    if card.status == "running":
        raise Refused(
            f"{card.id} is running. `kanproof reassign {card.id} {lane or 'none'} --reclaim` "
            "stops its worker first."
        )
    board.change(card, assignee=lane, consecutive_failures=0)
    board.emit("assigned", card, assignee=lane)
    return Assigned(task_id=card.id, status=card.status, assignee=lane, warnings=warnings)


class SetModel(CardRequest, kw_only=True):
    model: str | None


@operation("set_model", PERSON)
def set_model(board: Board, request: SetModel) -> CardReply:
    """Choose the model for a card's next runs. None goes back to its lane's."""
    check_text("The model", request.model, limits.NAME_BYTES)
    with board.write():
        card = board.card(request.task_id)
        board.change(card, model_override=request.model or None)
        board.emit("edited", card, fields=["model_override"], model=card.model_override)
    return CardReply(task_id=card.id, status=card.status)


class AddComment(CardRequest, kw_only=True):
    body: str
    author: str | None = None
    max_len: Count | None = None


class Commented(Reply, kw_only=True):
    task_id: str
    comment_id: int


@operation("comment", ANYONE)
def comment(board: Board, request: AddComment) -> Commented:
    """Add to a card's thread, which people and its later runs will read."""
    body = require_text("A comment", _trimmed(request.body, request.max_len), limits.NOTE_BYTES)
    with board.write():
        card = board.card(request.task_id)
        added = notes.add_comment(board, card, body, request.author)
    return Commented(task_id=card.id, comment_id=added.id)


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
        own = child.id == board.actor.card_id or card_options.made_by_own_card(board, child)
        if board.actor.role == "worker" and not own:
            raise Forbidden("A worker may hold back only its own card, or one that it created.")
        if parent.id == child.id:
            raise Cycle(f"{child.id} cannot wait for itself: that is a cycle.")
        if links.leads_to(board.db, child.id, parent.id):
            raise Cycle(f"{parent.id} already waits for {child.id}, so this would make a cycle.")
        if links.add(board.db, parent.id, child.id):
            board.emit("linked", child, parent=parent.id, child=child.id)
            transitions.follow_parents(board, child)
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
        transitions.follow_parents(board, child)
    return Linked(parent_id=parent.id, child_id=child.id)


def _card_changes(request: Edit) -> dict[str, Any]:
    check_text("The body", request.body, limits.BODY_BYTES)
    check_text("The check", request.check, limits.COMMAND_BYTES)
    check_text("The base", request.base, limits.NAME_BYTES)
    changes: dict[str, Any] = _given(
        body=request.body,
        priority=request.priority,
        budget_usd=request.budget_usd,
        result=notes.optional_note("The result", request.result),
    )
    if request.title is not None:
        changes["title"] = require_text("The title", request.title, limits.TITLE_BYTES)
    if request.check is not None:
        changes["check_command"] = request.check.strip() or None
    return changes


def _hand_off_changes(request: Edit) -> dict[str, Any]:
    notes.check_metadata(request.metadata)
    summary = notes.optional_note("The summary", request.summary)
    return _given(summary=summary, metadata=request.metadata)


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _trimmed(text: str, max_len: int | None) -> str:
    """Cut the text to `max_len` characters, with a note of the cut if there is room for one."""
    if max_len is None or len(text) <= max_len:
        return text
    mark = f"\n\n[trimmed to {max_len} chars by --max-len]"
    return text[: max_len - len(mark)].rstrip() + mark if max_len > len(mark) else text[:max_len]
