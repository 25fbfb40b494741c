"""Sending one signal to the backend, and what to do about what it rejects."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import requests

from kanproof.board.outbox import telemetry
from kanproof.board.outbox.telemetry import Signal
from kanproof.observe.delivery import Undelivered, is_last_try
from kanproof.store.sinks import Sink

T = TypeVar("T")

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
