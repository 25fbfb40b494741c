"""Exporting traces, logs and metrics by OTLP.

Metric totals are saved on the board with the sink's cursor, and not aggregated by the SDK, whose
totals end with its process. So one-shot passes add up, and a restart or a retry changes no count.
"""

import os
import sys
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

import requests
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from msgspec import Struct, field
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from kanproof.board import sinks
from kanproof.board.context import Board
from kanproof.board.sinks import Signal, prefixed
from kanproof.model.cards import Card, Event
from kanproof.model.events import FAILURES
from kanproof.model.text import one_line
from kanproof.observe.delivery import Undelivered, is_last_try, secrets_of
from kanproof.observe.spans import Facts, Span, SpanIds, time_ns, without_nulls
from kanproof.observe.trace_builder import Transition, finished_by
from kanproof.store.memos import Memo
from kanproof.store.sinks import Sink
from kanproof.util.http import retry_after
from kanproof.util.secrets import mask

T = TypeVar("T")

_ITEMS_PER_REQUEST = 512
_UNSUPPORTED = (404, 405, 501)
_TOO_LARGE = 413
_REJECTED = (400, _TOO_LARGE, 422)  # for what the request holds, so waiting will not help
_LONGEST_PAUSE = 3600
_PAUSED_UNTIL = Memo("backend paused until", float)  # by sink


def send(
    board: Board,
    sink: Sink,
    signal: Signal,
    kind: Callable[..., Any],
    items: Sequence[T],
    pack: Callable[[Sequence[T]], object] = list,
) -> None:
    """The SDK's exporter reads the endpoint, headers, certificates and time limit itself.

    A request that the backend keeps rejecting is halved until the bad items are found. They are
    left out, so that they do not hold up later ones.
    """
    if sinks.otlp_option(signal, "PROTOCOL") == "grpc":
        raise Undelivered(
            "Kanproof sends OTLP over HTTP, not gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL to "
            "http/protobuf, and the endpoint to the backend's HTTP port (usually 4318)."
        )
    pause = _PAUSED_UNTIL.of(sink.id)
    if sink.error and 0 < (pause.get(board.db) or 0) - board.clock() <= _LONGEST_PAUSE:
        raise Undelivered(sink.error)
    with _NoRetrySession(signal) as session:
        try:
            exporter = kind(session=session)
        except ValueError:
            raise Undelivered("An OTEL_EXPORTER_OTLP_ variable has a bad value.") from None
        starts = range(0, len(items), _ITEMS_PER_REQUEST)
        parts, left_out = deque(items[at : at + _ITEMS_PER_REQUEST] for at in starts), 0
        while parts:
            part = parts.popleft()
            if exporter.export(pack(part)).name == "SUCCESS":
                if remark := _partial_success(session.body):  # which must not be sent again
                    print(f"{sink.id}: {Attributes(board).clean(remark)}", file=sys.stderr)
                continue
            if seconds := retry_after(session.answer_headers, board.clock()):
                with board.db.transaction():
                    pause.put(board.db, board.clock() + min(seconds, _LONGEST_PAUSE))
            is_final = session.status in _REJECTED and is_last_try(sink, session.why)
            if (half := len(part) // 2) and (is_final or session.status == _TOO_LARGE):
                parts.extendleft([part[half:], part[:half]])
            elif is_final:
                left_out += 1
            else:
                raise Undelivered(session.why)
    if left_out:  # a courier's stderr is couriers.log
        print(f"{sink.id}: left out {left_out} that the backend rejects.", file=sys.stderr)


def _partial_success(body: bytes) -> str:
    """What a backend says of a request that it took. All three signals' answers have one layout."""
    with suppress(DecodeError):
        said = ExportTraceServiceResponse.FromString(body).partial_success
        if said.rejected_spans or said.error_message:
            return f"the backend dropped {said.rejected_spans}. {said.error_message}"
    return ""


class _NoRetrySession(requests.Session):
    """The exporter would try again for ten seconds, and then say only that it had failed.

    An error that it does not know ends that at once, and leaves the retry to the sink's back-off.
    """

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self._signal = signal
        self.status: int | None = None  # of the last answer
        self.body = b""
        self.answer_headers: Mapping[str, str] = {}
        self.why = "The request could not be made; check the OTEL_EXPORTER_OTLP_ variables."

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.status = None
        try:
            answer = super().send(request, **options)
        except requests.RequestException as error:
            self.why = f"The backend did not answer ({type(error).__name__})."
            raise Undelivered(self.why) from None
        self.status, self.body = answer.status_code, answer.content
        self.answer_headers = answer.headers
        if answer.status_code < 300:  # the exporter takes a redirect for delivery
            return answer
        self.why = f"The backend answered HTTP {answer.status_code}."
        if answer.status_code in _UNSUPPORTED:
            variable = f"OTEL_{self._signal.upper()}_EXPORTER"
            self.why += f" If it takes no {self._signal}, set {variable}=none."
        if answer.status_code in _REJECTED:
            self.why += " What it keeps rejecting will be left out."
        raise Undelivered(self.why)


SCOPE = InstrumentationScope("kanproof")
_TEXT_WIDTH = 1000


def resource_of(board: Board) -> Resource:
    """The instance is the board, so that a series outlives the process that sends it."""
    detected = Resource.create()
    ours = {
        "service.instance.id": sha256(os.fsencode(board.paths.database)).hexdigest()[:16],
        prefixed("kanban.board"): board.paths.name,
    }
    if str(detected.attributes["service.name"]).startswith("unknown_service"):
        ours["service.name"] = "kanproof"
    return detected.merge(Resource(ours))


def context_of(ids: SpanIds) -> trace.SpanContext:
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    return trace.SpanContext(int(ids.trace_id, 16), int(ids.span_id, 16), False, sampled)


class Attributes:
    """Gives names their prefix, and masks every string."""

    def __init__(self, board: Board) -> None:
        self._board = board.paths.name
        self._secrets = secrets_of(board)

    def of(self, card: Card, ids: SpanIds | None, facts: Facts, text: dict[str, str]) -> Facts:
        identity = {
            "task_id": card.id,
            "board": self._board,
            "run_id": str(ids.run_id) if ids and ids.run_id else None,
            "assignee": ids and ids.lane,
        }
        ours = without_nulls(identity) | facts | (text if sinks.sends_text() else {})
        return self.masked({prefixed(f"kanban.{name}"): value for name, value in ours.items()})

    def masked(self, facts: Facts) -> Facts:
        return {k: self.clean(v) if isinstance(v, str) else v for k, v in facts.items()}

    def clean(self, text: str) -> str:
        return one_line(mask(text, self._secrets), _TEXT_WIDTH)


_CAUSES = ("exit_kind", "result", "outcome", "event")


def export_traces(board: Board, sink: Sink, batch: list[Event]) -> None:
    resource, attributes = resource_of(board), Attributes(board)
    spans = [
        _sdk_span(traces.card, span, resource, attributes)
        for traces in finished_by(board, batch)
        for span in traces.spans
    ]
    send(board, sink, "traces", OTLPSpanExporter, spans)


def _sdk_span(card: Card, span: Span, resource: Resource, attributes: Attributes) -> ReadableSpan:
    text = span.text if span.parent_id else span.text | {"title": card.title}
    named = attributes.of(card, span.ids, span.facts, text) | attributes.masked(span.standard)
    if span.name.startswith("kanban."):
        named[prefixed("span_kind")] = "kanban"
    if span.status == "error":
        named["error.type"] = next((span.facts[k] for k in _CAUSES if k in span.facts), "_OTHER")
    parent = SpanIds(span.ids.trace_id, span.parent_id) if span.parent_id else None
    return ReadableSpan(
        name=attributes.clean(span.name),
        context=context_of(span.ids),
        parent=context_of(parent) if parent else None,
        resource=resource,
        attributes=named,
        links=[trace.Link(context_of(span.follows))] if span.follows else [],
        status=trace.Status(trace.StatusCode[span.status.upper()]),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=SCOPE,
    )


_SEVERITIES: dict[str, SeverityNumber] = {
    **dict.fromkeys(FAILURES, SeverityNumber.ERROR),
    **dict.fromkeys(("blocked", "gave_up", "stale", "sent_back"), SeverityNumber.WARN),
}


def export_transitions(board: Board, sink: Sink, batch: list[Event]) -> None:
    resource, attributes = resource_of(board), Attributes(board)
    records = [
        ReadableLogRecord(_log_record(traces.card, move, attributes), resource, SCOPE)
        for traces in finished_by(board, batch)
        for move in traces.transitions
    ]
    send(board, sink, "logs", OTLPLogExporter, records)


def _log_record(card: Card, move: Transition, attributes: Attributes) -> LogRecord:
    event, payload = move.event, move.event.payload or {}
    facts: Facts = {"event": event.kind, "event_id": event.id, "actor": event.actor}
    statuses = {name: payload[name] for name in ("from_status", "to_status")}
    reason = payload.get("reason") or payload.get("error")
    severity = _SEVERITIES.get(event.kind, SeverityNumber.INFO)
    span = trace.NonRecordingSpan(context_of(move.ids)) if move.ids else None
    return LogRecord(
        event_name=prefixed("kanban.transition"),
        body=f"kanban {event.kind} {card.id}",
        timestamp=time_ns(event),
        observed_timestamp=time_ns(event),
        context=trace.set_span_in_context(span) if span else None,
        severity_number=severity,
        severity_text=severity.name,
        attributes=attributes.of(
            card, move.ids, facts | statuses, {"reason": reason} if reason else {}
        ),
    )


_COUNTERS = {"task.count": "{transition}", "dispatch.count": "{tick}", "dispatch.result": "{task}"}
_HISTOGRAMS = {  # by the fact on a span that each measures
    "wait_seconds": "task.wait.duration",
    "run_seconds": "task.run.duration",
    "seconds_to_verified": "task.time_to_verified",
}
_BOUNDS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 28800, 86400)


class _Histogram(Struct):
    sum: float = 0
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))


class _Totals(Struct):
    """Each series is named 'METRIC LABEL VALUE'."""

    since_ns: int
    last_event_id: int = 0  # a sink that is switched off and on again reads the last day anew
    counts: dict[str, int] = {}
    spreads: dict[str, _Histogram] = {}

    def measure(self, series: str, seconds: float) -> None:
        histogram = self.spreads.setdefault(series, _Histogram())
        histogram.sum += seconds
        histogram.buckets[bisect_left(_BOUNDS, seconds)] += 1


_TOTALS = Memo("metric totals", _Totals)


def export_metrics(board: Board, sink: Sink, batch: list[Event]) -> None:
    totals = _TOTALS.get(board.db) or _Totals(sink.created_at * 10**9)
    passes = sinks.uncounted_passes(board)
    fresh = [event for event in batch if event.id > totals.last_event_id]
    spans = [span for traces in finished_by(board, fresh) for span in traces.spans]
    if not passes and not spans:
        return
    moves = (f"task.count outcome {span.facts['event']}" for span in spans if "event" in span.facts)
    totals.counts = dict(Counter(totals.counts) + passes + Counter(moves))
    for span in spans:
        for fact in _HISTOGRAMS.keys() & span.facts.keys():
            series = f"{_HISTOGRAMS[fact]} profile {span.ids.lane or 'none'}"
            totals.measure(series, float(span.facts[fact]))
    now_ns = int(board.clock() * 1e9)
    metrics = list(_metrics(board, totals, now_ns))
    send(board, sink, "metrics", OTLPMetricExporter, metrics, partial(_packed, board))
    totals.last_event_id = fresh[-1].id if fresh else totals.last_event_id
    kept = _Totals(now_ns, totals.last_event_id) if _wants_deltas() else totals
    cursor = batch[-1].id if batch else sink.last_event_id
    with board.db.transaction():  # together, so that no pass or event is counted twice
        _TOTALS.put(board.db, kept)
        sinks.count_passes(board, sent=passes)
        sinks.advance(board, sink, cursor)


def _packed(board: Board, metrics: Sequence[sdk.Metric]) -> sdk.MetricsData:
    scope = sdk.ScopeMetrics(SCOPE, metrics, "")
    return sdk.MetricsData([sdk.ResourceMetrics(resource_of(board), [scope], "")])


def _wants_deltas() -> bool:
    wanted = sinks.otlp_option("metrics", "TEMPORALITY_PREFERENCE").lower()
    return wanted in ("delta", "lowmemory")


def _metrics(board: Board, totals: _Totals, now_ns: int) -> Iterator[sdk.Metric]:
    kind = sdk.AggregationTemporality["DELTA" if _wants_deltas() else "CUMULATIVE"]
    numbers: dict[str, list[sdk.NumberDataPoint]] = defaultdict(list)
    spreads: dict[str, list[sdk.HistogramDataPoint]] = defaultdict(list)
    for series, total in (totals.counts | totals.spreads).items():
        name, label, value = series.split(" ", 2)
        shared = {label: value, "board": board.paths.name}, totals.since_ns, now_ns
        if isinstance(total, int):
            numbers[name].append(sdk.NumberDataPoint(*shared, total))
        else:
            count, buckets = sum(total.buckets), total.buckets
            point = sdk.HistogramDataPoint(*shared, count, total.sum, buckets, _BOUNDS, None, None)
            spreads[name].append(point)
    for name, points in numbers.items():
        yield sdk.Metric(
            prefixed(f"kanban.{name}"), None, _COUNTERS[name], sdk.Sum(points, kind, True)
        )
    for name, measured in spreads.items():
        yield sdk.Metric(prefixed(f"kanban.{name}"), None, "s", sdk.Histogram(measured, kind))
