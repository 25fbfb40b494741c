"""The tools that an agent is offered, with the names and shapes that they have in Hermes."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from kanproof.board import operations, views
from kanproof.board.cards import creation, reading
from kanproof.board.context import Board
from kanproof.board.gates import completion
from kanproof.board.operations import CardReply, CardRequest, Reply, Request, operation
from kanproof.board.runs import task_prompt
from kanproof.model.cards import Count, Draft, Priority, Score, Status, WorkspaceKind
from kanproof.model.errors import InvalidInput
from kanproof.model.lifecycle import ANYONE, DOERS, PLANNERS, Role
from kanproof.model.runs import Purpose
from kanproof.store import links

TOOLS = {
    "kanban_show": "tool_show",
    "kanban_list": "tool_list",
    "kanban_create": "tool_create",
    "kanban_link": "link",
    "kanban_comment": "comment",
    "kanban_heartbeat": "heartbeat",
    "kanban_complete": "tool_complete",
    "kanban_block": "block",
    "kanban_unblock": "unblock",
    "kanban_attach": "attach",
    "kanban_attach_url": "attach",
    "kanban_attachments": "attachments",
    "kanban_review": "review",
    "kanban_request_review": "tool_complete",
    "kanban_request_changes": "review",
    "kanban_lanes": "lanes",
    "kanban_rate": "rate",
    "cronjob": "cronjob",
    "codex_lane": "codex_lane",
}


_EVENTS_SHOWN = 50


def offered_to(
    role: Role, purpose: Purpose = "work", *, has_codex: bool = False, may_fetch: bool = False
) -> list[str]:
    """List a role's tools. `may_fetch` is false for a lane that has no other network access."""
    verdicts = ("kanban_review", "kanban_request_changes")
    withheld = {
        *(verdicts if purpose == "fidelity" else ("kanban_rate",)),
        *(() if purpose == "work" else ("kanban_request_review",)),
        *(() if may_fetch and role != "reviewer" else ("kanban_attach_url",)),
        *(() if has_codex else ("codex_lane",)),
        *(("kanban_create", "kanban_link", "cronjob") if purpose == "specify" else ()),
    }
    allowed = (tool for tool, name in TOOLS.items() if role in operations.find(name).roles)
    return [tool for tool in allowed if tool not in withheld]


@operation("tools", ANYONE)
def tools(board: Board, request: Request) -> list[str]:
    """The names of the tools that the caller may use."""
    return offered_to(board.actor.role)


class ShownToAgent(reading.Shown, kw_only=True):
    worker_context: str


@operation("tool_show", ANYONE, reads=True)
def show(board: Board, request: CardRequest) -> ShownToAgent:
    """Read a card: its body, its parents' hand-offs, earlier attempts and the thread."""
    with board.read():
        shown = reading.show(board, reading.RunFilter(task_id=request.task_id))
        shown.events = shown.events[-_EVENTS_SHOWN:]
        context = task_prompt.task_prompt(board, board.card(shown.task.id))
    return ShownToAgent(**msgspec.structs.asdict(shown), worker_context=context)


class ListCards(Request, kw_only=True):
    assignee: str | None = None
    status: Status | None = None
    tenant: str | None = None
    include_archived: bool = False
    limit: Annotated[int, Meta(ge=1, le=200)] = 50


class ListedCard(Struct, kw_only=True):
    id: str
    key: str | None
    title: str
    assignee: str | None
    status: Status
    verified: bool
    reverted: bool
    reason: str | None
    tenant: str | None
    priority: int
    workspace_kind: str
    workspace_path: str | None
    project_id: str | None
    created_by: str | None
    created_at: int
    started_at: int | None
    completed_at: int | None
    current_run_id: int | None
    model_override: str | None
    require_qc: bool
    qc_threshold: float
    qc_score: float | None
    rework_count: int
    parents: list[str]
    children: list[str] = []
    parent_count: int = 0
    child_count: int = 0


class Listed(Reply, kw_only=True):
    tasks: list[ListedCard]
    count: int
    limit: int
    truncated: bool
    next_limit: int | None
    promoted: int = 0  # Hermes promotes cards on reading; here that is never left to do


@operation("tool_list", PLANNERS, reads=True)
def list_cards(board: Board, request: ListCards) -> Listed:
    """List cards, highest priority first, each with the reason that it is not moving."""
    limit = request.limit
    search = reading.Search(**msgspec.structs.asdict(request))
    search.limit = limit + 1
    with board.read():
        found = reading.search(board, search)
        rows = [_row(board, card) for card in found[:limit]]
    more = len(found) > limit
    next_limit = min(limit * 2, 200) if more and limit < 200 else None
    return Listed(tasks=rows, count=len(rows), limit=limit, truncated=more, next_limit=next_limit)


class CreateCard(Request, kw_only=True):
    title: str
    assignee: Annotated[str, Meta(description="A lane that kanban_lanes lists.")] | None = None
    body: Annotated[str, Meta(description="The task and its acceptance criteria.")] | None = None
    parents: Annotated[list[str], Meta(description="Cards that must be done first.")] = []
    tenant: str | None = None
    priority: Priority = 0
    workspace_kind: WorkspaceKind | None = None
    workspace_path: str | None = None
    project: str | None = None
    triage: bool = False
    idempotency_key: str | None = None
    max_runtime_seconds: Count | None = None
    initial_status: Literal["running", "blocked"] = "running"
    skills: Annotated[list[str], Meta(description="Names of skills for its worker.")] = []
    goal_mode: bool = False
    goal_max_turns: Count | None = None
    check: Annotated[str, Meta(description="A command that must pass on the work.")] | None = None
    model: str | None = None
    require_qc: bool = False
    qc_threshold: Score | None = None
    reviewer: str | None = None
    require_approval: bool = False
    require_proof: bool = False
    session_id: str | None = None


class CardCreated(CardReply, kw_only=True):
    reused: bool
    subscribed: bool = False
    warnings: list[str]


@operation("tool_create", DOERS)
def create_card(board: Board, request: CreateCard) -> CardCreated:
    """Create a card for a lane. The same idempotency key returns the same card."""
    fields = msgspec.structs.asdict(request)
    kind, path = fields.pop("workspace_kind"), fields.pop("workspace_path")
    if path and not kind:
        raise InvalidInput("A workspace_path needs a workspace_kind: dir or worktree.")
    if not request.assignee and board.config.default_lane is None:
        raise InvalidInput("Give the card an assignee: one of the lanes that kanban_lanes lists.")
    draft = Draft(
        workspace=f"{kind}:{path}" if path else kind,
        max_runtime=fields.pop("max_runtime_seconds"),
        goal=fields.pop("goal_mode"),
        **fields,
    )
    created = creation.create(board, draft)
    return CardCreated(
        task_id=created.id, status=created.status, reused=created.reused, warnings=created.warnings
    )


@operation("tool_complete", DOERS)
def complete(board: Board, request: completion.Complete) -> completion.Completed:
    return completion.complete(board, with_summary(request))


def with_summary(request: completion.Complete) -> completion.Complete:
    if not (request.summary or request.result):
        raise InvalidInput("Give a summary: what you changed, tested and decided.")
    return request


complete.__doc__ = completion.complete.__doc__


def _row(board: Board, card: views.CardView) -> ListedCard:
    row = msgspec.convert(card, ListedCard, from_attributes=True)
    row.children = links.child_ids(board.db, card.id)
    row.parent_count, row.child_count = len(row.parents), len(row.children)
    return row
