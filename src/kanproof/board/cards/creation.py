"""Creating cards, one at a time or from a plan. A plan adds all of its new cards, or none."""

import os
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager

from kanproof.board import card_options, views
from kanproof.board.card_options import Placer, check_lanes, lane_name
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model import limits
from kanproof.model.cards import DEFAULT_QC_THRESHOLD, FINISHED, Card, Draft, PlanEntry, Status
from kanproof.model.errors import Cycle, InvalidInput, KanproofError, NotFound
from kanproof.model.lifecycle import DOERS, PERSON
from kanproof.model.limits import TITLE_BYTES, parse_duration
from kanproof.model.text import check_text, did_you_mean, require_text
from kanproof.store import cards, links, memos

_MAX_MISMATCHES = 20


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


class Load(Request, kw_only=True):
    entries: list[PlanEntry]
    path: str | None = None


class Loaded(Reply, kw_only=True):
    created: list[str]
    existing: list[str]
    ids: dict[str, str]  # by key
    warnings: list[str]


@operation("load", PERSON)
def load(board: Board, request: Load) -> Loaded:
    """Add the cards whose keys are new to the board."""
    built = _build_entries(board, request.entries)
    with board.write():
        ids, fresh = _assign_ids(board, request.entries, built)
        new_ids = {ids[entry.key] for entry in fresh}
        parents = {ids[entry.key]: _parent_ids(board, entry, ids) for entry in fresh}
        _refuse_cycles(parents, ids)
        for entry in fresh:
            card = built[entry.key]
            waits = any(
                p in new_ids or links.is_open(board.db, board.card(p)) for p in parents[card.id]
            )
            insert(board, card, parents[card.id], waits=waits)
        for child_id, parent_ids in parents.items():
            for parent_id in parent_ids:
                links.add(board.db, parent_id, child_id)
        _remember_plan_file(board, request.path)
        kept = (entry for entry in request.entries if ids[entry.key] not in new_ids)
        mismatches = [_mismatch(board, entry, built[entry.key], ids[entry.key]) for entry in kept]
    lanes = {name: None for card in built.values() for name in (card.assignee, card.reviewer)}
    return Loaded(
        created=list(parents),
        existing=[card_id for card_id in ids.values() if card_id not in new_ids],
        ids=ids,
        warnings=[
            *check_lanes(board, *lanes),
            *[text for text in mismatches if text][:_MAX_MISMATCHES],
        ],
    )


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


def _build_entries(board: Board, entries: list[PlanEntry]) -> dict[str, Card]:
    placer = Placer(board)
    built: dict[str, Card] = {}
    for entry in entries:
        with _errors_located_at(entry):
            require_text("The key", entry.key, TITLE_BYTES)
            if entry.key in built:
                raise InvalidInput(f"The key '{entry.key}' is used twice.")
            built[entry.key] = build(board, entry.draft, placer)
            built[entry.key].key = entry.key
    return built


def _assign_ids(
    board: Board, entries: list[PlanEntry], built: dict[str, Card]
) -> tuple[dict[str, str], list[PlanEntry]]:
    """Give every key a card id, and list the entries that have no card yet."""
    ids: dict[str, str] = {}
    fresh: list[PlanEntry] = []
    taken: set[str] = set()
    by_idempotency_key: dict[str | None, str] = {}
    for entry in entries:
        card = built[entry.key]
        known = cards.id_by_key(board.db, entry.key)
        if not known and card.idempotency_key:
            twin = cards.by_idempotency_key(board.db, card.idempotency_key)
            known = twin.id if twin else by_idempotency_key.get(card.idempotency_key)
        if not known:
            if card.id in taken:
                card.id = unused_id(board, taken)
            taken.add(card.id)
            by_idempotency_key[card.idempotency_key] = card.id
            fresh.append(entry)
        ids[entry.key] = known or card.id
    return ids, fresh


def _parent_ids(board: Board, entry: PlanEntry, ids: dict[str, str]) -> list[str]:
    found = []
    with _errors_located_at(entry):
        for name in entry.draft.parents:
            parent_id = ids.get(name) or cards.id_by_key(board.db, name)
            # Only a name written as an id is one: a misspelt key must not match a prefix.
            if parent_id is None and name.startswith("t_"):
                parent_id = board.card(name).id
            if parent_id is None:
                hint = did_you_mean(name, ids)
                raise NotFound(f"'{name}' is neither a key of this plan nor a card.{hint}")
            found.append(parent_id)
    return list(dict.fromkeys(found))


def _refuse_cycles(parents: dict[str, list[str]], ids: dict[str, str]) -> None:
    from graphlib import CycleError, TopologicalSorter  # `create` has no use for it

    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        keys = {card_id: key for key, card_id in ids.items()}
        loop = " -> ".join(keys[card_id] for card_id in error.args[1][:10])
        raise Cycle(f"These cards would wait for each other for ever: {loop}.") from None


def _mismatch(board: Board, entry: PlanEntry, planned: Card, card_id: str) -> str | None:
    """Warn where the plan differs from an existing card, since loading never changes one."""
    card = board.card(card_id)
    if card.status in FINISHED and not card.completed_at:
        return f"{entry.place}: its card was {card.status}; `kanproof reopen {card.id}` runs it."
    asked = (planned.title, planned.body, planned.check_command)
    if card.status not in FINISHED and asked != (card.title, card.body, card.check_command):
        return f"{entry.place} differs from its card, which is kept; see `kanproof edit {card.id}`."
    return None


def _remember_plan_file(board: Board, path: str | None) -> None:
    """Hand-ins leave out a plan that git does not track, so its path is kept."""
    known = memos.PLAN_FILES.get(board.db) or []
    if path and path not in known:
        memos.PLAN_FILES.put(board.db, [*known[-99:], path])


@contextmanager
def _errors_located_at(entry: PlanEntry) -> Iterator[None]:
    try:
        yield
    except KanproofError as error:
        raise InvalidInput(f"Nothing was loaded. {entry.place}: {error}") from None
