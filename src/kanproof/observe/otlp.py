"""What the three signals share: the resource, the attributes, and the way to the backend."""

import os
from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any, Protocol

import requests
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from kanproof.board import telemetry
from kanproof.board.context import Board
from kanproof.board.telemetry import Signal, prefixed
from kanproof.model.cards import Card
from kanproof.model.text import one_line
from kanproof.observe.delivery import Undelivered
from kanproof.observe.secrets import secrets_of
from kanproof.observe.spans import Facts, Place, known
from kanproof.system.masks import mask

SCOPE = InstrumentationScope("kanproof")
_TEXT_WIDTH = 1000
_NOT_TAKEN = (404, 405, 501)


class Exporter(Protocol):
    def export(self, batch: Any, /) -> Any: ...


def send(signal: Signal, kind: Callable[..., Exporter], batches: Iterable[Any]) -> None:
    """The SDK's exporter reads the endpoint, headers, certificates and time limit itself."""
    if telemetry.otlp_option(signal, "PROTOCOL") == "grpc":
        raise Undelivered(
            "Kanproof sends OTLP over HTTP, not gRPC. Set OTEL_EXPORTER_OTLP_PROTOCOL to "
            "http/protobuf, and the endpoint to the backend's HTTP port (usually 4318)."
        )
    # The exporter only says that it failed, and its log can quote the address.
    answers: list[int] = []
    with requests.Session() as session:
        session.hooks["response"].append(lambda answer, **_: answers.append(answer.status_code))
        try:
            exporter = kind(session=session)
        except ValueError:
            raise Undelivered("An OTEL_EXPORTER_OTLP_ variable has a bad value.") from None
        for batch in batches:
            answers.clear()
            if exporter.export(batch).name != "SUCCESS":
                raise Undelivered(_why(signal, answers))


def _why(signal: Signal, answers: list[int]) -> str:
    if not answers:
        return "The backend did not answer; OTEL_EXPORTER_OTLP_ENDPOINT is an http(s):// address."
    advice = f" If it takes no {signal}, set OTEL_{signal.upper()}_EXPORTER=none."
    return f"The backend answered HTTP {answers[-1]}.{advice if answers[-1] in _NOT_TAKEN else ''}"


def resource_of(board: Board) -> Resource:
    """The instance is the board and not the process, whose series would each end with it."""
    detected = Resource.create()
    ours = {
        "service.instance.id": sha256(os.fsencode(board.places.database)).hexdigest()[:16],
        prefixed("kanban.board"): board.places.name,
    }
    if str(detected.attributes["service.name"]).startswith("unknown_service"):
        ours["service.name"] = "kanproof"
    return detected.merge(Resource(ours))


def context_of(place: Place) -> SpanContext:
    ids = int(place.trace_id, 16), int(place.span_id, 16)
    return SpanContext(*ids, is_remote=False, trace_flags=TraceFlags(TraceFlags.SAMPLED))


class Attributes:
    """Gives names their prefix, and masks every string."""

    def __init__(self, board: Board) -> None:
        self._board = board.places.name
        self._secrets = secrets_of(board)

    def of(self, card: Card, place: Place | None, facts: Facts, text: dict[str, str]) -> Facts:
        identity = {
            "task_id": card.id,
            "board": self._board,
            "run_id": str(place.run_id) if place and place.run_id else None,
            "assignee": place and place.lane,
        }
        ours = known(identity) | facts | (text if telemetry.sends_text() else {})
        return self.masked({prefixed(f"kanban.{name}"): value for name, value in ours.items()})

    def masked(self, facts: Facts) -> Facts:
        return {k: self.clean(v) if isinstance(v, str) else v for k, v in facts.items()}

    def clean(self, text: str) -> str:
        return one_line(mask(text, self._secrets), _TEXT_WIDTH)
