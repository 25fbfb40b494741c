"""Bringing one sink up to date. Its cursor moves only after delivery, so nothing is lost."""

import re
from collections.abc import Callable

from msgspec import Struct

from kanproof.board import sinks as board_sinks
from kanproof.board.context import Board
from kanproof.board.leases import LeaderLock
from kanproof.model.cards import HERMES_HISTORY, Event
from kanproof.model.settings import Config
from kanproof.sandbox.environment import granted_secrets
from kanproof.store import events, sinks
from kanproof.store.sinks import Sink
from kanproof.util.paths import BoardPaths

BATCH = 200
TRIES = 5  # with the same error, which takes half a minute with the back-off
VARIABLE = r"\$\{(\w+)\}"  # in a URL to notify

# Sends what the sink wants of a batch, which may be empty. It may advance the cursor as it goes.
Sender = Callable[[Board, Sink, list[Event]], None]


class Undelivered(Exception):
    """Its message is stored and shown, so it holds no address and no secret."""


def is_last_try(sink: Sink, why: str) -> bool:
    """Whether a refusal has lasted long enough for the fault to be in what is being sent."""
    return sink.failures + 1 >= TRIES and sink.error == why


def deliver(
    board: Board, sink_id: str, send: Sender, is_due: Callable[[Sink], bool] = lambda _: True
) -> None:
    """The cursor is read under the sink's lock, so two couriers never send the same event."""
    with LeaderLock.take(board, f"sink {sink_id}", board.paths.locks / f"sink-{sink_id}"):
        while (sink := sinks.get(board.db, sink_id)) and is_due(sink):
            batch = events.after(board.db, sink.last_event_id, card_id=sink.card_id, limit=BATCH)
            try:
                send(board, sink, [event for event in batch if event.actor != HERMES_HISTORY])
            except Undelivered as error:
                board_sinks.fail(board, sink, str(error))
                return
            board_sinks.advance(board, sink, batch[-1].id if batch else sink.last_event_id)
            if len(batch) < BATCH:
                return


class CourierSpec(Struct, frozen=True):
    paths: BoardPaths
    config: Config
    tether: int  # a pipe that reads as ended once the dispatcher has
    is_brief: bool  # the dispatcher is ending already


def secrets_of(board: Board) -> tuple[str, ...]:
    """What to mask in all that is sent. Only a worker's text was masked when it was stored."""
    config = board.config
    urls = {*config.notify_urls, *(sink.url for sink in sinks.every(board.db) if sink.url)}
    names = [*config.granted, *(name for url in urls for name in re.findall(VARIABLE, url))]
    return (*granted_secrets(names), *(url for url in urls if not re.fullmatch(VARIABLE, url)))
