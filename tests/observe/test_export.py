import socket
from contextlib import closing
from email.utils import formatdate

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
)

from kanproof.board import sinks as board_sinks
from kanproof.board.sinks import SIGNALS, with_pending_events, worker_telemetry_environment
from kanproof.observe import delivery
from kanproof.store import runs, sinks
from tests.support.boards import Harness, do
from tests.support.github import Reply, Server
from tests.support.sinks import post

COUNT = "kanproof.kanban.task.count"


def crash_twice(harness):
    card = harness.create("Import orders")
    for _ in range(2):
        harness.exit(harness.worker(card), "signaled", code=9)
    return card


def test_all_three_signals_tell_of_a_crash(harness, backend):
    card = crash_twice(harness)
    post(harness.system)
    got = backend.read()

    ends = [span for span in got.spans if span.name == "kanban.worker_exit"]
    assert [(s.status, s.attributes["error.type"]) for s in ends] == [("error", "signaled")] * 2
    assert [span.attributes["kanproof.kanban.run_id"] for span in ends] == ["1", "2"]
    assert {span.attributes["kanproof.kanban.task_id"] for span in got.spans} == {card}
    assert {span.resource["service.name"] for span in got.spans} == {"kanproof"}
    counted = {name: got.total(COUNT, outcome=name) for name in ("claimed", "gave_up", "blocked")}
    assert counted == {"claimed": 2, "gave_up": 1, "blocked": 1}
    assert got.total("kanproof.kanban.task.run.duration", profile="builder") == 2
    assert card.encode() not in backend.all_of("metrics")
    moves = [log.attributes["kanproof.kanban.to_status"] for log in got.logs]
    assert moves == ["running", "ready", "running", "ready", "blocked"]
    assert {log.trace_id for log in got.logs} == {span.trace_id for span in got.spans}


@pytest.mark.parametrize("batch", [1, 200])
def test_an_outage_loses_nothing_and_counts_nothing_twice(harness, backend, monkeypatch, batch):
    monkeypatch.setattr(delivery, "BATCH", batch)
    crash_twice(harness)
    backend.status = 500
    post(harness.system)
    assert {sink.error for sink in sinks.every(harness.system.db)} == {
        "The backend answered HTTP 500."
    }
    refused = {body for _, body in backend.seen}

    backend.status = 200
    post(harness.system)
    post(harness.system)

    got = backend.read()
    assert refused <= {body for _, body in backend.bodies}  # the second try is the very same
    assert (len(got.spans), len(got.logs), got.total(COUNT, outcome="claimed")) == (6, 5, 2)
    assert with_pending_events(harness.system) == []


def test_only_what_a_backend_keeps_rejecting_is_left_out(harness, backend, capsys):
    backend.rejects = lambda body: b"poison" in body or b"task.wait.duration" in body
    for reason in ("before", "poison", "after"):
        do(worker := harness.worker(harness.create()), "block", reason=reason)
        harness.exit(worker)
    for _ in range(delivery.TRIES - 1):
        post(harness.system)
    assert backend.bodies == []
    assert all("will be left out" in sink.error for sink in sinks.every(harness.system.db))

    post(harness.system)

    got, reason = backend.read(), "kanproof.kanban.reason"
    for sent, total in ((got.spans, 8), (got.logs, 5)):
        reasons = [each.attributes[reason] for each in sent if reason in each.attributes]
        assert (reasons, len(sent)) == (["before", "after"], total)
    assert got.total(COUNT, outcome="blocked") == 3
    assert with_pending_events(harness.system) == []
    assert capsys.readouterr().err.count("left out 1 ") == 3


@pytest.mark.parametrize("outage", [401, 500])
def test_nothing_is_left_out_for_an_outage_or_for_a_rejection_as_it_ends(harness, backend, outage):
    crash_twice(harness)
    for backend.status in (*[outage] * 2 * delivery.TRIES, 400, 200):
        post(harness.system)
    assert (len(backend.read().spans), len(backend.read().logs)) == (6, 5)


def test_a_request_that_is_too_large_is_halved_at_once(harness, backend):
    backend.rejects, backend.rejection = lambda body: body.count(b"kanban.task_id") > 2, 413
    crash_twice(harness)
    post(harness.system)
    assert (len(backend.read().spans), len(backend.read().logs)) == (6, 5)


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_metrics_switched_off_and_on_count_nothing_twice(
    harness, backend, monkeypatch, temporality
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)
    for exporter in ("otlp", "none", "otlp"):
        monkeypatch.setenv("OTEL_METRICS_EXPORTER", exporter)
        harness.work(harness.create())
        post(harness.system)
    assert backend.read().total(COUNT, outcome="claimed") == (2 if temporality == "delta" else 3)


def test_a_hold_for_approval_has_its_reason(harness, backend):
    harness.work(harness.create(require_approval=True))
    post(harness.system)
    (block,) = (span for span in backend.read().spans if span.name == "kanban.block")
    assert "a person's approval" in block.attributes["kanproof.kanban.reason"]


def test_a_backend_that_takes_only_traces_gets_them(harness, backend, monkeypatch):
    backend.refused_paths = ("/v1/metrics", "/v1/logs")
    crash_twice(harness)
    post(harness.system)
    assert len(backend.read().spans) == 6
    assert "set OTEL_LOGS_EXPORTER=none" in sinks.get(harness.system.db, "otlp-logs").error

    monkeypatch.setenv("OTEL_LOGS_EXPORTER", "none")
    post(harness.system)
    assert [sink.id for sink in sinks.every(harness.system.db)] == ["otlp-metrics", "otlp-traces"]


@pytest.mark.parametrize(("preference", "values"), [("", [1, 2]), ("Delta", [1, 1])])
def test_counts_carry_on_from_one_export_to_the_next(
    harness, backend, monkeypatch, preference, values
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", preference)
    for _ in range(2):
        harness.work(harness.create())
        post(harness.system)
    points = [point for point in backend.read().points if point.labels.get("outcome") == "claimed"]
    assert [point.value for point in points] == values
    sent = ExportMetricsServiceRequest.FromString(backend.all_of("metrics"))
    temporality = sent.resource_metrics[0].scope_metrics[0].metrics[0].sum.aggregation_temporality
    assert temporality == (1 if preference else 2)


def test_a_granted_secret_is_masked_wherever_it_was_typed(backend, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "made-up-key-123")
    with Harness(lanes={"builder": {"env": ("SHOP_KEY",)}}) as harness:
        card = harness.create("Rotate made-up-key-123")
        do(harness.agent, "block", task_id=card, reason=f"{'x' * 990} made-up-key-123")
        post(harness.system)
    sent = b"".join(body for _, body in backend.bodies)
    assert b"Rotate [masked]" in sent
    assert b"made-up" not in sent


def test_names_can_be_hermess_and_text_left_out(harness, backend, monkeypatch):
    monkeypatch.setenv("KANPROOF_OTEL_PREFIX", "hermes")
    monkeypatch.setenv("KANPROOF_OTEL_TEXT", "False")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "hermes-agent")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=made-up")
    card = harness.create("private title")
    do(harness.worker(card), "block", reason="private reason")
    post(harness.system)

    got = backend.read()
    assert got.spans[-1].attributes["hermes.kanban.task_id"] == card
    assert got.spans[-1].resource["service.name"] == "hermes-agent"
    assert got.total("hermes.kanban.task.count", outcome="blocked") == 1
    assert {log.name for log in got.logs} == {"hermes.kanban.transition"}
    assert {headers["x-key"] for headers, _ in backend.seen} == {"made-up"}
    assert not any(
        word in body for _, body in backend.bodies for word in (b"private", b"kanproof.")
    )


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_EXPORTER_OTLP_ENDPOINT", " "), ("OTEL_SDK_DISABLED", "TRUE")]
)
def test_it_is_off_unless_asked_for(harness, backend, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    crash_twice(harness)
    post(harness.system)
    assert (backend.seen, sinks.every(harness.system.db)) == ([], [])


def test_grpc_is_refused_with_the_fix(harness, backend, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    crash_twice(harness)
    post(harness.system)
    assert backend.seen == []
    assert "http/protobuf" in sinks.get(harness.system.db, "otlp-traces").error


def test_switching_it_on_sends_only_the_last_day(harness, backend):
    crash_twice(harness)
    harness.clock.now += 86401
    recent = crash_twice(harness)
    post(harness.system)
    assert {span.attributes["kanproof.kanban.task_id"] for span in backend.read().spans} == {recent}


def test_gc_keeps_what_has_not_been_sent(harness, backend):
    board_sinks.register(harness.system)
    harness.work(harness.create())
    kept = do(harness.person, "gc", event_retention_days=0)
    assert (kept.events, len(kept.warnings)) == (0, 3)

    post(harness.system)

    assert len(backend.read().spans) == 3
    assert do(harness.person, "gc", event_retention_days=0).events > 0


@pytest.mark.parametrize(
    ("endpoint", "is_passed"),
    [
        ("http://127.0.0.1:4318", True),
        ("http://me:made-up@127.0.0.1:4318", False),
        ("http://127.0.0.1:4318/?key=made-up", False),
    ],
)
def test_a_worker_is_told_its_card_and_no_credential(harness, monkeypatch, endpoint, is_passed):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=made-up")
    card = harness.create()
    run = runs.get(harness.system.db, harness.worker(card).actor.run_id)

    told = worker_telemetry_environment(run, "a,b", {"OTEL_RESOURCE_ATTRIBUTES": "team=shop"})

    assert told.pop("OTEL_RESOURCE_ATTRIBUTES").split(",") == [
        "team=shop",
        f"kanproof.kanban.task_id={card}",
        "kanproof.kanban.run_id=1",
        "kanproof.kanban.board=a%2Cb",
    ]
    assert told == ({"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint} if is_passed else {})


@pytest.mark.parametrize("status", [301, 429, 503])
def test_a_refusal_is_left_to_the_back_off(harness, backend, status):
    backend.status = status
    crash_twice(harness)
    post(harness.system)
    assert len(backend.seen) == len(with_pending_events(harness.system)) == len(SIGNALS)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("ENDPOINT", "{closed}/?key=made-up", "did not answer (ConnectionError)"),
        ("ENDPOINT", "no address", "check the OTEL_EXPORTER_OTLP_ variables"),
        ("CERTIFICATE", "/no/such/file", None),  # not used without TLS
        ("COMPRESSION", "zip", None),
        ("TIMEOUT", "soon", None),
    ],
)
def test_a_bad_setting_is_survived_or_named(harness, backend, monkeypatch, name, value, said):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value.format(closed=closed))
        crash_twice(harness)
        post(harness.system)
    error = sinks.get(harness.system.db, "otlp-traces").error
    assert said in error if said else (error, len(backend.read().spans)) == (None, 6)


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_and_a_partial_success_are_heeded(harness, monkeypatch, capsys, as_date):
    partly = {"rejected_log_records": 2, "error_message": "Too old."}
    taken = Reply(200, ExportLogsServiceResponse(partial_success=partly).SerializeToString())
    replies = [taken]
    with closing(Server(lambda request: replies.pop(0))) as backend:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT", backend.url)
        crash_twice(harness)
        after = formatdate(harness.clock.now + 600, usegmt=True) if as_date else "600"
        replies.insert(0, Reply(429, b"", {"Retry-After": after}))
        for seconds, requests in (0, 1), (599, 1), (2, 2), (1, 2):
            harness.clock.now += seconds
            post(harness.system)
            assert len(backend.requests) == requests
    assert capsys.readouterr().err == "otlp-logs: the backend dropped 2. Too old.\n"
