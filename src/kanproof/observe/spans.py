"""The span that each kind of event makes, and the spans of an agent's turn."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from kanproof.model.cards import Event
from kanproof.model.events import COMPLETIONS, EventKind
from kanproof.model.runs import ToolCall

Status = Literal["ok", "error", "unset"]
Facts = dict[str, str | int | float | bool]


class SpanIds(Struct, frozen=True):
    """A span's ids, and the run whose trace it is in."""

    trace_id: str
    span_id: str
    run_id: int | None = None
    lane: str | None = None


class Span(Struct, kw_only=True):
    name: str
    ids: SpanIds
    parent_id: str | None
    event_id: int  # the span is whole, and never changes, once this event is logged
    start_ns: int
    end_ns: int
    status: Status = "ok"
    facts: Facts = {}  # ours, by their names without the prefix
    text: dict[str, str] = {}  # likewise, for what people and agents wrote
    standard: Facts = {}  # by their names in OpenTelemetry's conventions
    follows: SpanIds | None = None  # on a root: the root of the card's previous run


class SpanTemplate(Struct, frozen=True):
    """`facts` and `text` name the keys of the event's payload that go on the span."""

    name: str
    event: str
    facts: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    status: Status = "ok"


CLAIM = SpanTemplate("claim", "claimed")
SPAWN = SpanTemplate("spawn", "spawned", ("pid",))
BLOCK = SpanTemplate("block", "blocked", ("kind",), ("reason", "error", "feedback"))
EXIT = SpanTemplate("worker_exit", "worker_exited", ("pid", "exit_kind", "exit_code", "outcome"))
CHECK = SpanTemplate("check", "checked", ("check", "result", "commit"))
LAND = SpanTemplate("land", "landing_ended", ("commit", "base"), ("reason",))
VERDICT = SpanTemplate("verdict", "judged", ("commit",))
_COMPLETE = SpanTemplate("complete", "completed", ("commit",), ("summary",))
_REVIEW = ("score", "threshold"), ("feedback",)

TEMPLATES: dict[EventKind, SpanTemplate] = {
    **dict.fromkeys(COMPLETIONS, _COMPLETE),
    "completion_blocked_hallucination": SpanTemplate(
        "claim_refused", "claim_refused", (), ("phantom_artifacts",), "error"
    ),
    "blocked": BLOCK,
    "stale": SpanTemplate("stale_claim", "stale_claim", ("pid",), ("error",)),
    "timed_out": SpanTemplate("timeout", "timed_out", ("pid", "limit_seconds"), (), "error"),
    "gave_up": SpanTemplate(
        "breaker", "gave_up", ("failures", "trigger_outcome"), ("error",), "error"
    ),
    "lane_paused": SpanTemplate("lane_pause", "lane_paused", ("cause", "until"), ("reason",)),
    "qc_approved": SpanTemplate("review", "qc_approved", *_REVIEW),
    "qc_rejected": SpanTemplate("review", "qc_rejected", *_REVIEW),
    "goal_reviewed": SpanTemplate("review", "goal_reviewed", ("approved", "score"), ("feedback",)),
    "codex_lane": SpanTemplate("codex_lane", "delegated", ("result",)),
    "specified": SpanTemplate("triage", "specified"),
    "decomposed": SpanTemplate("triage", "decomposed"),
    "triage_declined": SpanTemplate("triage", "triage_declined", (), ("reason",)),
    "pull_opened": SpanTemplate("pull_request", "pull_opened", ("number", "url", "commit")),
    "pull_updated": SpanTemplate("pull_request", "pull_updated", ("number", "url", "commit")),
    "approved": SpanTemplate("approve", "approved", ("commit",)),
    "unblocked": SpanTemplate("unblock", "unblocked"),
    "reclaimed": SpanTemplate("reclaim", "reclaimed", ("manual",), ("reason",)),
    "cancelled": SpanTemplate("cancel", "cancelled", (), ("reason",)),
    "deployed": SpanTemplate("deploy", "deployed", ("commit",)),
    "deploy_stopped": SpanTemplate("deploy", "deploy_stopped", (), ("reason",), "error"),
    "rated": SpanTemplate("rate", "rated", ("rating",), ("reasons",)),
    "tampering_detected": SpanTemplate("tampering", "tampering_detected", (), ("reason",), "error"),
}
_RENAMED = {"pid": "worker_pid", "kind": "block_kind", "error": "reason"}
_CONVENTIONS = {"commit": "vcs.ref.head.revision", "base": "vcs.ref.base.name"}


def time_ns(event: Event) -> int:
    return event.created_at * 10**9 + event.microseconds * 1000


def span_of(template: SpanTemplate, event: Event, ids: SpanIds, parent_id: str | None) -> Span:
    payload = event.payload or {}
    facts = without_nulls({_RENAMED.get(key, key): payload.get(key) for key in template.facts})
    if template is _COMPLETE or template is BLOCK:
        facts["outcome"] = template.event
    return Span(
        name=f"kanban.{template.name}",
        ids=ids,
        parent_id=parent_id,
        event_id=event.id,
        start_ns=time_ns(event),
        end_ns=time_ns(event),
        status=template.status,
        facts={"event": template.event, **facts},
        text={_RENAMED.get(k, k): _as_text(payload[k]) for k in template.text if payload.get(k)},
        standard={name: facts[key] for key, name in _CONVENTIONS.items() if key in facts},
    )


def without_nulls(facts: Mapping[str, Any]) -> Facts:
    return {name: value for name, value in facts.items() if value is not None}


def _as_text(value: str | list[dict[str, str]]) -> str:
    if isinstance(value, str):
        return value
    return ", ".join(f"{claim['kind']}:{claim['id']}" for claim in value)


_PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}


def child_ids(ids: SpanIds, *names: object) -> SpanIds:
    """Another span of the same trace. Its id comes from stored facts, so it is always the same."""
    digest = sha256(repr((ids.trace_id, *names)).encode()).hexdigest()
    return replace(ids, span_id=digest[:16])


class Turn(Struct):
    """A turn that has begun. Its spans follow OpenTelemetry's conventions for agents."""

    root: SpanIds
    began: Event  # its `spawned`
    outcome: str | None = None

    @property
    def ids(self) -> SpanIds:
        return child_ids(self.root, self.began.id, "turn")

    def spans(self, ended: Event, calls: Sequence[ToolCall]) -> Iterator[Span]:
        spawned, payload = self.began.payload or {}, ended.payload or {}
        usage, agent = payload.get("usage") or {}, spawned.get("agent")
        conventional = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self.root.lane,
            "gen_ai.provider.name": _PROVIDERS.get(agent, agent) if agent else None,
            "gen_ai.request.model": spawned.get("model"),
            "gen_ai.conversation.id": payload.get("conversation_id"),
        }
        if usage:
            conventional |= {
                "gen_ai.usage.input_tokens": usage["input_tokens"] + usage["cached_tokens"],
                "gen_ai.usage.cache_read.input_tokens": usage["cached_tokens"],
                "gen_ai.usage.output_tokens": usage["output_tokens"],
            }
        outcome = self.outcome or payload.get("outcome")
        yield Span(
            name=f"invoke_agent {self.root.lane}",
            ids=self.ids,
            parent_id=self.root.span_id,
            event_id=ended.id,
            start_ns=time_ns(self.began),
            end_ns=max(time_ns(ended), time_ns(self.began)),
            status="unset",
            facts=without_nulls({"outcome": outcome, "cost_usd": usage.get("cost_usd")}),
            standard=without_nulls(conventional),
        )
        for number, call in enumerate(calls):
            yield self._call(ended, number, call)

    def _call(self, ended: Event, number: int, call: ToolCall) -> Span:
        return Span(
            name=f"execute_tool {call.name}",
            ids=child_ids(self.root, ended.id, "tool", number),
            parent_id=self.ids.span_id,
            event_id=ended.id,
            start_ns=round(call.started_at * 1e6) * 1000,
            end_ns=round(max(call.ended_at, call.started_at) * 1e6) * 1000,
            status="error" if call.failed else "unset",
            standard={"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call.name},
        )
