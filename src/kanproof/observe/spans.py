"""A span, and the one that each kind of event makes by itself.

An agent's turn and its tool calls as spans, by OpenTelemetry's conventions for agents.
"""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from kanproof.model.cards import Event
from kanproof.model.runs import ToolCall

Status = Literal["ok", "error", "unset"]
Facts = dict[str, str | int | float | bool]


class SpanIds(Struct, frozen=True):
    """Where a span stands: its own ids, and the run whose trace that is."""

    trace_id: str
    span_id: str
    run_id: int | None = None
    lane: str | None = None


class Span(Struct, kw_only=True):
    name: str
    place: SpanIds
    parent_id: str | None
    event_id: int  # the span is whole, and never changes, once this event is logged
    start_ns: int
    end_ns: int
    status: Status = "ok"
    facts: Facts = {}  # ours, by their names without the prefix
    text: dict[str, str] = {}  # likewise, for what people and agents wrote
    standard: Facts = {}  # by their names in OpenTelemetry's conventions
    follows: SpanIds | None = None  # on a root: the root of the card's previous run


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


def shaped(shape: Shape, event: Event, place: SpanIds, parent_id: str | None) -> Span:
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


_PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}


def within(place: SpanIds, *names: object) -> SpanIds:
    """Another span of the same trace. Its id comes from stored facts, so it is always the same."""
    digest = sha256(repr((place.trace_id, *names)).encode()).hexdigest()
    return replace(place, span_id=digest[:16])


class Turn(Struct):
    """One that has begun."""

    root: SpanIds
    began: Event  # its `spawned`
    outcome: str | None = None

    @property
    def place(self) -> SpanIds:
        return within(self.root, self.began.id, "turn")

    def spans(self, ended: Event, calls: Sequence[ToolCall]) -> Iterator[Span]:
        spawned, told = self.began.payload or {}, ended.payload or {}
        usage, agent = told.get("usage") or {}, spawned.get("agent")
        conventional = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.root.lane,
            "gen_ai.provider.name": _PROVIDERS.get(agent, agent) if agent else None,
            "gen_ai.request.model": spawned.get("model"),
            "gen_ai.conversation.id": told.get("conversation_id"),
        }
        if usage:
            conventional |= {
                "gen_ai.usage.input_tokens": usage["input_tokens"] + usage["cached_tokens"],
                "gen_ai.usage.cache_read.input_tokens": usage["cached_tokens"],
                "gen_ai.usage.output_tokens": usage["output_tokens"],
            }
        outcome = self.outcome or told.get("outcome")
        yield Span(
            name=f"invoke_agent {self.root.lane}",
            place=self.place,
            parent_id=self.root.span_id,
            event_id=ended.id,
            start_ns=moment(self.began),
            end_ns=max(moment(ended), moment(self.began)),
            status="unset",
            facts=known({"outcome": outcome, "cost_usd": usage.get("cost_usd")}),
            standard=known(conventional),
        )
        for number, call in enumerate(calls):
            yield self._call(ended, number, call)

    def _call(self, ended: Event, number: int, call: ToolCall) -> Span:
        return Span(
            name=f"execute_tool {call.name}",
            place=within(self.root, ended.id, "tool", number),
            parent_id=self.place.span_id,
            event_id=ended.id,
            start_ns=round(call.started_at * 1e6) * 1000,
            end_ns=round(max(call.ended_at, call.started_at) * 1e6) * 1000,
            status="error" if call.failed else "unset",
            standard={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name},
        )
