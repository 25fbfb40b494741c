"""Exporting spans."""

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Link, Status, StatusCode

from kanproof.board.context import Board
from kanproof.board.outbox.telemetry import prefixed
from kanproof.model.cards import Card, Event
from kanproof.observe import labels, otlp
from kanproof.observe.spans import Place, Span
from kanproof.observe.story import told_by
from kanproof.store.sinks import Sink

_CAUSES = ("exit_kind", "result", "outcome", "event")


def export(board: Board, sink: Sink, batch: list[Event]) -> None:
    resource, attributes = labels.resource_of(board), labels.Attributes(board)
    spans = [
        _readable(story.card, span, resource, attributes)
        for story in told_by(board, batch)
        for span in story.spans
    ]
    otlp.send(sink, "traces", OTLPSpanExporter, spans)


def _readable(
    card: Card, span: Span, resource: Resource, attributes: labels.Attributes
) -> ReadableSpan:
    text = span.text if span.parent_id else span.text | {"title": card.title}
    named = attributes.of(card, span.place, span.facts, text) | attributes.masked(span.standard)
    if span.name.startswith("kanban."):
        named[prefixed("span_kind")] = "kanban"
    if span.status == "error":
        named["error.type"] = next((span.facts[k] for k in _CAUSES if k in span.facts), "_OTHER")
    parent = Place(span.place.trace_id, span.parent_id) if span.parent_id else None
    return ReadableSpan(
        name=attributes.clean(span.name),
        context=labels.context_of(span.place),
        parent=labels.context_of(parent) if parent else None,
        resource=resource,
        attributes=named,
        links=[Link(labels.context_of(span.follows))] if span.follows else [],
        status=Status(StatusCode[span.status.upper()]),
        start_time=span.start_ns,
        end_time=span.end_ns,
        instrumentation_scope=labels.SCOPE,
    )
