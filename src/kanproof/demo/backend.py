"""Passing the demo's traces on to the user's own backend, and linking to them there."""

import os

import requests
from msgspec import Struct
from opentelemetry.util.re import parse_env_headers

from kanproof.board.outbox import telemetry

_SECONDS = 3


class Backend(Struct, frozen=True):
    url: str
    headers: dict[str, str]

    def forward(self, traces: bytes) -> bool:
        headers = self.headers | {"Content-Type": "application/x-protobuf"}
        try:
            return requests.post(self.url, traces, headers=headers, timeout=_SECONDS).ok
        except requests.RequestException:
            return False


def users_backend() -> Backend | None:
    """Ask before the stage is set, which hides the user's variables."""
    if not telemetry.is_wanted("traces"):
        return None
    shared = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
    url = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or f"{shared.rstrip('/')}/v1/traces"
    headers = parse_env_headers(telemetry.otlp_option("traces", "HEADERS"), liberal=True)
    return Backend(url, dict(headers))


def jaeger_link(jaeger_url: str, trace_id: str) -> str:
    return f"{jaeger_url.rstrip('/')}/trace/{trace_id}"
