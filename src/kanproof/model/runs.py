"""A run is one attempt at a card."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

Purpose = Literal["work", "review", "fidelity", "specify", "decompose"]
Outcome = Literal[
    "completed",
    "blocked",
    "scheduled",
    "reviewed",
    "crashed",
    "timed_out",
    "spawn_failed",
    "stale",
    "reclaimed",
    "rate_limited",
    "lane_paused",
    "out_of_budget",
]
ExitKind = Literal[
    "clean_exit",
    "nonzero_exit",
    "signaled",
    "rate_limited",
    "timed_out",
    "stopped",
    "over_limit",
    "spawn_failed",
    "unknown",
]

CLOCK_SLACK = 60  # seconds by which a clock may be corrected, and not count as set back
RATE_LIMITED_EXIT = 75
DEFAULT_FAILURE_LIMIT = 2


class Usage(Struct, kw_only=True):
    """What one run used. Input tokens leave out the cached ones."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    @staticmethod
    def total(parts: "Sequence[Usage]") -> "Usage | None":
        costs = [part.cost_usd for part in parts if part.cost_usd is not None]
        whole = Usage(
            input_tokens=sum(part.input_tokens for part in parts),
            cached_tokens=sum(part.cached_tokens for part in parts),
            output_tokens=sum(part.output_tokens for part in parts),
            cost_usd=sum(costs) if costs else None,
        )
        return whole if parts else None


class Spending(Struct, frozen=True):
    """What a lane's runs have used. A run is unpriced if it used tokens and reported no cost."""

    reported_usd: float | None
    priced_tokens: int
    unpriced_runs: int
    unpriced_tokens: int

    @property
    def estimated_usd(self) -> float | None:
        """Estimate the unpriced runs' cost from what a token cost in the others."""
        if not (self.reported_usd and self.priced_tokens and self.unpriced_tokens):
            return None
        return self.reported_usd / self.priced_tokens * self.unpriced_tokens


def reported_costs(by_lane: dict[str, Spending]) -> dict[str, float]:
    """Return each lane's reported cost, leaving out estimates and lanes with none."""
    return {lane: it.reported_usd for lane, it in by_lane.items() if it.reported_usd is not None}


TroubleKind = Literal["usage_limit", "outage", "failing", "login", "no_board", "unpriced", "config"]
OUTAGES = ("outage", "failing")  # told by the agent, or by runs that fail before any work


class LaneTrouble(Struct, frozen=True, kw_only=True):
    """A fault of the lane, not of the card: it pauses the lane and spends no retry."""

    kind: TroubleKind
    detail: str
    until: int | None = None  # where the agent says when its limit resets


class ToolCall(Struct, kw_only=True):
    """One use of a tool by an agent. Times are epoch seconds."""

    name: str
    started_at: float
    ended_at: float
    failed: bool = False


class WorkerExit(Struct, kw_only=True):
    """How a worker's processes ended, as its supervisor saw it."""

    kind: ExitKind
    code: int | None = None  # the exit status, or the number of the signal
    detail: str | None = None
    trouble: LaneTrouble | None = None
    usage: Usage | None = None
    conversation_id: str | None = None
    tool_calls: tuple[ToolCall, ...] = ()
    last_message: str | None = None  # None from a plain program, which has only its output
    last_error: str | None = None
    out_of_budget: bool = False
    filled_disk: bool = False
    refused_hosts: tuple[str, ...] = ()  # as entries of `network` that would allow them
    unreachable_hosts: tuple[str, ...] = ()  # allowed, but the sandbox could not connect to them
    machine_lost: bool = False  # or cut off from the board, which is no fault of the card's
    git_failed: bool = False  # not the card's fault either
    storage_failed: bool = False  # nor is a disk that something else has filled
    bad_config: bool = False  # the agent cannot start with its settings
    changed_nothing: bool = False  # it failed, and is known to have left its workspace as it was


class Run(Struct, kw_only=True):
    """A run is *open* until it has an outcome, and *live* until its processes are gone."""

    id: int
    card_id: str
    lane: str | None
    purpose: Purpose = "work"
    for_tests: bool = False  # it answers a request for tests, so its summary is no hand-off
    supervised: bool = False  # False for a claim made by hand
    host: str
    machine: str | None = None  # which holds it, on a shared board. None until Ray has placed it
    directory: str | None = None  # holds the lock that proves its supervisor alive
    trace_parent: str
    failure_limit: int = DEFAULT_FAILURE_LIMIT
    max_runtime_seconds: int | None = None
    lease_seconds: int
    lease_expires_at: int
    started_at: int
    began_at: int | None = None  # when its supervisor took it over
    last_heartbeat_at: int | None = None
    worker_pid: int | None = None
    ended_at: int | None = None
    live: bool = False
    reported: bool = False  # a dispatcher pass has reported its end
    outcome: Outcome | None = None
    summary: str | None = None
    metadata: dict[str, Any] | None = None
    error: str | None = None
    exit_kind: ExitKind | None = None
    exit_code: int | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    conversation_id: str | None = None

    @property
    def is_open(self) -> bool:
        return self.ended_at is None


class LanePause(Struct, kw_only=True):
    lane: str
    kind: str
    reason: str
    paused_at: int
    until: int | None  # None waits for a person
    strikes: int = 1
