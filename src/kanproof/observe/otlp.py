"""What the three signals share: the resource, the attributes, and the way to the backend."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, Protocol, TypeVar

import requests
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, TraceFlags

from kanproof.board.context import Board
from kanproof.board.outbox import telemetry
from kanproof.board.outbox.telemetry import Signal, prefixed
from kanproof.model.cards import Card
from kanproof.model.text import one_line
from kanproof.observe.delivery import Undelivered, is_last_try
from kanproof.observe.secrets import secrets_of
from kanproof.observe.spans import Facts, Place, known
from kanproof.store.sinks import Sink
from kanproof.system.masks import mask

T = TypeVar("T")

SCOPE = InstrumentationScope("kanproof")
_TEXT_WIDTH = 1000
_ITEMS_PER_REQUEST = 512
_NOT_TAKEN = (404, 405, 501)
_TOO_LARGE = 413
_REJECTED = (400, _TOO_LARGE, 422)  # for what the request holds, so waiting will not help


class Exporter(Protocol):
    def export(self, batch: Any, /) -> Any: ...


def send(
    sink: Sink,
    signal: Signal,
    kind: Callable[..., Exporter],
    items: Sequence[T],
    pack: Callable[[Sequence[T]], object] = list,
) -> None:
    """The SDK's exporter reads the endpoint, headers, certificates and time limit itself.

    What the backend keeps rejecting is halved until the items at fault are found, and those are
    left out: they would otherwise hold up all that follows, for ever.
    """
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
        starts = range(0, len(items), _ITEMS_PER_REQUEST)
        parts, left_out = deque(items[at : at + _ITEMS_PER_REQUEST] for at in starts), 0
        while parts:
            part = parts.popleft()
            if exporter.export(pack(part)).name == "SUCCESS":
                continue
            is_final = session.status in _REJECTED and is_last_try(sink, session.why)
            if (half := len(part) // 2) and (is_final or session.status == _TOO_LARGE):
                parts.extendleft([part[half:], part[:half]])
            elif is_final:
                left_out += 1
            else:
                raise Undelivered(session.why)
    if left_out:  # a courier's stderr is couriers.log
        print(f"{sink.id}: left out {left_out} that the backend rejects.", file=sys.stderr)


class _OneTry(requests.Session):
    """The exporter would try again for ten seconds, and then say only that it had failed.

    An error that it does not know ends that at once, and leaves the retry to the sink's back-off.
    """

    def __init__(self, signal: Signal) -> None:
        super().__init__()
        self._signal = signal
        self.status: int | None = None  # of the last answer
        self.why = "The request could not be made; check the OTEL_EXPORTER_OTLP_ variables."

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        self.status = None
        try:
            answer = super().send(request, **options)
        except requests.RequestException as error:
            self.why = f"The backend did not answer ({type(error).__name__})."
            raise Undelivered(self.why) from None
        self.status = answer.status_code
        if answer.status_code < 300:  # the exporter takes a redirect for delivery
            return answer
        self.why = f"The backend answered HTTP {answer.status_code}."
        if answer.status_code in _NOT_TAKEN:
            variable = f"OTEL_{self._signal.upper()}_EXPORTER"
            self.why += f" If it takes no {self._signal}, set {variable}=none."
        if answer.status_code in _REJECTED:
            self.why += " What it keeps rejecting will be left out."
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
