"""Tracks the sinks that read the event log: which are configured, and each one's cursor.

No write here wakes a dispatcher.
"""

import os
from collections import Counter
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Literal, get_args
from urllib.parse import quote

from kanproof.board.context import Board
from kanproof.model.runs import Run
from kanproof.store import memos, sinks
from kanproof.store.sinks import Sink

Signal = Literal["traces", "metrics", "logs"]
SIGNALS: tuple[Signal, ...] = get_args(Signal)

_OTLP = "OTEL_EXPORTER_OTLP_"
_SCOPES = ("", *(f"{signal.upper()}_" for signal in SIGNALS))


_PASSES = memos.Memo("uncounted passes", dict[str, int])


_DAY = 86400


def otlp_option(signal: Signal, name: str) -> str:
    """Read an OTLP option. A signal's own variable overrides the general one."""
    return _setting(f"{_OTLP}{signal.upper()}_{name}") or _setting(_OTLP + name)


def telemetry_is_wanted(signal: Signal) -> bool:
    if _setting("OTEL_SDK_DISABLED").lower() == "true" or _telemetry_is_off(signal):
        return False
    return bool(_exporters(signal) or otlp_option(signal, "ENDPOINT"))


def prefixed(name: str) -> str:
    return f"{_setting('KANPROOF_OTEL_PREFIX').lower().rstrip('.') or 'kanproof'}.{name}"


def sends_text() -> bool:
    """Whether telemetry includes text. An unknown value means no, so a typo leaks nothing."""
    return _setting("KANPROOF_OTEL_TEXT").lower() in ("", "true")


def worker_telemetry_environment(
    run: Run, board_name: str, granted: Mapping[str, str]
) -> dict[str, str]:
    """Return the variables that join a worker's spans to its run's trace, without credentials."""
    names = [f"{_OTLP}{scope}{option}" for scope in _SCOPES for option in ("ENDPOINT", "PROTOCOL")]
    names += ["OTEL_SDK_DISABLED", *(f"OTEL_{signal.upper()}_EXPORTER" for signal in SIGNALS)]
    shared = {name: value for name in names if (value := _setting(name))}
    if any(mark in value for value in shared.values() for mark in "@?"):
        shared = {}  # an address with a password or a query is a credential
    facts = {"task_id": run.card_id, "run_id": str(run.id), "board": board_name}
    ours = [f"{prefixed(f'kanban.{name}')}={quote(value, '')}" for name, value in facts.items()]
    attributes = filter(None, [granted.get("OTEL_RESOURCE_ATTRIBUTES"), *ours])
    return shared | {"OTEL_RESOURCE_ATTRIBUTES": ",".join(attributes)}


def uncounted_passes(board: Board) -> Counter[str]:
    """Return the dispatcher's unsent counts, by 'METRIC LABEL VALUE'. Passes log no events."""
    return Counter(_PASSES.get(board.db))


def count_passes(
    board: Board, *, add: Mapping[str, int] = {}, sent: Mapping[str, int] = {}
) -> None:
    with board.db.transaction():
        _PASSES.put(board.db, dict(uncounted_passes(board) + Counter(add) - Counter(sent)))


def sink_id(url: str, card_id: str | None = None, config_path: str | None = None) -> str:
    """Return an id that is safe to show: any part of a URL but its scheme may be secret."""
    scheme, found, _ = url.partition("://")
    digest = sha256(repr((url, card_id, config_path)).encode()).hexdigest()
    return f"{scheme.lower() if found and scheme.isalnum() else 'url'}-{digest[:8]}"


def telemetry_id(signal: Signal) -> str:
    return f"otlp-{signal}"


def configured_url(board: Board, sink: Sink) -> str | None:
    """Return the sink's URL if this config has it. Configs with the same URL share a sink."""
    urls = board.config.notify_urls if sink.origin == "config" else ()
    return next((url for url in urls if sink_id(url, None, sink.config_path) == sink.id), None)


def served(board: Board) -> list[Sink]:
    return [sink for sink in sinks.every(board.db) if _is_served(board, sink)]


def register(board: Board) -> None:
    """Give a cursor to each sink that the config or the environment adds, and drop those gone."""
    if any(_changes(board)):
        with board.db.transaction():
            added, gone = _changes(board)
            for sink in added:
                sinks.insert(board.db, sink)
            for name in gone:
                sinks.delete(board.db, name)


def registered(board: Board) -> list[Sink]:
    """Return the sinks as `register` would leave them, without writing."""
    added, gone = _changes(board)
    return [sink for sink in sinks.every(board.db) if sink.id not in gone] + added


def with_pending_events(board: Board) -> list[Sink]:
    """Return the sinks that this process serves and that have something to be sent."""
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


def _telemetry_is_off(signal: Signal) -> bool:
    """Whether the signal is explicitly turned off, as opposed to not configured."""
    exporters = _exporters(signal)
    return bool(exporters) and "otlp" not in exporters


def _exporters(signal: Signal) -> list[str]:
    return _setting(f"OTEL_{signal.upper()}_EXPORTER").lower().replace(",", " ").split()


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _is_served(board: Board, sink: Sink) -> bool:
    """Whether this process has what it takes to deliver to the sink."""
    if sink.origin == "telemetry":
        return sink.id in map(telemetry_id, filter(telemetry_is_wanted, SIGNALS))
    return sink.origin == "subscription" or configured_url(board, sink) is not None


def _changes(board: Board) -> tuple[list[Sink], list[str]]:
    """Return the sinks to add, and the ids of those to delete.

    Telemetry starts a day back. A URL gets no events from before it was in the config.
    """
    stored = {sink.id: sink for sink in sinks.every(board.db)}
    path, day_ago = board.config.path, board.clock() - _DAY
    added, gone = [], []
    for signal in SIGNALS:
        name = telemetry_id(signal)
        if telemetry_is_wanted(signal) and name not in stored:
            added.append(_new_sink(board, day_ago, id=name, origin="telemetry"))
        elif _telemetry_is_off(signal) and name in stored:
            gone.append(name)
    new_urls = set(board.config.notify_urls)
    for sink in stored.values():
        if (url := configured_url(board, sink)) in new_urls:
            new_urls.discard(url)
        elif (sink.origin, sink.config_path) == ("config", path):
            gone.append(sink.id)
    for url in new_urls:
        since = max(os.path.getmtime(path), day_ago) if path else board.clock()
        name = sink_id(url, None, path)
        added.append(_new_sink(board, since, id=name, origin="config", config_path=path))
    return added, gone


def _new_sink(board: Board, since: float, **fields: Any) -> Sink:
    cursor = sinks.last_event_before(board.db, since)
    return Sink(created_at=board.now(), last_event_id=cursor, **fields)
