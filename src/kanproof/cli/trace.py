"""A card's story, drawn from the board alone."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import CARD, verb
from kanproof.model.durations import spell_duration
from kanproof.model.text import one_line
from kanproof.observe.spans import Span
from kanproof.observe.story import tell

_BAR_WIDTH = 24
_TOKENS = {"gen_ai.usage.input_tokens": "tokens_in", "gen_ai.usage.output_tokens": "tokens_out"}
_UNSAID = ("event", "purpose")


@verb("trace", CARD)
def trace(cli: Invocation, args: Namespace) -> None:
    """Draw a card's story, a trace for each run. It needs no tracing backend."""
    card = cli.board.card(args.task_id)
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in tell(cli.board, card).spans:
        traces[span.place.trace_id].append(span)
    reply = {
        "task_id": card.id,
        "traces": [
            {"trace_id": key, "run_id": spans[0].place.run_id, "spans": list(map(_json, spans))}
            for key, spans in traces.items()
        ],
    }
    heading = f"{card.id}  {one_line(card.title, 100)}  ({card.status})"
    drawn = list(map(_draw, traces.values())) or [
        "It has had no run, or gc has dropped its events."
    ]
    cli.answer(reply, "\n\n".join([heading, *drawn]))


def _json(span: Span) -> dict[str, Any]:
    own = {name: getattr(span, name) for name in ("parent_id", "start_ns", "end_ns", "status")}
    attributes = span.facts | span.text | span.standard
    return {"name": span.name, "span_id": span.place.span_id, **own, "attributes": attributes}


def _draw(spans: list[Span]) -> str:
    start, end = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    ids, children = {span.place.span_id for span in spans}, defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_ns):
        # A turn or a landing that is still under way has no span yet.
        parent = span.parent_id if span.parent_id in ids else spans[0].place.span_id
        children[None if span is spans[0] else parent].append(span)

    def rows(parent: str | None, indent: str) -> Iterator[tuple[str, Span]]:
        for span in children[parent]:
            is_last = span is children[parent][-1]
            branch, below = ("", "") if not parent else ("└ ", "  ") if is_last else ("├ ", "│ ")
            yield f"{indent}{branch}{one_line(span.name, 40)}", span
            yield from rows(span.place.span_id, indent + below)

    named, place = list(rows(None, "")), spans[0].place
    width = max(len(name) for name, _ in named)
    run = f"Run {place.run_id}" if place.run_id else "By hand"
    lane = f", lane {place.lane}" if place.lane else ""
    lines = [f"{run}{lane}, {output.moment(start // 10**9)}, trace {place.trace_id}"]
    for name, span in named:
        line = f"  {name:<{width}}  {_bar(span, start, end)} {_length(span):>6}  {_said(span)}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def _bar(span: Span, start: int, end: int) -> str:
    first, last = (
        (moment - start) * (_BAR_WIDTH - 1) // max(end - start, 1)
        for moment in (span.start_ns, span.end_ns)
    )
    mark = "█" * (last - first + 1) if span.end_ns > span.start_ns else "|"
    return f"{' ' * first}{mark}".ljust(_BAR_WIDTH)


def _length(span: Span) -> str:
    seconds = (span.end_ns - span.start_ns) / 1e9
    return "" if not seconds else f"{seconds:.2f}s" if seconds < 60 else spell_duration(seconds)


def _said(span: Span) -> str:
    tokens = {name: span.standard[key] for key, name in _TOKENS.items() if key in span.standard}
    facts = [
        f"{name}={_spelled(name, value)}"
        for name, value in (span.facts | tokens).items()
        if name not in _UNSAID and not name.endswith("_seconds") and "seconds_" not in name
    ]
    words = [f'"{one_line(text, 100)}"' for text in span.text.values()]
    return one_line(" ".join(["ERROR"] * (span.status == "error") + facts + words))


def _spelled(name: str, value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)[:10] if name == "commit" else str(value)
