"""Exporting a log event for each move of a card."""

from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.trace import NonRecordingSpan, set_span_in_context

from kanproof.board.context import Board
from kanproof.board.outbox.telemetry import prefixed
from kanproof.model.cards import Card, Event
from kanproof.observe import labels, otlp
from kanproof.observe.spans import Facts, moment
from kanproof.observe.story import Transition, told_by
from kanproof.store.sinks import Sink

_SEVERITIES = {
    **dict.fromkeys(("blocked", "gave_up", "stale", "sent_back"), SeverityNumber.WARN),
    **dict.fromkeys(
        ("crashed", "protocol_violation", "spawn_failed", "timed_out"), SeverityNumber.ERROR
    ),
}


def export(board: Board, sink: Sink, batch: list[Event]) -> None:
    resource, attributes = labels.resource_of(board), labels.Attributes(board)
    records = [
        ReadableLogRecord(_record(story.card, move, attributes), resource, labels.SCOPE)
        for story in told_by(board, batch)
        for move in story.transitions
    ]
    otlp.send(sink, "logs", OTLPLogExporter, records)


def _record(card: Card, move: Transition, attributes: labels.Attributes) -> LogRecord:
    event, payload = move.event, move.event.payload or {}
    facts: Facts = {"event": event.kind, "event_id": event.id, "actor": event.actor}
    statuses = {name: payload[name] for name in ("from_status", "to_status")}
    reason = payload.get("reason") or payload.get("error")
    severity = _SEVERITIES.get(event.kind, SeverityNumber.INFO)
    span = NonRecordingSpan(labels.context_of(move.place)) if move.place else None
    return LogRecord(
        event_name=prefixed("kanban.transition"),
        body=f"kanban {event.kind} {card.id}",
        timestamp=moment(event),
        observed_timestamp=moment(event),
        context=set_span_in_context(span) if span else None,
        severity_number=severity,
        severity_text=severity.name,
        attributes=attributes.of(
            card, move.place, facts | statuses, {"reason": reason} if reason else {}
        ),
    )
