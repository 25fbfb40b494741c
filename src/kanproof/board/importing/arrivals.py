"""One of Hermes's cards, whole, as records of ours that are not yet stored."""

from typing import Any, get_args

from msgspec import Struct

from kanproof.board.cards.blocking import FOR_A_PERSON
from kanproof.board.cards.notes import as_reason
from kanproof.board.cards.routing import lane_name, vet_lanes
from kanproof.board.context import Board
from kanproof.board.importing import history
from kanproof.board.importing.notes import Warn
from kanproof.board.importing.places import Settler
from kanproof.board.importing.rows import Row
from kanproof.board.importing.sources import SourceCard
from kanproof.model import limits
from kanproof.model.cards import (
    FINISHED,
    REVIEW_REQUIRED,
    BlockKind,
    Card,
    Comment,
    Event,
    Status,
)
from kanproof.model.errors import KanproofError
from kanproof.model.imports import DONE_IN_HERMES
from kanproof.model.runs import Run
from kanproof.repo.locate import check_branch_name
from kanproof.skills.library import is_path

_SAME: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready", "blocked", "done", "archived")
_STATUSES: dict[str, Status] = {status: status for status in _SAME}
_STATUSES |= {"running": "ready", "review": "qc_review"}
_BLOCK_KINDS: dict[str | None, BlockKind] = {kind: kind for kind in get_args(BlockKind)}
_STOPS = ("blocked", "block_loop_detected", "gave_up", "scheduled")
_RELEASES = ("unblocked", "promoted", "promoted_manual", "claimed")
_LANDS_NOTHING = "Approving it lands nothing. Merge Hermes's branch yourself, or run it again."
# A claim is in its run too, and the count of blocks in their events.
_REPEATED = (
    *("id", "claim_lock", "claim_expires", "worker_pid", "last_heartbeat_at", "current_run_id"),
    "block_recurrences",
)


class Arrival(Struct):
    card: Card
    runs: list[Run]
    events: list[Event]
    comments: list[Comment]
    was: dict[str, Any]  # what Hermes had and the card does not, for the event of its import

    @property
    def is_on_offer(self) -> bool:
        card = self.card
        is_held = card.status == "blocked" and str(card.reason).lower().startswith(REVIEW_REQUIRED)
        return card.status == "qc_review" or is_held


def translate(
    board: Board, source: SourceCard, card_id: str, settler: Settler, warn: Warn
) -> Arrival:
    row, tables, now = Row("The card", source.row, warn), source.tables, board.now()
    status = row.text("status") or "none"
    card = _card(row, card_id, status, now)
    arrival = Arrival(
        card,
        [history.run_from(Row("A run", run, warn), card, now) for run in tables["task_runs"]],
        [history.event_from(Row("An event", each, warn), card) for each in tables["task_events"]],
        [history.comment_from(Row("A comment", c, warn), card) for c in tables["task_comments"]],
        {"from_status": status},
    )
    moments = [card.completed_at or 0, *(event.created_at for event in arrival.events)]
    card.updated_at = max(card.created_at, *moments)
    _explain(arrival, row)
    _place(arrival, row, settler)
    card.skills = skills_from(row)
    if card.status not in FINISHED:
        for warning in vet_lanes(board, card.assignee):
            warn(warning)
    row.skip(*_REPEATED)
    for name, value in row.rest().items():
        warn(f"Kanproof has no field {name}. Its value is in the card's `imported` event.")
        arrival.was.setdefault("fields", {})[name] = value
    return arrival


def skills_from(row: Row) -> list[str]:
    """A path would be read into a prompt, and in Hermes an agent may have written it."""
    named = row.names("skills")
    for path in filter(is_path, named):
        row.warn(f"Its skill '{path}' was left out: here that would name a file.")
    return [name for name in dict.fromkeys(named) if not is_path(name)]


def _card(row: Row, card_id: str, status: str, now: int) -> Card:
    if status == "running":
        row.warn("It was running in Hermes, and is back in line. Stop its worker there.")
    elif status not in _STATUSES:
        row.warn(f"Its status '{status}' is unknown, so it is in triage.")
    created_at = row.moment("created_at") or now
    return Card(
        id=card_id,
        title=row.text("title", limits.TITLE_BYTES) or "(untitled)",
        status=_STATUSES.get(status, "triage"),
        created_at=created_at,
        updated_at=created_at,
        body=row.text("body", limits.BODY_BYTES),
        assignee=lane_name(row.text("assignee")),
        priority=row.number("priority", least=-(2**31)) or 0,
        tenant=row.text("tenant"),
        project_id=row.text("project_id"),
        session_id=row.text("session_id"),
        workflow_template_id=row.text("workflow_template_id"),
        current_step_key=row.text("current_step_key"),
        idempotency_key=row.text("idempotency_key", limits.TITLE_BYTES) or None,
        created_by=row.text("created_by"),
        started_at=row.moment("started_at"),
        completed_at=row.moment("completed_at"),
        result=row.text("result", limits.NOTE_BYTES),
        model_override=row.text("model_override"),
        goal_mode=bool(row.number("goal_mode")),
        goal_max_turns=row.number("goal_max_turns", least=1),
        max_runtime_seconds=row.number("max_runtime_seconds", 1, limits.LONGEST_DURATION),
        max_retries=row.number("max_retries", least=1),
        consecutive_failures=max(
            row.number("consecutive_failures") or 0, row.number("spawn_failures") or 0
        ),
    )


def _explain(arrival: Arrival, row: Row) -> None:
    """Give the card what goes with its status here."""
    card, kind = arrival.card, _BLOCK_KINDS.get(row.text("block_kind"))
    errors = [
        row.text(name, limits.NOTE_BYTES) for name in ("last_failure_error", "last_spawn_error")
    ]
    if error := next(filter(None, errors), None):
        arrival.was["last_failure_error"] = error
    said = _why_stopped(arrival)
    match card.status:
        case "done":
            card.completed_at, card.reason = card.completed_at or card.updated_at, DONE_IN_HERMES
        case "archived":
            card.reason = DONE_IN_HERMES if card.completed_at else "It was archived in Hermes."
        case "blocked":
            card.reason, card.block_kind = (
                as_reason(said or error or "It was blocked in Hermes."),
                kind,
            )
            has_asked = kind is None and any(run.outcome == "blocked" for run in arrival.runs[-1:])
            card.needs_person = arrival.is_on_offer or kind in FOR_A_PERSON or has_asked
        case "scheduled":
            card.scheduled_at = row.moment("scheduled_at")
            card.reason = as_reason(said or "It was set aside in Hermes, until it is unblocked.")
        case "triage" if said:
            card.reason = as_reason(said)
        case "qc_review":
            card.require_qc = True
    if card.status not in FINISHED:
        card.completed_at = None  # Hermes's dashboard leaves it on a card that it reopens


def _why_stopped(arrival: Arrival) -> str | None:
    for event in reversed(arrival.events):
        if event.kind in _STOPS:
            payload = event.payload or {}
            return payload.get("reason") or payload.get("error")
        if event.kind in _RELEASES:
            break
    return next((r.summary for r in arrival.runs[-1:] if r.outcome == arrival.card.status), None)


def _place(arrival: Arrival, row: Row, settler: Settler) -> None:
    card, kind = arrival.card, row.text("workspace_kind") or "scratch"
    path, branch = row.text("workspace_path", limits.TITLE_BYTES) or None, row.text("branch_name")
    fault = settler.settle(card, kind, path, row.warn)
    if fault and card.status in ("ready", "todo"):
        card.status, card.reason = "blocked", as_reason(fault)
    if branch and card.is_code and branch != card.base and _is_branch(branch):
        card.branch_name = branch
    theirs = {"workspace_kind": kind, "workspace_path": path, "branch_name": branch}
    arrival.was |= {name: value for name, value in theirs.items() if value != getattr(card, name)}
    if branch and card.branch_name is None:
        row.warn("Its branch's name cannot be used here. It is in the card's `imported` event.")
    if arrival.is_on_offer and card.is_code:
        row.warn(_LANDS_NOTHING)
        card.reason = f"{card.reason or 'It was in review in Hermes.'} ({_LANDS_NOTHING})"


def _is_branch(name: str) -> bool:
    try:
        check_branch_name(name)
    except KanproofError:
        return False
    return True
