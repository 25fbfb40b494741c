"""Runs that fail before any work pause their lane, in whatever words, and cost no card."""

import errno
import os
import struct
import sys
from pathlib import Path

import pytest
from msgspec.structs import asdict

from kanproof.board.runs import exits
from kanproof.dispatch.run_until_idle import WaitPolicy
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import LaneTrouble
from kanproof.observe import notifications, report
from kanproof.store import events, runs
from tests.night.environment import compile_preload
from tests.support.boards import Harness, do
from tests.support.programs import require
from tests.support.project import Project, ask, cli, create, spawn, wait_for, wait_for_exit
from tests.support.small_disk import fill, run_on_small_disk

COMMAND = {"kind": "nonzero_exit", "code": 1, "changed_nothing": True, "detail": "No way."}
AGENT = {"kind": "nonzero_exit", "code": 1, "last_message": "", "last_error": "No way."}
OUTAGE = AGENT | {"trouble": LaneTrouble(kind="outage", detail="No way.")}
HOUR = 3600


def night(harness, failure, fails):
    """Work as `run` does, skipping over its waits. Give the hours taken and each pass's starts.

    `fails` may give the words in which a card fails.
    """
    began, passes = harness.clock.now, []
    for _ in range(200):
        if ids := [start.task_id for start in harness.dispatcher.tick().spawned]:
            passes.append(ids)
            for card_id in ids:
                if words := fails(card_id, harness.clock.now - began):
                    said = {} if words is True else {"detail": words}
                    harness.exit(harness.worker(card_id), **failure | said)
                else:
                    harness.work(card_id)
        elif WaitPolicy(harness.system).awaited():
            harness.clock.now = do(harness.person, "lanes").lanes[0].paused_until
        else:
            return (harness.clock.now - began) / HOUR, passes
    pytest.fail("The night does not end.")


def statuses(harness, ids):
    return [harness.card(card_id).status for card_id in ids]


@pytest.mark.parametrize("failure", [COMMAND, AGENT, OUTAGE], ids=["command", "agent", "known"])
@pytest.mark.parametrize("width", [1, 4])
def test_a_night_outlasts_an_outage(failure, width):
    with Harness(max_parallel=width, max_runs=3) as harness:
        ids = [harness.create() for _ in range(5)]
        hours, passes = night(harness, failure, lambda _, seconds: seconds < 3 * HOUR)

        assert statuses(harness, ids) == ["done"] * 5
        assert 3 <= hours <= 3.5
        assert {len(started) for started in passes[1:-1]} == {1}
        assert len(passes[-1]) == width
        logged = events.after(harness.system.db, 0, limit=1000)
        pauses = [event for event in logged if event.kind == "lane_paused"]
        assert sum(not notifications.is_repeat(harness.system, each) for each in pauses) == 1


def test_a_lane_that_never_works_is_left_to_a_person_with_every_card_whole():
    with Harness(max_parallel=1) as harness:
        ids = [harness.create() for _ in range(4)]
        hours, _ = night(harness, COMMAND, lambda *_: True)

        assert 6 <= hours <= 6.1
        assert "gave_up" in harness.events(ids[0])
        for card in map(harness.system.card, ids):
            assert (card.status, card.consecutive_failures, card.runs_spent) == ("ready", 0, 0)
        ((entry,),) = [group.entries for group in report.build(harness.person).groups]
        assert "No way." in entry.reason
        assert entry.commands == ["kanproof lanes resume builder"]


@pytest.mark.parametrize("failure", [COMMAND, AGENT], ids=["command", "agent"])
def test_cards_that_each_fail_at_once_are_blocked_once_the_lane_has_worked(failure):
    with Harness(max_parallel=1) as harness:
        ids = [harness.create() for _ in range(6)]
        hours, _ = night(harness, failure, lambda card_id, _: card_id in ids[:4])
        assert statuses(harness, ids) == ["blocked"] * 4 + ["done"] * 2
        assert hours < 0.5


@pytest.mark.parametrize(
    ("failure", "is_chain", "given_up"),
    [
        (AGENT, True, ["blocked", "todo"]),
        (COMMAND, True, ["blocked", "todo"]),
        (COMMAND, False, ["blocked"] * 2),
    ],
)
@pytest.mark.parametrize("outage", [0.5, 99])
def test_too_few_cards_to_tell_get_half_an_hour(failure, is_chain, given_up, outage):
    with Harness() as harness:
        first = harness.create()
        ids = [first, harness.create(parents=[first] if is_chain else [])]
        hours, _ = night(harness, failure, lambda _, seconds: seconds < outage * HOUR)
        assert statuses(harness, ids) == (given_up if outage > 1 else ["done"] * 2)
        assert 0.5 < hours < 0.6


def test_a_commands_lone_failure_that_stalls_nothing_is_not_waited_for(harness):
    card_id = harness.create()
    assert night(harness, COMMAND, lambda *_: True)[0] == 0
    assert harness.card(card_id).status == "blocked"


@pytest.mark.parametrize("failure", [COMMAND, AGENT], ids=["command", "agent"])
@pytest.mark.parametrize(("width", "count"), [(1, 2), (1, 8), (4, 4)])
def test_cards_that_each_keep_an_error_of_their_own_are_soon_blocked(failure, width, count):
    with Harness(max_parallel=width) as harness:
        ids = [harness.create() for _ in range(count)]
        hours, _ = night(harness, failure, lambda card_id, _: f"No file {ids.index(card_id)}.txt")
        assert statuses(harness, ids) == ["blocked"] * count
        assert hours < 0.1
        assert runs.get_pause(harness.system.db, "builder") is None


@pytest.mark.parametrize("words", ["{0.id}, {0.title}: down", "Request {1} failed", "Down {2}"])
def test_an_outage_whose_words_vary_is_still_one_outage(words):
    with Harness(max_parallel=1) as harness:
        ids = [harness.create(f"Add C++ ({number})") for number in range(3)]

        def fails(card_id, seconds):
            return seconds < HOUR and words.format(harness.card(card_id), seconds, seconds > 100)

        night(harness, COMMAND, fails)
        assert statuses(harness, ids) == ["done"] * 3


@pytest.mark.parametrize(
    "work", [COMMAND | {"changed_nothing": False}, AGENT | {"last_message": "Hi"}]
)
def test_failures_after_some_work_are_the_cards_own(work):
    with Harness() as harness:
        ids = [harness.create() for _ in range(4)]
        assert night(harness, work, lambda *_: True)[0] == 0
        assert statuses(harness, ids) == ["blocked"] * 4


def test_cards_say_that_they_wait_for_the_one_on_trial(harness):
    failed, fresh = harness.create(), harness.create(initial_status="blocked")
    harness.exit(harness.worker(failed), **OUTAGE)
    do(harness.person, "unblock", task_id=fresh)
    harness.clock.now += 60
    assert [start.task_id for start in harness.dispatcher.tick().spawned] == [fresh]
    assert "is trying one card" in harness.card(failed).reason


def test_a_card_that_a_person_has_blocked_since_stays_blocked():
    with Harness(max_parallel=1) as harness:
        first, second = [harness.create(max_retries=1) for _ in range(2)]
        harness.exit(harness.worker(first), **COMMAND)
        do(harness.person, "unblock", task_id=first)
        do(harness.person, "block", task_id=first, reason="Mine")
        harness.exit(harness.worker(second), **COMMAND)
        assert statuses(harness, [first, second]) == ["blocked", "ready"]


def test_a_reviewer_gets_back_the_reviews_that_it_left_to_a_person():
    with Harness(lanes={"critic": {"role": "reviewer", "max_retries": 1}}) as harness:
        ids = [harness.create(reviewer="critic", qc_threshold=0.5) for _ in range(3)]
        for worker in [harness.worker(card_id) for card_id in ids]:
            do(worker, "complete", summary="Done")
            harness.exit(worker)
        for reviewer in [harness.worker(card_id) for card_id in ids]:
            harness.exit(reviewer, **COMMAND)
        assert "review_abandoned" in harness.events(ids[0])
        assert [harness.system.card(card_id).needs_person for card_id in ids] == [False] * 3


def test_a_reviewer_on_trial_moves_on_to_another_card():
    with Harness(lanes={"critic": {"role": "reviewer", "max_parallel": 1}}) as harness:
        ids = [harness.create(reviewer="critic", qc_threshold=0.5) for _ in range(2)]
        for card_id in ids:
            harness.work(card_id)
        harness.exit(harness.worker(ids[0]), **OUTAGE)
        harness.clock.now += 60
        assert [start.task_id for start in harness.dispatcher.tick().spawned] == ids[1:]


@pytest.mark.parametrize(("own", "status"), [({}, "ready"), ({"budget_usd": 1}, "blocked")])
def test_a_setting_that_stops_an_agent_is_not_waited_for(harness, own, status):
    ids = [harness.create(**own) for _ in range(3)]
    refusal = asdict(exits.failure_to_start(InvalidConfig("No such tool.")))
    assert night(harness, refusal, lambda *_: True)[0] == 0
    assert statuses(harness, ids) == [status] * 3
    assert "No such tool." in harness.card(ids[0]).reason


def test_a_supervisor_that_finds_no_room_is_no_failure(harness, monkeypatch):
    def start(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    card_id = harness.create(max_retries=1)
    monkeypatch.setattr(harness.engine, "start", start)
    harness.dispatcher.tick()
    assert harness.card(card_id).status == "ready"
    assert "disk is full" in harness.payload(card_id, "reclaimed")["reason"]


def work_as_another_program_fills_the_disk():
    os.environ["KANPROOF_HOME"] = str(Path("state").absolute())
    project = Project(Path(os.environ["HOME"]).with_name("notes"))
    project.notes.mkdir(exist_ok=True)
    project.lane("only", "touch $NOTES/began; await_file full; echo x > x.txt", max_retries=1)
    card_id = create()
    ask("dispatch")
    wait_for((project.notes / "began").exists)
    ballast = fill(spare_pages=100)  # for the board, but too little to count
    project.touch("full")
    ended = wait_for_exit(card_id)
    ballast.unlink()
    assert (ended["outcome"], ask("show", card_id)["task"]["status"]) == ("reclaimed", "ready"), (
        ended
    )
    assert "is full" in ended["error"]


@pytest.mark.slow
def test_a_worker_that_meets_a_full_disk_has_not_failed():
    run_on_small_disk(work_as_another_program_fills_the_disk)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("deed", "status"),
    [
        ("date > .history", "ready"),
        ("date > work.txt", "blocked"),
        ("kanproof complete --created-card t_00000000", "blocked"),
    ],
)
def test_a_command_has_worked_if_it_changed_a_file_or_tried_to_complete(project, deed, status):
    project.lane("only", f"{deed}; echo 'Spend cap reached'; exit 1", max_retries=1)
    for title in "abc":
        create(title)
    assert cli("run", "--no-wait").status == 3
    assert {card["status"] for card in ask("report")["cards"]} == {status}
    assert cli("report").out.count("Spend cap reached") == 1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the clock is moved with LD_PRELOAD")
def test_an_earlier_runs_files_are_no_work_once_the_clock_is_set_back(
    project, tmp_path, monkeypatch
):
    require("cc")
    project.lane("only", "[ -e work.txt ] && exit 1; date > work.txt; kanproof block Why")
    card_ids = [create(title) for title in "abc"]
    cli("run")
    ask("unblock", *card_ids)
    (tmp_path / "clock").write_bytes(struct.pack("q", -600))
    monkeypatch.setenv("LD_PRELOAD", str(compile_preload(tmp_path)))
    monkeypatch.setenv("NIGHT_CLOCK", str(tmp_path / "clock"))
    with spawn("run", "--no-wait") as run:
        run.communicate()
    assert {card["status"] for card in ask("report")["cards"]} == {"ready"}
