"""Delivery by real dispatchers and their couriers."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from kanproof.board import sinks as board_sinks
from kanproof.dispatch import courier_process
from kanproof.observe.courier import Courier
from kanproof.store import sinks
from tests.support.boards import do
from tests.support.project import ask, cli, create, spawn, wait_for, wait_for_exit
from tests.support.sinks import SECRET, id_of


def couriers():
    """This test's own, known by its scratch home."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "environ"])
        if "kanproof.observe.courier" in (process.info["cmdline"] or ())
        and (process.info["environ"] or {}).get("HOME") == os.environ["HOME"]
    ]


def kill_couriers():
    for process in couriers():
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not couriers())


@pytest.fixture(autouse=True)
def _patient_and_tidy(scratch_home, monkeypatch):
    monkeypatch.setattr(courier_process, "DELIVERY_SECONDS", 90)
    yield
    kill_couriers()
    assert not "".join(log.read_text() for log in scratch_home.glob("state/*/*/couriers.log"))


def block():
    card = create()
    ask("block", card, "Which port?")
    return card


@pytest.mark.slow
def test_one_shot_passes_export_a_crash_and_add_up(project, backend):
    project.lane("builder", "kill -9 $$", max_retries=1)
    card = create()
    ask("dispatch")
    wait_for_exit(card)
    ask("dispatch")
    ask("dispatch", "--dry-run")

    got = backend.read()
    (ended,) = [span for span in got.spans if span.name == "kanban.worker_exit"]
    assert (ended.status, ended.attributes["kanproof.kanban.exit_kind"]) == ("error", "signaled")
    assert ended.parent_id == got.spans[0].span_id
    assert got.total("kanproof.kanban.dispatch.count") == 2
    assert got.total("kanproof.kanban.dispatch.result", kind="crashed") == 1
    assert couriers() == []


@pytest.mark.slow
def test_run_notifies_the_configs_url_and_no_worker_sees_it(project, sink, scratch_home):
    before = block()
    project.repo()
    project.lane("builder", 'env; echo "# more" >> app.sh; kanproof complete --summary Done')
    project.table("notify", urls=[sink.hook])
    card = create("Add more")

    project.run()
    project.run()

    assert sink.titles == [f"{card} is verified, but NOT proven", "Board default has ended its run"]
    assert "2 cards: 1 decision, 1 landed but NOT proven" in sink.messages[1]["message"]
    assert f"{before} needs you" in sink.messages[1]["message"]
    assert "OTEL_RESOURCE_ATTRIBUTES" in cli("log", card).out
    kept = [path for path in scratch_home.rglob("*") if path.is_file()]
    assert [path for path in kept if SECRET.encode() in path.read_bytes()] == []
    assert "remove it there" in cli("notify-unsubscribe", sink.hook).err


@pytest.mark.slow
def test_a_failed_preflight_is_notified(project, sink):
    project.repo(setup="exit 1")
    project.lane("builder", "true")
    project.table("notify", urls=[sink.hook])
    create()
    assert cli("run").status == 1
    assert sink.titles == ["Board default needs you"]


@pytest.mark.slow
def test_run_ends_while_every_sink_hangs(project, backend, sink, monkeypatch):
    monkeypatch.setattr(courier_process, "DELIVERY_SECONDS", 0.2)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "600")
    backend.hangs = sink.hangs = True
    project.lane("builder", "kanproof complete --summary Done")
    project.table("notify", urls=[sink.hook])
    create()

    result = cli("run")

    assert result.status == 0
    assert "Still sending to" in result.err
    wait_for(lambda: backend.seen and sink.seen)
    assert len(couriers()) == 1


@pytest.mark.slow
def test_a_restart_in_mid_send_loses_nothing_and_a_late_sink_gets_no_replay(project, servers):
    healthy, failing, hanging, late = (servers() for _ in range(4))
    failing.status, hanging.hangs = 500, True
    project.table("notify", urls=[healthy.hook, failing.hook, hanging.hook])
    cards = [block(), block()]
    with spawn("daemon") as daemon:
        try:
            wait_for(lambda: hanging.seen and len(failing.seen) > 1 and len(healthy.titles) == 2)
            wait_for(lambda: any(listed["failures"] for listed in ask("notify-list")))
        finally:
            daemon.kill()
    kill_couriers()

    failing.status, hanging.hangs = 200, False
    project.table("notify", urls=[healthy.hook, failing.hook, hanging.hook, late.hook])
    cards.append(block())
    ask("dispatch")
    wait_for(lambda: not couriers())

    assert healthy.titles == [f"{card} is blocked" for card in cards]
    assert failing.messages == hanging.messages == healthy.messages
    assert id_of(json.loads(hanging.seen[0][1])) == id_of(hanging.messages[0])
    assert late.messages == healthy.messages[2:]


@pytest.mark.slow
def test_a_courier_does_not_outlive_a_killed_dispatcher(project, backend):
    with spawn("daemon") as daemon:
        try:
            wait_for(couriers)
        finally:
            daemon.kill()
    wait_for(lambda: not couriers())


def test_a_failing_sink_backs_off_and_gets_one_last_try(harness, sink):
    sink.status = 500
    name = do(harness.person, "subscribe", url=sink.hook).subscription.id
    do(harness.person, "block", task_id=harness.create())
    courier, tried_at = Courier(harness.system), []
    for second in range(16):
        courier.start_round()
        courier.wait(30)
        tried_at += [second] * (len(sink.seen) - len(tried_at))
        harness.clock.now += 1
    assert tried_at == [0, 2, 6, 14]
    courier.finish()
    assert sinks.get(harness.system.db, name).failures == 5
    assert len(sink.seen) == 6  # the fifth try is followed by the bare message


def test_a_dispatcher_tells_of_a_failing_sink_once(harness, sink):
    do(harness.person, "subscribe", url=sink.hook)
    board_sinks.fail(harness.system, sinks.every(harness.system.db)[0], "It is down.")
    warnings = []
    with courier_process.CourierProcess(harness.system, warnings.append) as posting:
        posting.tick()
        kill_couriers()
    assert [warning.endswith("will try again. It is down.") for warning in warnings] == [True]


def test_a_pass_waits_for_a_sink_whose_back_off_is_over(harness, backend):
    """Where a job's processes end with it, as in a container, it would otherwise never be sent."""
    harness.work(harness.create())
    board_sinks.register(harness.system)
    harness.clock.now = time.time() - 2
    for sink in sinks.every(harness.system.db):
        board_sinks.fail(harness.system, sink, "It was down.")
    assert ask("dispatch")["warnings"] == []
    assert len(backend.read().spans) == 3


def test_a_dispatcher_itself_loads_neither_library():
    script = (
        "import sys; from kanproof.cli.main import main; main(['dispatch']);"
        "print({'apprise', 'opentelemetry', 'requests'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("set()\n")
