"""Creating a card."""

import os
from collections.abc import Container, Iterable, Sequence
from typing import Any

from kanproof.board import card_options, views
from kanproof.board.card_options import Placer, check_lanes, lane_name
from kanproof.board.context import Board
from kanproof.board.operations import operation
from kanproof.model import limits
from kanproof.model.cards import DEFAULT_QC_THRESHOLD, Card, Draft, Status
from kanproof.model.errors import InvalidInput
from kanproof.model.lifecycle import DOERS
from kanproof.model.limits import parse_duration
from kanproof.model.text import check_text, require_text
from kanproof.store import cards, links

_PLACE = ("workspace_kind", "workspace_path", "repo", "base", "base_source", "config_path")
_REVIEW = ("reviewer", "qc_threshold", "require_qc")
# The card's fields that follow from a field of its draft, where that is not just its namesake.
_CARD_FIELDS = {
    **dict.fromkeys(("workspace", "base"), _PLACE),
    **dict.fromkeys(_REVIEW, _REVIEW),
    **dict.fromkeys(("goal", "goal_max_turns"), ("goal_mode", "goal_max_turns")),
    "branch": ("branch_name",),
    "project": ("project_id",),
    "max_runtime": ("max_runtime_seconds",),
    "model": ("model_override",),
    "check": ("check_command",),
}


class Created(views.CardView, kw_only=True):
    reused: bool = False
    warnings: list[str] = []


@operation("create", DOERS)
def create(board: Board, request: Draft) -> Created:
    """Add a card. A repeated idempotency key returns the card that already has it."""
    if board.actor.in_run and board.actor.role == "orchestrator":
        from kanproof.board import orchestration

        request = orchestration.subtask_draft(board, request)
    card = build(board, request, Placer(board))
    warnings = check_lanes(board, card.assignee, card.reviewer, lane_name(card.examiner))
    if card.skills:
        warnings += card_options.skill_warnings(board, card.skills)
    with board.write():
        known = card.idempotency_key and cards.by_idempotency_key(board.db, card.idempotency_key)
        if known and board.actor.in_run:
            warnings += card_options.check_key_reuse(board, known, card)
        if not known:
            parents = [board.card(parent) for parent in request.parents]
            waits = any(links.is_open(board.db, parent) for parent in parents)
            parent_ids = list(dict.fromkeys(parent.id for parent in parents))
            insert(board, card, parent_ids, waits=waits)
            for parent_id in parent_ids:
                links.add(board.db, parent_id, card.id)
        return Created(
            **views.fields_of(board, known or card), reused=bool(known), warnings=warnings
        )


def build(board: Board, draft: Draft, placer: Placer) -> Card:
    """The card that `draft` asks for, checked but not yet stored. It may look at the disk."""
    _check_texts(draft)
    assignee, reviewer = lane_name(draft.assignee), lane_name(draft.reviewer)
    place = placer.place(draft, assignee)
    now = board.now()
    status = _first_status(draft)
    card = Card(
        id=unused_id(board),
        title=require_text("The title", draft.title, limits.TITLE_BYTES),
        body=draft.body or None,
        status=status,
        reason="It was created blocked." if status == "blocked" else None,
        created_at=now,
        updated_at=now,
        created_by=draft.created_by or board.actor.name,
        assignee=assignee,
        priority=draft.priority,
        tenant=draft.tenant or None,
        project_id=draft.project or None,
        session_id=draft.session_id or None,
        idempotency_key=draft.idempotency_key or None,
        workspace_kind=place.kind,
        workspace_path=place.path,
        repo=place.repo,
        base=place.base,
        base_source=place.base_source,
        branch_name=draft.branch,
        config_path=place.config_path,
        model_override=draft.model or None,
        skills=draft.skills,
        goal_mode=draft.goal or draft.goal_max_turns is not None,
        goal_max_turns=draft.goal_max_turns,
        max_runtime_seconds=None
        if draft.max_runtime is None
        else parse_duration(draft.max_runtime),
        max_retries=draft.max_retries,
        budget_usd=draft.budget_usd,
        check_command=draft.check,
        hidden_check=draft.hidden_check,
        may_edit=draft.may_edit,
        require_approval=draft.require_approval,
        require_proof=draft.require_proof,
        require_qc=draft.require_qc or reviewer is not None or draft.qc_threshold is not None,
        qc_threshold=DEFAULT_QC_THRESHOLD if draft.qc_threshold is None else draft.qc_threshold,
        reviewer=reviewer,
        examiner=card_options.examiner_for(board, draft.examiner, place.kind),
    )
    if card.skills:
        card.skills = card_options.resolve_skills(board, card.skills)
    if board.actor.in_run:
        card_options.inherit(board, card)
    return card


def differences(card: Card, built: Card, options: Iterable[str]) -> dict[str, Any]:
    """Return the changes that give `card` these options of the draft that `built` came from."""
    fields = (field for name in sorted(options) for field in _CARD_FIELDS.get(name, [name]))
    return {f: getattr(built, f) for f in fields if getattr(built, f) != getattr(card, f)}


def insert(
    board: Board, card: Card, parent_ids: Sequence[str] = (), *, waits: bool = False
) -> None:
    """Store a built card, inside a transaction. The caller adds the links."""
    if board.actor.in_run:
        card_options.check_card_allowance(board)
    if waits and card.status == "ready":
        card.status = "todo"
    cards.insert(board.db, card)
    board.emit(
        "created",
        card,
        assignee=card.assignee,
        status=card.status,
        parents=list(parent_ids),
        tenant=card.tenant,
        branch_name=card.branch_name,
        skills=card.skills,
        goal_mode=card.goal_mode,
    )


def unused_id(board: Board, taken: Container[str] = ()) -> str:
    """With eight digits, two of 100,000 cards would more likely than not draw the same id."""
    while (card_id := f"t_{os.urandom(4).hex()}") in taken or cards.exists(board.db, card_id):
        pass
    return card_id


def _first_status(draft: Draft) -> Status:
    if draft.initial_status == "blocked":
        if draft.triage:
            raise InvalidInput("A card starts in triage or blocked, not both.")
        return "blocked"
    return "triage" if draft.triage else "ready"


def _check_texts(draft: Draft) -> None:
    check_text("The body", draft.body, limits.BODY_BYTES)
    check_text("The workspace", draft.workspace, limits.TITLE_BYTES)
    check_text("The idempotency key", draft.idempotency_key, limits.TITLE_BYTES)
    for name in ("tenant", "project", "branch", "base", "created_by", "model", "session_id"):
        check_text(f"The {name}", getattr(draft, name), limits.NAME_BYTES)
    for name, entries in (("skills", draft.skills), ("may_edit", draft.may_edit)):
        check_text(f"The list of {name}", " ".join(entries), limits.COMMAND_BYTES)
    for name, command in (("check", draft.check), ("hidden check", draft.hidden_check)):
        if command is not None:
            require_text(f"The {name}", command, limits.COMMAND_BYTES)
