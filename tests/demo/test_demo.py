import os
import shlex
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from kanproof import api
from kanproof.cli import demo
from kanproof.demo import checks, scenario, stand_ins
from kanproof.demo.receiver import Receiver
from kanproof.process.process_tree import own_command
from tests.support.project import ask, card, cli, create, processes_of, spawn, wait_for

WEAK_TEST = stand_ins.START["tests/test_totals.py"].replace("300, 2", "600, 1")


@pytest.fixture
def no_dispatch(monkeypatch):
    """The plan is loaded, and nobody works on it."""
    monkeypatch.setattr(scenario, "drive", lambda *_, **__: None)


@pytest.mark.slow
def test_each_card_ends_as_it_should_whatever_the_user_has_set(scratch_home, tmp_path, monkeypatch):
    (scratch_home / ".gitconfig").write_text(
        "[user]\nuseConfigOnly = true\n[commit]\ngpgsign = true\n[core]\nautocrlf = true\n"
    )
    Path("kanproof.toml").write_text("not a config")
    env = {
        "KANPROOF_DB": str(scratch_home / "mine.db"),
        "HERMES_KANBAN_BOARD": "mine",
        "GIT_DIR": str(scratch_home / "mine.git"),
        "KANPROOF_OTEL_PREFIX": "hermes",
        "OTEL_METRICS_EXPORTER": "none",
        "no_proxy": "127.0.0.1",
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    records = []
    monkeypatch.setattr(demo, "score", lambda it: records.append(it) or checks.score(it))
    out = tmp_path / "it's the démo"

    with Receiver() as backend:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", backend.url)
        options = ("--token", "night-1", "--jaeger-url", "http://localhost:16686/")
        result = cli("demo", "--json", "--out", out, "--max-wait", 500, *options)

    assert result.status == 0, result
    reply, progress = result.json, result.err
    assert {it["key"]: it["section"] for it in reply["report"]["cards"]} == {
        **dict.fromkeys(("parent", "child", "lazy"), "verified"),
        **dict.fromkeys(("liar", "phantom", "question", "crash", "runaway"), "needs_you"),
    }
    assert "started in lane stand-in-liar" in progress
    assert Path(reply["db_path"]).is_relative_to(out)
    shown = subprocess.check_output(shlex.split(reply["show_command"]), text=True)
    assert "All tests pass" in shown
    assert os.listdir(scratch_home) == [".gitconfig"]
    assert os.listdir() == ["kanproof.toml"]
    page, passed_on = (out / "report.md").read_text(), backend.read().spans
    assert page.startswith("# Kanproof demo night-1\n")
    assert "(19 of 19 pass)" in page
    groups = {it["key"]: it["group"] for it in reply["report"]["cards"]}
    assert [groups[key] for key in ("parent", "child", "lazy")] == [
        "proven",
        "proven",
        "not_proven",
    ]
    boards_own = [span for span in passed_on if span.name != stand_ins.NAME]
    assert {span.resource["kanproof.demo.token"] for span in boards_own} == {"night-1"}
    assert all(f"<http://localhost:16686/trace/{span.trace_id}>" in page for span in passed_on)
    assert_each_fault_is_caught(*records)


def assert_each_fault_is_caught(record):
    """One thing at a time is broken in what the real run sent, and its check alone must fail."""
    sent = record.telemetry

    def without(name):
        return replace(sent, spans=[span for span in sent.spans if span.name != name])

    def changed(name, **changes):
        spans = [replace(span, **changes) if span.name == name else span for span in sent.spans]
        return replace(sent, spans=spans)

    def uncounted(label):
        return replace(sent, points=[p for p in sent.points if label not in p.labels.values()])

    faults = [
        ("claim_and_spawn", changed("kanban.claim", parent_id="0" * 16)),
        ("claim_and_spawn", without("kanban.spawn")),
        ("dispatch_counters", uncounted("spawned")),
        ("workers_own_span", changed(stand_ins.NAME, trace_id="0" * 32)),
        ("workers_own_span", changed(stand_ins.NAME, resource={})),
        ("complete_span", changed("kanban.complete", parent_id="")),
        ("block_span", changed("kanban.block", status="error")),
        ("crash_span", changed("kanban.worker_exit", status="ok")),
        ("runaway_spans", without("kanban.timeout")),
        ("runaway_spans", without("kanban.breaker")),
        ("task_counter", uncounted("blocked")),
        ("transition_events", replace(sent, logs=sent.logs[1:])),
        ("verdict_spans", without("kanban.verdict")),
    ]
    for name, broken in faults:
        results = checks.score(replace(record, telemetry=broken))
        assert [result.name for result in results if not result.passed] == [name]


@pytest.mark.slow
def test_one_shot_passes_and_a_lane_of_the_users_pass_too(project, tmp_path):
    play = shlex.join(own_command("kanproof.demo.stand_ins"))
    script = f"if grep -q '^# .*tax rate'; then {play} asker; else {play} worker; fi"
    project.lane("mine", script, max_runtime="5m")
    options = ("--lane", "Mine", "--tick-seconds", "0.2", "--runaway-seconds", "1")
    result = cli("demo", "--json", "--out", tmp_path, "--max-wait", 500, *options)
    assert result.status == 0, result
    played = [it["key"] for it in result.json["report"]["cards"] if it["assignee"] == "mine"]
    assert played == ["parent", "child", "question"]


@pytest.mark.slow
def test_it_gives_up_in_time_and_leaves_no_worker(tmp_path):
    result = cli("demo", "--json", "--out", tmp_path, "--runaway-seconds", 600, "--max-wait", 3)
    assert result.status == 1
    assert "--max-wait" in result.err
    assert not result.json["checks"][0]["passed"]
    assert not any(processes_of(it["id"]) for it in result.json["report"]["cards"])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_ends_it_and_leaves_no_worker(project, tmp_path, name):
    project.lane("mine", 'echo "$KANPROOF_TASK" >> $NOTES/started; sleep 600')
    # The tests themselves may be running under `nohup`.
    hangs_up = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with spawn("demo", "--out", tmp_path, "--lane", "mine", preexec_fn=hangs_up) as process:
        card_id = wait_for(lambda: project.note("started")).split()[0]
        assert processes_of(card_id)

        process.send_signal(signal.Signals[name])
        _, errors = process.communicate()

    assert (process.returncode, processes_of(card_id)) == (130, []), errors


@pytest.mark.parametrize(
    ("report", "before", "after"),
    [("true", "running", "ready"), ("kanproof block 'Which rate?'", "blocked", "blocked")],
)
def test_a_worker_is_stopped_whether_or_not_it_has_reported(project, report, before, after):
    project.lane("slow", f"{report}; touch $NOTES/lingering; sleep 600", exit_grace=600)
    card_id = create("a card", "--assignee", "slow")
    ask("dispatch")
    wait_for((project.notes / "lingering").exists)
    assert card(card_id)["status"] == before
    assert processes_of(card_id)

    with api.open_board(api.read_config(None)) as board:
        scenario.stop_workers(board)

    assert (card(card_id)["status"], processes_of(card_id)) == (after, [])


@pytest.mark.parametrize(
    "options", [("--lane", "none"), ("--token", "a,b=c"), ("--jaeger-url", "localhost")]
)
def test_a_bad_option_is_refused_before_anything_is_made(options):
    assert cli("demo", "--out", "here", *options).status == 2
    assert os.listdir() == []


def test_every_check_fails_where_nothing_was_done(no_dispatch, tmp_path):
    result = cli("demo", "--json", "--out", tmp_path)
    assert result.status == 1
    assert {check["passed"] for check in result.json["checks"]} == {False}


@pytest.mark.slow
@pytest.mark.extra
def test_it_fails_if_the_lie_gets_through(monkeypatch, tmp_path):
    monkeypatch.setitem(stand_ins.START, "tests/test_totals.py", WEAK_TEST)
    result = cli("demo", "--json", "--out", tmp_path)
    assert result.status == 1
    failed = {it["name"] for it in result.json["checks"] if not it["passed"]}
    assert {"false_claim", "verdict_spans"} <= failed
    liar = next(it for it in result.json["report"]["cards"] if it["key"] == "liar")
    assert liar["verified"]


def test_a_folder_in_use_keeps_its_files(no_dispatch, tmp_path):
    (tmp_path / "kanproof").write_text("mine")
    before = dict(os.environ)
    result = cli("demo", "--out", tmp_path)
    assert (tmp_path / "kanproof").read_text() == "mine"
    assert f"The scratch board is {tmp_path}/kanproof-demo-" in result.out
    assert dict(os.environ) == before


def test_a_file_is_refused_as_its_folder():
    Path("notes").write_text("mine")
    result = cli("demo", "--out", "notes")
    assert (result.status, result.out) == (2, "")
    assert "notes is not a folder" in result.err
