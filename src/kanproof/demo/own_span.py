"""How a worker traces itself. It is told nothing but the standard variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

NAME = "stand-in at work"


@contextmanager
def own_span() -> Iterator[None]:
    # Not at the top: the stand-ins that leave no span would pay a third of a second each.
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.propagate import extract
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(timeout=2)))
    parent = extract({"traceparent": os.environ["TRACEPARENT"]})
    with provider.get_tracer("stand-in").start_as_current_span(NAME, parent):
        yield
