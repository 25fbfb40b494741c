"""Cards, runs and events as callers see them. The keys are public: add, never rename."""

from typing import Any

from msgspec import Struct

from kanproof.board import bases, ratings
from kanproof.board.context import Board
from kanproof.board.evidence import tracking
from kanproof.board.ratings import Fidelity
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import Card, Event, Status
from kanproof.model.evidence import Located
from kanproof.model.proof import Proof
from kanproof.model.runs import Run, Usage
from kanproof.store import evidence, links


class CardView(Struct, kw_only=True):
    id: str
    key: str | None
    title: str
    body: str | None
    status: Status
    verified: bool
    proof: Proof | None
    reverted: bool
    landed_commit: str | None
    moved_to: Located | None  # where its work is now, after a rebase or the end of its base
    reason: str | None
    assignee: str | None
    priority: int
    tenant: str | None
    parents: list[str]
    workspace_kind: str
    workspace_path: str | None
    branch_name: str | None
    repo: str | None
    base: str | None
    project_id: str | None
    created_by: str | None
    created_at: int
    updated_at: int
    started_at: int | None
    completed_at: int | None
    scheduled_at: int | None
    result: str | None
    current_run_id: int | None
    block_kind: str | None
    awaits_approval: bool
    skills: list[str]
    model_override: str | None
    goal_mode: bool
    goal_max_turns: int | None
    max_retries: int | None
    max_runtime_seconds: int | None
    budget_usd: float | None
    cost_usd: float | None
    check: str | None
    has_hidden_check: bool
    may_edit: list[str]
    require_approval: bool
    require_proof: bool
    require_qc: bool
    reviewer: str | None
    examiner: str | None
    examines: str | None
    undoes: str | None
    qc_threshold: float
    qc_score: float | None
    rework_count: int
    last_qc_feedback: str | None
    fidelity: Fidelity | None
    session_id: str | None
    workflow_template_id: str | None
    current_step_key: str | None


class RunView(Struct, kw_only=True):
    id: int
    profile: str | None
    lane: str | None
    purpose: str
    for_tests: bool
    status: str
    outcome: str | None
    started_at: int
    ended_at: int | None
    summary: str | None
    error: str | None
    metadata: dict[str, Any] | None
    worker_pid: int | None
    exit_kind: str | None
    exit_code: int | None
    host: str
    usage: Usage | None
    conversation_id: str | None
    step_key: None = None


class EventView(Struct, kw_only=True):
    id: int
    task_id: str | None
    run_id: int | None
    lane: str | None
    kind: str
    actor: str
    payload: dict[str, Any] | None
    created_at: int


def _shared_fields(view: type[Struct], record: type[Struct]) -> tuple[str, ...]:
    return tuple(name for name in view.__struct_fields__ if hasattr(record, name))


_FROM_CARD = _shared_fields(CardView, Card)
_FROM_RUN = _shared_fields(RunView, Run)
_FROM_EVENT = _shared_fields(EventView, Event)


def fields_of(board: Board, card: Card, reasons: WaitReasons | None = None) -> dict[str, Any]:
    return {name: getattr(card, name) for name in _FROM_CARD} | {
        "reason": (reasons or WaitReasons(board)).of(card),
        "base": bases.shown(board, card),
        "proof": evidence.proof_of(board.db, card),
        "reverted": evidence.reverted(board.db, card) is not None,
        "moved_to": tracking.moved_to(board, card),
        "parents": links.parent_ids(board.db, card.id),
        "fidelity": ratings.view(board, card),
        "check": card.check_command,
        "has_hidden_check": card.hidden_check is not None,
    }


def of_card(board: Board, card: Card, reasons: WaitReasons | None = None) -> CardView:
    return CardView(**fields_of(board, card, reasons))


def of_run(run: Run) -> RunView:
    status = {None: "running", "completed": "done"}.get(run.outcome) or str(run.outcome)
    shared = {name: getattr(run, name) for name in _FROM_RUN}
    return RunView(**shared, profile=run.lane, status=status)


def of_event(event: Event) -> EventView:
    return EventView(**{name: getattr(event, name) for name in _FROM_EVENT}, task_id=event.card_id)
