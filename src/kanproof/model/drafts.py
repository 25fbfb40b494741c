"""What someone asks for when they create a card, from any surface or plan."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31, description="Higher runs first.")]
Score = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Size = Annotated[int, Meta(ge=0, le=2**62)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]


class Draft(Struct, kw_only=True, forbid_unknown_fields=True):
    title: str
    body: str | None = None
    assignee: str | None = None
    parents: list[str] = []
    workspace: str | None = None  # scratch, dir:PATH, worktree or worktree:PATH
    branch: str | None = None
    base: str | None = None  # in place of the config's
    project: str | None = None
    tenant: str | None = None
    priority: Priority = 0
    triage: bool = False
    initial_status: Literal["running", "blocked"] = "running"  # "running" means "as usual"
    idempotency_key: str | None = None
    created_by: str | None = None
    session_id: str | None = None
    max_runtime: int | str | None = None
    max_retries: Count | None = None
    budget_usd: Dollars | None = None
    model: str | None = None
    skills: list[str] = []
    goal: bool = False
    goal_max_turns: Count | None = None
    check: str | None = None
    hidden_check: str | None = None
    may_edit: list[str] = []
    require_qc: bool = False
    qc_threshold: Score | None = None
    reviewer: str | None = None
    require_approval: bool = False


class PlanEntry(Struct, kw_only=True, forbid_unknown_fields=True):
    """One card of a plan. Its draft's `parents` are plan keys or card ids."""

    key: str
    draft: Draft
    place: str  # such as "TODO.md:12", for messages
