"""An agent's turn and its tool calls as spans, by OpenTelemetry's conventions for agents."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from kanproof.model.cards import Event
from kanproof.model.runs import ToolCall
from kanproof.observe.spans import Place, Span, known, moment

_PROVIDERS = {"claude": "anthropic", "codex": "openai", "gemini": "gcp.gemini"}


def within(place: Place, *names: object) -> Place:
    """Another span of the same trace. Its id comes from stored facts, so it is always the same."""
    digest = sha256(repr((place.trace_id, *names)).encode()).hexdigest()
    return replace(place, span_id=digest[:16])


class Turn(Struct):
    """One that has begun."""

    root: Place
    began: Event  # its `spawned`
    outcome: str | None = None

    @property
    def place(self) -> Place:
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
