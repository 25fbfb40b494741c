"""Runs that fail before any work pause their lane, in whatever words, and cost no card."""

import pytest

from kanproof.dispatch.run_until_idle import WaitPolicy
from kanproof.model.runs import LaneTrouble
from kanproof.observe import notifications, report
from kanproof.store import events
from tests.support.boards import Harness, do
from tests.support.project import ask, cli, create

COMMAND = {"kind": "nonzero_exit", "code": 1, "changed_nothing": True, "detail": "No way."}
AGENT = {"kind": "nonzero_exit", "code": 1, "last_message": "", "last_error": "No way."}
OUTAGE = AGENT | {"trouble": LaneTrouble(kind="outage", detail="No way.")}
HOUR = 3600


def night(harness, failure, fails):
    """Work as `run` does, skipping over its waits. Give the hours taken and each pass's starts."""
    began, passes = harness.clock.now, []
    for _ in range(200):
        if ids := [start.task_id for start in harness.dispatcher.tick().spawned]:
            passes.append(ids)
            for card_id in ids:
                if fails(card_id, harness.clock.now - began):
                    harness.exit(harness.worker(card_id), **failure)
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


@pytest.mark.parametrize(("outage", "ends"), [(0.5, ["done"] * 2), (99, ["blocked", "todo"])])
def test_an_agents_only_card_gets_an_hour(outage, ends):
    with Harness() as harness:
        first = harness.create()
        ids = [first, harness.create(parents=[first])]
        hours, _ = night(harness, AGENT, lambda _, seconds: seconds < outage * HOUR)
        assert statuses(harness, ids) == ends
        assert hours < 1.1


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
        first, *others = [harness.create(max_retries=1) for _ in range(3)]
        harness.exit(harness.worker(first), **COMMAND)
        do(harness.person, "unblock", task_id=first)
        do(harness.person, "block", task_id=first, reason="Mine")
        for card_id in others:
            harness.exit(harness.worker(card_id), **COMMAND)
        assert statuses(harness, [first, *others]) == ["blocked", "ready", "ready"]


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


@pytest.mark.slow
@pytest.mark.parametrize(("file", "status"), [(".history", "ready"), ("work.txt", "blocked")])
def test_a_command_has_worked_if_it_changed_a_file(project, file, status):
    project.lane("only", f"date > {file}; echo 'Spend cap reached'; exit 1", max_retries=1)
    for title in "abc":
        create(title)
    assert cli("run", "--no-wait").status == 3
    assert {card["status"] for card in ask("report")["cards"]} == {status}
    assert cli("report").out.count("Spend cap reached") == 1
