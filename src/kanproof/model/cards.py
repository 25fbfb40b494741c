"""The records of a board: cards, what is attached to them, drafts of them, and scheduled jobs."""

from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct

from kanproof.model.events import EventKind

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
# The forge needs no person. Git and the cluster may recover by themselves. A repair is a person's.
WaitReason = Literal["forge", "git", "cluster", "repair"]

REVIEW_REQUIRED = "review-required:"
DEFAULT_QC_THRESHOLD = 0.7
NO_EXAMINER = "none"  # as a card's examiner, whatever the config says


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
    require_proof: bool = False
    require_qc: bool = False
    qc_threshold: float = DEFAULT_QC_THRESHOLD
    reviewer: str | None = None
    examiner: str | None = None  # the lane, in place of the config's
    examines: str | None = None  # the card whose acceptance tests this one writes
    undoes: str | None = None  # the card whose landed work this one takes off the base
    rules_seal: str | None = None  # a signature on the fields in `store.seals.RULES`

    reason: str | None = None  # as stored; `board.wait_reasons` works out the rest on reading
    waits_for: WaitReason | None = None  # what code branches on; `reason` is for people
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
    first_hand_in_id: int | None = None  # lands after all, if asking for tests comes to nothing
    moving_base_to: str | None = None  # the base may or may not be at this commit yet
    landed_commit: str | None = None
    verified: bool = False

    @property
    def is_code(self) -> bool:
        return self.workspace_kind == "worktree"

    @property
    def persons_check(self) -> str | None:
        """Its own check, unless an agent made the card. Only then may it open a script."""
        return None if self.created_by_run else self.check_command

    @property
    def default_branch(self) -> str:
        return f"kanproof/{self.id}"

    @property
    def awaits_forge(self) -> bool:
        """Whether it waits for something that needs no person, such as running CI."""
        return self.waits_for == "forge"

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
    kind: EventKind  # or, in imported history, one that only Hermes has
    actor: str
    payload: dict[str, Any] | None
    created_at: int
    microseconds: int = 0  # past `created_at`


Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31, description="Higher runs first.")]
Score = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Size = Annotated[int, Meta(ge=0, le=2**62)]
Dollars = Annotated[float, Meta(gt=0, le=1e9)]


class Draft(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request to create a card, from any interface or plan."""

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
    examiner: str | None = None
    require_approval: bool = False
    require_proof: bool = False


class PlanEntry(Struct, kw_only=True, forbid_unknown_fields=True):
    """One card of a plan. Its draft's `parents` are plan keys or card ids."""

    key: str  # unique in its plan: its `id`, or else its title, with its headings if that repeats
    draft: Draft
    place: str  # such as "TODO.md:12", for messages
    id: str | None = None  # as the file gives it: "T004", "2.1", a TOML `key`
    headings: list[str] = []  # of its section, outermost first, without the plan's title
    boxes: list[int] = []  # the lines, from 1, whose first `[ ]` is ticked to mark it done
    parent_boxes: list[int] = []  # those of the tasks that it is a subtask of


class Artifact(Struct, frozen=True, forbid_unknown_fields=True):
    kind: str
    id: str


class Claim(Struct, frozen=True):
    """What a verifier is asked: whether the artifact `id`, of this `kind`, exists."""

    kind: str
    id: str
    card_id: str
    workspace: str | None


RatingValue = Literal["met", "partial", "unmet"]


class Rating(Struct, kw_only=True):
    id: int  # that of the hand-in's evidence
    card_id: str
    lane: str
    rating: RatingValue
    reasons: str
    created_at: int


IMPORTED: EventKind = "imported"  # the kind of the event that ends a card's imported history
HERMES_HISTORY = "hermes (imported)"  # the actor of that history, for which nobody is notified
DONE_IN_HERMES = "It was done in Hermes, so there is no evidence to verify."


JobState = Literal["scheduled", "paused", "completed", "removed"]


class Schedule(Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: Literal["once", "interval", "days", "cron"]
    text: str  # as it is shown
    tz: str
    start: int = 0  # the one firing, or the moment from which intervals are counted
    seconds: int = 0
    expression: str = ""


class Job(Struct, kw_only=True):
    """A template from which the board creates a card each time its schedule fires."""

    id: str
    name: str
    state: JobState
    schedule: Schedule
    template: Card  # checked against its maker's rights once, then copied at each firing
    created_at: int
    idempotency_key: str | None = None
    created_by_run: int | None = None
    created_by_card: str | None = None
    next_run_at: int | None = None
    last_run_at: int | None = None
    last_card_id: str | None = None
    repeat: int | None = None  # how many cards the schedule may make; None is no limit
    fired: int = 0  # how many it has made
    skipped: int = 0  # due times passed over since the last card, which was still open
    paused_at: int | None = None
    paused_reason: str | None = None
