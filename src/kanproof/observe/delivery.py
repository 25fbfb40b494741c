"""Bringing one sink up to date. Its cursor moves only after delivery, so nothing is lost."""

from collections.abc import Callable

from kanproof.board.context import Board
from kanproof.board.outbox import cursors
from kanproof.board.tenures import Tenure
from kanproof.model.cards import Event
from kanproof.model.imports import HERMES_HISTORY
from kanproof.store import events, sinks
from kanproof.store.sinks import Sink

BATCH = 200
TRIES = 5  # of the very same thing, which by the back-off take half a minute

# Sends what the sink wants of a batch, which may be empty. It may advance the cursor as it goes.
Carrier = Callable[[Board, Sink, list[Event]], None]


class Undelivered(Exception):
    """Its message is stored and shown, so it holds no address and no secret."""


def is_last_try(sink: Sink, why: str) -> bool:
    """Whether a refusal has lasted long enough for the fault to be in what is being sent."""
    return sink.failures + 1 >= TRIES and sink.error == why


def deliver(
    board: Board, sink_id: str, carry: Carrier, is_due: Callable[[Sink], bool] = lambda _: True
) -> None:
    """Under the sink's lock, and from the cursor as it then is: so two never send the same."""
    with Tenure.take(board, f"sink {sink_id}", board.places.locks / f"sink-{sink_id}"):
        while (sink := sinks.get(board.db, sink_id)) and is_due(sink):
            batch = events.after(board.db, sink.last_event_id, card_id=sink.card_id, limit=BATCH)
            try:
                carry(board, sink, [event for event in batch if event.actor != HERMES_HISTORY])
            except Undelivered as error:
                cursors.fail(board, sink, str(error))
                return
            cursors.advance(board, sink, batch[-1].id if batch else sink.last_event_id)
            if len(batch) < BATCH:
                return
