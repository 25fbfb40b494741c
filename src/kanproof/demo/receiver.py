"""An OTLP receiver on loopback that keeps what it is sent, and can forward the traces."""

import os
import threading
from collections.abc import Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import requests
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.util.re import parse_env_headers

from kanproof.board import sinks

_STATUSES = ("unset", "ok", "error")
_FORWARD_SECONDS = 3


class ReceivedSpan(Struct, frozen=True, kw_only=True):
    name: str
    trace_id: str
    span_id: str
    parent_id: str  # empty on a root
    status: str
    start_ns: int
    end_ns: int
    attributes: dict[str, Any]
    resource: dict[str, Any]


class Point(Struct, frozen=True):
    metric: str
    labels: dict[str, Any]
    value: int  # a counter's, or how many measurements a histogram holds


class LogEvent(Struct, frozen=True):
    name: str
    trace_id: str
    attributes: dict[str, Any]


class Telemetry(Struct, frozen=True):
    spans: list[ReceivedSpan]
    points: list[Point]  # oldest first
    logs: list[LogEvent]

    def total(self, metric: str, **labels: str) -> int:
        """The latest value of each series that has these labels, added up."""
        latest = {
            repr(sorted(point.labels.items())): point.value
            for point in self.points
            if point.metric == metric and labels.items() <= point.labels.items()
        }
        return sum(latest.values())


class Receiver(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies: list[tuple[str, bytes]] = []  # with their paths

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}"

    def take(self, request: BaseHTTPRequestHandler, body: bytes) -> int:
        """Gives the status to answer with."""
        self.bodies.append((request.path, body))
        return 200

    def all_of(self, signal: str) -> bytes:
        """Protocol buffers that are joined end to end read as one."""
        return b"".join(body for path, body in self.bodies if path == f"/v1/{signal}")

    def read(self) -> Telemetry:
        return Telemetry(
            list(_spans(self.all_of("traces"))),
            list(_points(self.all_of("metrics"))),
            list(_logs(self.all_of("logs"))),
        )


class _Handler(BaseHTTPRequestHandler):
    server: Receiver

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(self.server.take(self, body))
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _spans(body: bytes) -> Iterator[ReceivedSpan]:
    for source in ExportTraceServiceRequest.FromString(body).resource_spans:
        for span in (span for scope in source.scope_spans for span in scope.spans):
            yield ReceivedSpan(
                name=span.name,
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_id=span.parent_span_id.hex(),
                status=_STATUSES[span.status.code],
                start_ns=span.start_time_unix_nano,
                end_ns=span.end_time_unix_nano,
                attributes=_as_dict(span.attributes),
                resource=_as_dict(source.resource.attributes),
            )


def _points(body: bytes) -> Iterator[Point]:
    for source in ExportMetricsServiceRequest.FromString(body).resource_metrics:
        for metric in (metric for scope in source.scope_metrics for metric in scope.metrics):
            for number in metric.sum.data_points:
                yield Point(metric.name, _as_dict(number.attributes), number.as_int)
            for histogram in metric.histogram.data_points:
                yield Point(metric.name, _as_dict(histogram.attributes), histogram.count)


def _logs(body: bytes) -> Iterator[LogEvent]:
    for source in ExportLogsServiceRequest.FromString(body).resource_logs:
        for record in (record for scope in source.scope_logs for record in scope.log_records):
            yield LogEvent(record.event_name, record.trace_id.hex(), _as_dict(record.attributes))


def _as_dict(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: value for pair in attributes for _, value in pair.value.ListFields()}


class Backend(Struct, frozen=True):
    url: str
    headers: dict[str, str]

    def forward(self, traces: bytes) -> bool:
        headers = self.headers | {"Content-Type": "application/x-protobuf"}
        try:
            return requests.post(self.url, traces, headers=headers, timeout=_FORWARD_SECONDS).ok
        except requests.RequestException:
            return False


def users_backend() -> Backend | None:
    """Call it before `create_project`, which hides the user's variables."""
    if not sinks.telemetry_is_wanted("traces"):
        return None
    shared = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
    url = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{shared.rstrip('/')}/v1/traces"
    headers = parse_env_headers(sinks.otlp_option("traces", "HEADERS"), liberal=True)
    return Backend(url, dict(headers))
