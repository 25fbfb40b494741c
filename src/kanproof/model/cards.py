"""A card, and what hangs on it."""

from typing import Any, Literal, get_args

from msgspec import Struct

Status = Literal[
    "triage",
    "todo",
    "scheduled",
    "ready",
    "running",
    "blocked",
    "qc_review",
    "landing",
    "done",
    "cancelled",
    "archived",
]
STATUSES: tuple[Status, ...] = get_args(Status)
FINISHED: tuple[Status, ...] = ("done", "cancelled", "archived")
TRAILER = "Kanproof-Card"  # names the card in the message of the commit that lands it

WorkspaceKind = Literal["scratch", "dir", "worktree"]
# A card's base is its own, or the config's, or the branch that was checked out when it was made.
BaseSource = Literal["card", "config", "checkout"]
BlockKind = Literal["dependency", "needs_input", "capability", "transient"]

REVIEW_REQUIRED = "review-required:"
DEFAULT_QC_THRESHOLD = 0.7


class Card(Struct, kw_only=True):
    """One row of the board. Times are epoch seconds."""

    id: str
    title: str
    status: Status
    created_at: int
    updated_at: int
    key: str | None = None
    body: str | None = None
    assignee: str | None = None
    priority: int = 0
    tenant: str | None = None
    project_id: str | None = None
    idempotency_key: str | None = None
    created_by: str | None = None
    created_by_run: int | None = None
    started_at: int | None = None
    completed_at: int | None = None  # set only by reaching done, and kept by archiving
    scheduled_at: int | None = None
    result: str | None = None
    session_id: str | None = None  # of the agent that asked for it
    workflow_template_id: str | None = None  # these two come only with an imported card
    current_step_key: str | None = None

    workspace_kind: WorkspaceKind = "scratch"
    workspace_path: str | None = None
    repo: str | None = None
    base: str | None = None
    base_source: BaseSource = "checkout"
    branch_name: str | None = None
    config_path: str | None = None  # where its landing rules were when it was created

    model_override: str | None = None
    skills: list[str] = []
    goal_mode: bool = False
    goal_max_turns: int | None = None
    max_runtime_seconds: int | None = None
    max_retries: int | None = None
    budget_usd: float | None = None

    check_command: str | None = None
    hidden_check: str | None = None
    may_edit: list[str] = []
    require_approval: bool = False
    require_qc: bool = False
    qc_threshold: float = DEFAULT_QC_THRESHOLD
    reviewer: str | None = None
    rules_seal: str | None = None  # a signature on the fields in `store.seals.RULES`

    reason: str | None = None  # as stored; `board.reasons` works out the rest on reading
    block_kind: BlockKind | None = None
    needs_person: bool = False  # no agent may move it
    current_run_id: int | None = None
    runs_spent: int = 0
    consecutive_failures: int = 0
    send_backs: int = 0
    rework_count: int = 0
    qc_score: float | None = None
    last_qc_feedback: str | None = None
    cost_usd: float | None = None

    hand_in_id: int | None = None  # the evidence of the work on offer starts here
    moving_base_to: str | None = None  # the base may or may not be at this commit yet
    landed_commit: str | None = None
    verified: bool = False

    @property
    def is_code(self) -> bool:
        return self.workspace_kind == "worktree"

    @property
    def default_branch(self) -> str:
        return f"kanproof/{self.id}"

    @property
    def awaits_forge(self) -> bool:
        """Its reason names something that needs no person, such as CI that is still running."""
        return self.status in ("landing", "done") and self.block_kind == "transient"

    @property
    def awaits_approval(self) -> bool:
        return self.status == "blocked" and self.needs_person and self.hand_in_id is not None


class Comment(Struct, kw_only=True):
    id: int
    card_id: str
    author: str
    body: str
    created_at: int


class Attachment(Struct, kw_only=True):
    id: int
    card_id: str
    filename: str
    content_type: str | None
    size: int
    uploaded_by: str
    created_at: int


class Event(Struct, kw_only=True):
    id: int
    card_id: str | None  # None where it concerns a lane or a schedule
    run_id: int | None
    lane: str | None
    kind: str
    actor: str
    payload: dict[str, Any] | None
    created_at: int
    microseconds: int = 0  # past `created_at`
