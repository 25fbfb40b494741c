"""A span, and the one that each kind of event makes by itself."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from kanproof.model.cards import Event

Status = Literal["ok", "error", "unset"]
Facts = dict[str, str | int | float | bool]


class Place(Struct, frozen=True):
    """Where a span stands: its own ids, and the run whose trace that is."""

    trace_id: str
    span_id: str
    run_id: int | None = None
    lane: str | None = None


class Span(Struct, kw_only=True):
    name: str
    place: Place
    parent_id: str | None
    event_id: int  # the span is whole, and never changes, once this event is logged
    start_ns: int
    end_ns: int
    status: Status = "ok"
    facts: Facts = {}  # ours, by their names without the prefix
    text: dict[str, str] = {}  # likewise, for what people and agents wrote
    standard: Facts = {}  # by their names in OpenTelemetry's conventions
    follows: Place | None = None  # on a root: the root of the card's previous run


class Shape(Struct, frozen=True):
    """`facts` and `text` name the keys of the event's payload that go on the span."""

    name: str
    event: str
    facts: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    status: Status = "ok"


CLAIM = Shape("claim", "claimed")
SPAWN = Shape("spawn", "spawned", ("pid",))
BLOCK = Shape("block", "blocked", ("kind",), ("reason", "error", "feedback"))
EXIT = Shape("worker_exit", "worker_exited", ("pid", "exit_kind", "exit_code", "outcome"))
CHECK = Shape("check", "checked", ("check", "result", "commit"))
LAND = Shape("land", "landing_ended", ("commit", "base"), ("reason",))
VERDICT = Shape("verdict", "judged", ("commit",))
_COMPLETE = Shape("complete", "completed", ("commit",), ("summary",))
_REVIEW = ("score", "threshold"), ("feedback",)

SHAPES: dict[str, Shape] = {
    "completed": _COMPLETE,
    "completed_awaiting_qc": _COMPLETE,
    "completion_blocked_hallucination": Shape(
        "claim_refused", "claim_refused", (), ("phantom_artifacts",), "error"
    ),
    "blocked": BLOCK,
    "stale": Shape("stale_claim", "stale_claim", ("pid",), ("error",)),
    "timed_out": Shape("timeout", "timed_out", ("pid", "limit_seconds"), (), "error"),
    "gave_up": Shape("breaker", "gave_up", ("failures", "trigger_outcome"), ("error",), "error"),
    "lane_paused": Shape("lane_pause", "lane_paused", ("cause", "until"), ("reason",)),
    "qc_approved": Shape("review", "qc_approved", *_REVIEW),
    "qc_rejected": Shape("review", "qc_rejected", *_REVIEW),
    "goal_reviewed": Shape("review", "goal_reviewed", ("approved", "score"), ("feedback",)),
    "codex_lane": Shape("codex_lane", "delegated", ("result",)),
    "specified": Shape("triage", "specified"),
    "decomposed": Shape("triage", "decomposed"),
    "triage_declined": Shape("triage", "triage_declined", (), ("reason",)),
    "pull_opened": Shape("pull_request", "pull_opened", ("number", "url", "commit")),
    "pull_updated": Shape("pull_request", "pull_updated", ("number", "url", "commit")),
    "approved": Shape("approve", "approved", ("commit",)),
    "unblocked": Shape("unblock", "unblocked"),
    "reclaimed": Shape("reclaim", "reclaimed", ("manual",), ("reason",)),
    "cancelled": Shape("cancel", "cancelled", (), ("reason",)),
    "deployed": Shape("deploy", "deployed", ("commit",)),
    "deploy_stopped": Shape("deploy", "deploy_stopped", (), ("reason",), "error"),
    "rated": Shape("rate", "rated", ("rating",), ("reasons",)),
    "tampering_detected": Shape("tampering", "tampering_detected", (), ("reason",), "error"),
}
_RENAMED = {"pid": "worker_pid", "kind": "block_kind", "error": "reason"}
_CONVENTIONS = {"commit": "vcs.ref.head.revision", "base": "vcs.ref.base.name"}


def moment(event: Event) -> int:
    """In nanoseconds."""
    return event.created_at * 10**9 + event.microseconds * 1000


def shaped(shape: Shape, event: Event, place: Place, parent_id: str | None) -> Span:
    payload = event.payload or {}
    facts = known({_RENAMED.get(key, key): payload.get(key) for key in shape.facts})
    if shape is _COMPLETE or shape is BLOCK:
        facts["outcome"] = shape.event
    return Span(
        name=f"kanban.{shape.name}",
        place=place,
        parent_id=parent_id,
        event_id=event.id,
        start_ns=moment(event),
        end_ns=moment(event),
        status=shape.status,
        facts={"event": shape.event, **facts},
        text={_RENAMED.get(k, k): _spelled(payload[k]) for k in shape.text if payload.get(k)},
        standard={name: facts[key] for key, name in _CONVENTIONS.items() if key in facts},
    )


def known(facts: Mapping[str, Any]) -> Facts:
    """A span has no way to say null."""
    return {name: value for name, value in facts.items() if value is not None}


def _spelled(value: str | list[dict[str, str]]) -> str:
    if isinstance(value, str):
        return value
    return ", ".join(f"{claim['kind']}:{claim['id']}" for claim in value)
