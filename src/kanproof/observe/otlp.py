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
    with _OneTry(signal) as session:
        try:
            exporter = kind(session=session)
        except ValueError:
            raise Undelivered("An OTEL_EXPORTER_OTLP_ variable has a bad value.") from None
        for batch in batches:
            if exporter.export(batch).name != "SUCCESS":
                raise Undelivered(session.why)


class _OneTry(requests.Session):
    """The exporter would try again for ten seconds, and then say only that it had failed.

    An error that it does not know ends that at once, and leaves the retry to the sink's back-off.
    """

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self._signal = signal
        self.why = "The request could not be made; check the OTEL_EXPORTER_OTLP_ variables."

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        try:
            answer = super().send(request, **options)
        except requests.RequestException as error:
            self.why = f"The backend did not answer ({type(error).__name__})."
            raise Undelivered(self.why) from None
        if answer.status_code < 300:  # the exporter takes a redirect for delivery
            return answer
        self.why = f"The backend answered HTTP {answer.status_code}."
        if answer.status_code in _NOT_TAKEN:
            variable = f"OTEL_{self._signal.upper()}_EXPORTER"
            self.why += f" If it takes no {self._signal}, set {variable}=none."
        raise Undelivered(self.why)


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
