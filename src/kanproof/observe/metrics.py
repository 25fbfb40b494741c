"""Exporting counters and histograms.

The totals are kept on the board, and saved with the cursor. So they are the board's and not a
process's: one-shot passes add up, a restart resets nothing, and a second try counts nothing twice.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import Struct, field
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import export as sdk

from kanproof.board.context import Board
from kanproof.board.outbox import tallies, telemetry
from kanproof.board.outbox.totals import save_totals, saved_totals
from kanproof.model.cards import Event
from kanproof.observe import labels, otlp
from kanproof.observe.story import told_by
from kanproof.store.sinks import Sink

_COUNTERS = {"task.count": "{transition}", "dispatch.count": "{tick}", "dispatch.result": "{task}"}
_HISTOGRAMS = {  # by the fact on a span that each measures
    "wait_seconds": "task.wait.duration",
    "run_seconds": "task.run.duration",
    "seconds_to_verified": "task.time_to_verified",
}
_BOUNDS = (1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400, 28800, 86400)


class _Spread(Struct):
    sum: float = 0
    buckets: list[int] = field(default_factory=lambda: [0] * (len(_BOUNDS) + 1))


class _Totals(Struct):
    """Each series is named 'METRIC LABEL VALUE'."""

    since_ns: int
    last_event_id: int = 0  # a sink that is switched off and on again reads the last day anew
    counts: dict[str, int] = {}
    spreads: dict[str, _Spread] = {}

    def count(self, series: str, more: int = 1) -> None:
        self.counts[series] = self.counts.get(series, 0) + more

    def measure(self, series: str, seconds: float) -> None:
        spread = self.spreads.setdefault(series, _Spread())
        spread.sum += seconds
        spread.buckets[bisect_left(_BOUNDS, seconds)] += 1


def export(board: Board, sink: Sink, batch: list[Event]) -> None:
    totals = saved_totals(board, _Totals) or _Totals(sink.created_at * 10**9)
    passes = tallies.uncounted_passes(board)
    fresh = [event for event in batch if event.id > totals.last_event_id]
    spans = [span for story in told_by(board, fresh) for span in story.spans]
    if not passes and not spans:
        return
    for series, more in passes.items():
        totals.count(series, more)
    for span in spans:
        if "event" in span.facts:
            totals.count(f"task.count outcome {span.facts['event']}")
        for fact in _HISTOGRAMS.keys() & span.facts.keys():
            series = f"{_HISTOGRAMS[fact]} profile {span.place.lane or 'none'}"
            totals.measure(series, float(span.facts[fact]))
    now_ns = int(board.clock() * 1e9)
    metrics = list(_metrics(board, totals, now_ns))
    otlp.send(sink, "metrics", OTLPMetricExporter, metrics, partial(_packed, board))
    totals.last_event_id = fresh[-1].id if fresh else totals.last_event_id
    kept = _Totals(now_ns, totals.last_event_id) if _wants_deltas() else totals
    cursor = batch[-1].id if batch else sink.last_event_id
    save_totals(board, sink, kept, passes=passes, event_id=cursor)


def _packed(board: Board, metrics: Sequence[sdk.Metric]) -> sdk.MetricsData:
    scope = sdk.ScopeMetrics(labels.SCOPE, metrics, "")
    return sdk.MetricsData([sdk.ResourceMetrics(labels.resource_of(board), [scope], "")])


def _wants_deltas() -> bool:
    wanted = telemetry.otlp_option("metrics", "TEMPORALITY_PREFERENCE").lower()
    return wanted in ("delta", "lowmemory")


def _metrics(board: Board, totals: _Totals, now_ns: int) -> Iterator[sdk.Metric]:
    kind = sdk.AggregationTemporality["DELTA" if _wants_deltas() else "CUMULATIVE"]
    numbers: dict[str, list[sdk.NumberDataPoint]] = defaultdict(list)
    spreads: dict[str, list[sdk.HistogramDataPoint]] = defaultdict(list)
    for series, total in (totals.counts | totals.spreads).items():
        name, label, value = series.split(" ", 2)
        shared = {label: value, "board": board.places.name}, totals.since_ns, now_ns
        if isinstance(total, int):
            numbers[name].append(sdk.NumberDataPoint(*shared, total))
        else:
            count, buckets = sum(total.buckets), total.buckets
            point = sdk.HistogramDataPoint(*shared, count, total.sum, buckets, _BOUNDS, None, None)
            spreads[name].append(point)
    for name, points in numbers.items():
        yield sdk.Metric(_named(name), None, _COUNTERS[name], sdk.Sum(points, kind, True))
    for name, measured in spreads.items():
        yield sdk.Metric(_named(name), None, "s", sdk.Histogram(measured, kind))


def _named(metric: str) -> str:
    return telemetry.prefixed(f"kanban.{metric}")
