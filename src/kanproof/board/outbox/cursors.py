"""Which sinks read the event log, and how far each has got. None of this wakes a dispatcher."""

import os
from hashlib import sha256
from typing import Any

from kanproof.board.context import Board
from kanproof.board.outbox import telemetry
from kanproof.board.outbox.tallies import uncounted_passes
from kanproof.store import sinks
from kanproof.store.sinks import Sink

_DAY = 86400


def sink_id(url: str, card_id: str | None = None, config_path: str | None = None) -> str:
    """A name that is safe to show: any part of a URL but its scheme may be the secret."""
    scheme, found, _ = url.partition("://")
    digest = sha256(repr((url, card_id, config_path)).encode()).hexdigest()
    return f"{scheme.lower() if found and scheme.isalnum() else 'url'}-{digest[:8]}"


def telemetry_id(signal: telemetry.Signal) -> str:
    return f"otlp-{signal}"


def configured_url(board: Board, sink: Sink) -> str | None:
    """Its URL, if this config has it. Configs that name the same one share the first's sink."""
    urls = board.config.notify_urls if sink.origin == "config" else ()
    return next((url for url in urls if sink_id(url, None, sink.config_path) == sink.id), None)


def served(board: Board) -> list[Sink]:
    return [sink for sink in sinks.every(board.db) if _is_served(board, sink)]


def _is_served(board: Board, sink: Sink) -> bool:
    """Whether this process has what it takes to deliver to the sink."""
    if sink.origin == "telemetry":
        return sink.id in map(telemetry_id, filter(telemetry.is_wanted, telemetry.SIGNALS))
    return sink.origin == "subscription" or configured_url(board, sink) is not None


def enrol(board: Board) -> None:
    """Give a cursor to each sink that the config or the environment adds, and drop those gone."""
    if any(_changes(board)):
        with board.db.transaction():
            added, gone = _changes(board)
            for sink in added:
                sinks.insert(board.db, sink)
            for name in gone:
                sinks.delete(board.db, name)


def enrolled(board: Board) -> list[Sink]:
    """The sinks as `enrol` would leave them. It writes nothing."""
    added, gone = _changes(board)
    return [sink for sink in sinks.every(board.db) if sink.id not in gone] + added


def _changes(board: Board) -> tuple[list[Sink], list[str]]:
    """Telemetry starts a day back. A URL hears of nothing from before it was in the config."""
    stored = {sink.id: sink for sink in sinks.every(board.db)}
    path, day_ago = board.config.path, board.clock() - _DAY
    added, gone = [], []
    for signal in telemetry.SIGNALS:
        name = telemetry_id(signal)
        if telemetry.is_wanted(signal) and name not in stored:
            added.append(_starting(board, day_ago, id=name, origin="telemetry"))
        elif telemetry.is_switched_off(signal) and name in stored:
            gone.append(name)
    unheard = set(board.config.notify_urls)
    for sink in stored.values():
        if (url := configured_url(board, sink)) in unheard:
            unheard.discard(url)
        elif (sink.origin, sink.config_path) == ("config", path):
            gone.append(sink.id)
    for url in unheard:
        since = max(os.path.getmtime(path), day_ago) if path else board.clock()
        name = sink_id(url, None, path)
        added.append(_starting(board, since, id=name, origin="config", config_path=path))
    return added, gone


def _starting(board: Board, since: float, **fields: Any) -> Sink:
    cursor = sinks.last_event_before(board.db, since)
    return Sink(created_at=board.now(), last_event_id=cursor, **fields)


def owed(board: Board) -> list[Sink]:
    """The sinks of this process that have something coming to them."""
    with board.read():
        found = sinks.behind(board.db)
        metrics = uncounted_passes(board) and sinks.get(board.db, telemetry_id("metrics"))
    if metrics and metrics not in found:
        found.append(metrics)
    return [sink for sink in found if _is_served(board, sink)]


def advance(board: Board, sink: Sink, event_id: int) -> None:
    with board.db.transaction():
        sinks.update(board.db, sink, last_event_id=event_id, failures=0, failed_at=None, error=None)


def fail(board: Board, sink: Sink, error: str) -> None:
    failure = {"failures": sink.failures + 1, "failed_at": board.clock(), "error": error}
    with board.db.transaction():
        sinks.update(board.db, sink, **failure)
