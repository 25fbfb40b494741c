"""The process that delivers to sinks, so that no backend or library can slow the dispatcher.

Each sink has a thread, so none waits for another. When the dispatcher ends, however it does, the
courier gives every sink a last try and exits.
"""

import logging
import os
import select
import sys
import threading
import time
import traceback
from contextlib import suppress

import msgspec

from kanproof.board import sinks
from kanproof.board.context import Board
from kanproof.model.errors import StorageError
from kanproof.model.lifecycle import Actor
from kanproof.observe import notifications
from kanproof.observe.delivery import CourierSpec, Sender, Undelivered, deliver
from kanproof.store.sinks import Sink

LAST_TRY_SECONDS = 60
_ROUND_SECONDS = 0.5


def sender_for(sink: Sink) -> Sender:
    """The OpenTelemetry SDK is loaded only where a sink needs it."""
    if sink.origin != "telemetry":
        return notifications.notify
    from kanproof.observe import exporters

    return {
        sinks.telemetry_id("traces"): exporters.export_traces,
        sinks.telemetry_id("metrics"): exporters.export_metrics,
        sinks.telemetry_id("logs"): exporters.export_transitions,
    }[sink.id]


class Courier:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._threads: dict[str, threading.Thread] = {}
        self._finishing_since: float | None = None

    def start_round(self) -> None:
        with suppress(StorageError):  # the dispatcher reports it
            for sink in filter(self._is_due, sinks.with_pending_events(self._board)):
                if not (sink.id in self._threads and self._threads[sink.id].is_alive()):
                    self._threads[sink.id] = thread = threading.Thread(
                        target=self._deliver, args=(sink,), daemon=True
                    )
                    thread.start()

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def finish(self) -> None:
        self._finishing_since, deadline = self._board.clock(), time.monotonic() + LAST_TRY_SECONDS
        for _ in range(2):  # a delivery that was under way may have missed the last events
            self.start_round()
            self.wait(deadline - time.monotonic())

    def _is_due(self, sink: Sink) -> bool:
        if self._finishing_since is None:
            return not sink.is_backing_off(self._board.clock())
        return sink.failed_at is None or sink.failed_at < self._finishing_since

    def _deliver(self, sink: Sink) -> None:
        with suppress(StorageError), self._board.another() as board:
            try:
                deliver(board, sink.id, sender_for(sink), self._is_due)
            except StorageError:
                raise
            except Exception as error:  # a bug must back off, and be reported, like any failure
                traceback.print_tb(error.__traceback__)  # its message could quote a URL
                why = f"Kanproof failed with {type(error).__name__}; see couriers.log."
                sinks.fail(board, sink, why)


def _load_services(board: Board) -> None:
    """Apprise is slow to load, so do it before the digest has to wait for it."""
    for sink in sinks.served(board):
        if sink.origin != "telemetry" and not sink.card_id:
            with suppress(Undelivered):
                notifications.service_at(notifications.url_of(board, sink))


def _serve(spec: CourierSpec) -> None:
    logging.disable()  # the libraries' messages can quote an address
    with Board(spec.paths, spec.config, Actor("courier", "system"), patient=True) as board:
        courier = Courier(board)
        if not spec.is_brief:
            _load_services(board)
        while not select.select([spec.tether], [], [], _ROUND_SECONDS)[0]:
            courier.start_round()
        courier.finish()


if __name__ == "__main__":
    _serve(msgspec.json.decode(sys.stdin.buffer.read(), type=CourierSpec))
    os._exit(0)  # a library's thread may hang on a sink, and Python would wait for it
