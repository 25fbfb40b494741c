"""Editing a card's fields, comments and links.

Only the fields given are written, and the event keeps any text that they replace.
"""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import defstruct, structs

from kanproof.board import bases, card_options, notes, transitions
from kanproof.board.card_options import Placement, Placer, check_lanes, lane_name
from kanproof.board.cards import creation, examining
from kanproof.board.context import Board
from kanproof.board.operations import CardReply, CardRequest, Reply, Request, operation
from kanproof.model import limits
from kanproof.model.cards import Card, Count, Draft
from kanproof.model.errors import Cycle, Forbidden, InvalidInput, NotFound, Refused
from kanproof.model.lifecycle import ANYONE, DOERS, PERSON, PLANNERS, wrong_status
from kanproof.model.text import check_text, require_text
from kanproof.store import cards, evidence, links, runs

# Every field of a draft, each optional. A blank text clears one, and a list replaces the card's.
_NUMBERS = ("budget_usd", "max_retries", "qc_threshold")
_OPTIONS = [
    (field.name, field.type | (Literal[""] | None if field.name in _NUMBERS else None), None)
    for field in structs.fields(Draft)
]
_MOVES = ("triage", "initial_status")
_PLACE = {"workspace_kind", "workspace_path", "repo", "base", "base_source", "branch_name"}
_FREE_AFTER_HAND_IN = ("title", "body", "base", "base_source")

if TYPE_CHECKING:
    _Options = CardRequest
else:
    _Options = defstruct("Options", _OPTIONS, bases=(CardRequest,), kw_only=True)


class Edit(_Options, kw_only=True):
    result: str | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None


class Edited(CardReply, kw_only=True):
    warnings: list[str]


@operation("edit", PERSON)
def edit(board: Board, request: Edit) -> Edited:
    """Change whatever `create` can set, or a done card's hand-off."""
    options = _given(**{name: getattr(request, name) for name in Draft.__struct_fields__})
    result = _given(result=notes.optional_note("The result", request.result))
    hand_off = _hand_off_changes(request)
    if not (options or result or hand_off):
        raise InvalidInput("Nothing to change. Give --title, --body, --priority or another field.")
    seen = board.card(request.task_id)
    placer = Placer(board) if "workspace" in options else _SamePlace(board, seen)
    built = creation.build(board, _draft(seen, options), placer)
    lanes = (getattr(built, name) for name in ("reviewer", "examiner") if name in options)
    warnings = check_lanes(board, *map(lane_name, lanes))
    warnings += card_options.skill_warnings(board, built.skills) if built.skills else []
    with board.write():
        card = board.card(seen.id)
        if (hand_off or result) and card.completed_at is None:
            raise Refused(f"{card.id} is not done, so it has no result or hand-off to edit.")
        if _draft(structs.replace(card, title=seen.title), options) != _draft(seen, options):
            raise Refused(f"{card.id} was edited meanwhile. Look, and try again.")
        changes = _card_changes(board, card, built, options) | result
        texts = [name for name in ("title", "body", "check_command") if name in changes]
        replaced = {name: getattr(card, name) for name in texts if getattr(card, name)}
        board.change(card, **changes)
        run = runs.last_hand_off(board.db, card.id) if hand_off or result else None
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
        if changes.keys() & {"title", "body"}:
            warnings += examining.pass_on_text(board, card)
        if "assignee" in options and built.assignee != card.assignee:
            warnings += give_to_lane(board, card, built.assignee).warnings
        if "parents" in options:
            warnings += _set_parents(board, card, options["parents"])
        card = _set_status(board, board.card(card.id), built, options)
    return Edited(task_id=card.id, status=card.status, warnings=warnings)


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
    """Stop the child waiting for the parent, also where it does so through other cards."""
    with board.write():
        parent, child = board.card(request.parent_id), board.card(request.child_id)
        if not (cut := links.children_towards(board.db, parent.id, child.id)):
            raise NotFound(f"{parent.id} is not a parent of {child.id}.")
        for each in map(board.card, cut):
            _remove_link(board, parent.id, each)
    return Linked(parent_id=parent.id, child_id=child.id)


def _remove_link(board: Board, parent_id: str, child: Card) -> None:
    links.remove(board.db, parent_id, child.id)
    board.emit("unlinked", child, parent=parent_id, child=child.id)
    transitions.follow_parents(board, child)


class _SamePlace(Placer):
    """Keeps a card where it is, so that it can be edited though its base or folder has gone."""

    def __init__(self, board: Board, card: Card) -> None:
        super().__init__(board)
        self._card = card

    def _place(self, workspace: str, base: str | None) -> Placement:
        return Placement(self._card.workspace_kind, base=base or self._card.base)


def _draft(card: Card, options: dict[str, Any]) -> Draft:
    """Fill in those of the card's options that are read together with the given ones."""
    kept: dict[str, Any] = {"title": card.title}
    if options.get("require_qc", card.require_qc):
        kept |= {"require_qc": True, "reviewer": card.reviewer, "qc_threshold": card.qc_threshold}
    if options.get("goal", card.goal_mode):
        kept |= {"goal": True, "goal_max_turns": card.goal_max_turns}
    if options.get("workspace", "").lower().startswith("worktree") and card.base_source == "card":
        kept["base"] = card.base
    for name, value in options.items():
        is_blank = isinstance(value, str) and not value.strip() and name != "title"
        kept[name] = (
            [*filter(None, value)] if isinstance(value, list) else None if is_blank else value
        )
    if "workspace" not in options and not card.is_code:
        kept.pop("base", None)  # `bases.edited` says why it has none
    return Draft(**kept)


def _card_changes(board: Board, card: Card, built: Card, options: dict[str, Any]) -> dict[str, Any]:
    names = options.keys() - {"assignee", "parents", "base", *_MOVES}
    changes = creation.differences(card, built, names)
    has_started = card.started_at or card.hand_in_id or card.status == "running"
    if has_started and changes.keys() & _PLACE:
        raise Refused(f"{card.id} has started, so its workspace and branch stay as they are.")
    if "base" in options and "workspace" not in options:
        changes["base"], changes["base_source"] = bases.edited(board, card, options["base"])
    if card.hand_in_id and changes.keys() & {*evidence.RULES} - {*_FREE_AFTER_HAND_IN}:
        raise wrong_status("change the checks or gates of", card)
    key = changes.get("idempotency_key")
    if key and (other := cards.by_idempotency_key(board.db, key)):
        raise Refused(f"{other.id} has that idempotency key already.")
    return changes


def _set_parents(board: Board, card: Card, references: list[str]) -> list[str]:
    wanted = [board.card(reference).id for reference in references if reference]
    examiner = cards.examiner_of(board.db, card.id)  # `unlink` drops its tests, if that is meant
    for gone in {*links.parent_ids(board.db, card.id)} - {*wanted, examiner and examiner.id}:
        _remove_link(board, gone, board.card(card.id))
    linked = (link(board, Link(parent_id=parent, child_id=card.id)) for parent in wanted)
    return [warning for each in linked for warning in each.warnings]


def _set_status(board: Board, card: Card, built: Card, options: dict[str, Any]) -> Card:
    """Follow `triage` and `initial_status`, which say where a card waits before it starts."""
    leaves = {"triage": "triage", "blocked": "initial_status"}.get(card.status) in options
    is_held = built.status != "ready"
    if built.status == card.status or not (is_held or leaves):
        return card
    if card.current_run_id or card.hand_in_id:
        raise wrong_status("change the first status of", card)
    name = {"triage": "set aside", "blocked": "block"}.get(built.status, "promote")
    to = built.status if is_held else transitions.queue_status(board, card)
    reason = f"{board.actor.name} blocked it." if to == "blocked" else None
    transitions.move(board, card, name, to, "edited", {"fields": ["status"]}, reason=reason)
    return card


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
