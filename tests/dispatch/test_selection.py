"""Which cards start, and why the others do not. No worker really runs here."""

import threading

import pytest

from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.model.runs import LaneTrouble, Usage
from tests.support.boards import SYSTEM, Stage, do


def started(stage):
    return [start.task_id for start in stage.dispatcher.tick().spawned]


def test_priority_goes_first_then_age_across_lanes():
    with Stage(max_parallel=3) as stage:
        low, old, new, high = (
            stage.create(priority=priority, assignee=lane)
            for priority, lane in ((-1, "builder"), (0, "second"), (0, "builder"), (5, "second"))
        )
        assert started(stage) == [high, old, new]
        assert stage.card(low).reason == "The board is full (max_parallel = 3)."


def test_the_cap_counts_live_runs_not_spawns():
    with Stage(max_parallel=3) as stage:
        ids = [stage.create() for _ in range(20)]
        assert [len(started(stage)) for _ in range(4)] == [3, 0, 0, 0]
        worker = stage.worker(ids[0])
        do(worker, "complete")
        assert started(stage) == []  # it has reported, but its processes are still there
        stage.exit(worker)
        assert started(stage) == [ids[3]]
        for ended, following in zip(ids[1:], ids[4:], strict=False):
            stage.work(ended)
            assert (started(stage), started(stage)) == ([following], [])


def test_each_waiting_card_states_its_own_reason():
    lanes = {"narrow": {"max_parallel": 1}, "broken": {"command": ("no-such-agent",)}}
    with Stage(lanes=lanes, default_lane=None) as stage:
        stage.create(assignee="narrow")
        ids = [stage.create(assignee=lane) for lane in (None, "biulder", "broken", "narrow")]
        done = stage.dispatcher.tick()
        done.note_skipped(stage.system)

        no_lane, misspelt, missing, full = (stage.card(card_id).reason for card_id in ids)
        assert f"kanproof assign {ids[0]}" in no_lane
        assert "Did you mean 'builder'?" in misspelt
        assert "'no-such-agent' was not found" in missing
        assert "Lane narrow is full" in full
        assert done.skipped_unassigned == ids[:1]
        assert sorted(done.skipped_nonspawnable) == sorted(ids[1:3])
        assert [skip["task_id"] for skip in done.skipped_per_profile_capped] == ids[3:]


def test_racing_dispatchers_and_claims_make_one_run():
    with Stage() as stage:
        card_id, wins, start = stage.create(), [], threading.Barrier(10)

        def race(by_hand):
            with stage.person.another(None if by_hand else SYSTEM) as board:
                start.wait()
                if not by_hand:
                    wins.extend(Dispatcher(board, stage.engine).tick().spawned)
                elif stage.refusal("claim", board, task_id=card_id) is None:
                    wins.append("claim")

        racers = [threading.Thread(target=race, args=(n < 8,)) for n in range(10)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
        assert len(wins) == len(do(stage.person, "runs", task_id=card_id)) == 1


def test_a_dry_run_changes_nothing():
    with Stage() as stage:
        card_id = stage.create()
        assert [start.task_id for start in stage.dispatcher.rehearse().spawned] == [card_id]
        assert stage.events(card_id) == ["created"]


@pytest.mark.parametrize("loop", ["dependency", "rate limit", "unblocked by an agent"])
def test_one_cap_on_total_runs_ends_every_loop(loop):
    with Stage(max_runs=5) as stage:
        card_id = stage.create()
        while started(stage):
            worker = stage.worker(card_id)
            if loop == "rate limit":
                stage.exit(worker, kind="rate_limited")
                stage.clock.now += 3601
                continue
            if loop == "dependency":
                parent = do(worker, "create", title="first this", initial_status="blocked").id
                do(worker, "link", parent_id=parent, child_id=card_id)
            do(worker, "block", reason=f"new words {worker.actor.run_id}", kind="dependency")
            stage.exit(worker)
            if loop == "dependency":
                do(stage.person, "complete", task_id=parent)
            else:
                do(stage.agent, "unblock", task_id=card_id)

        assert len(do(stage.person, "runs", task_id=card_id)) == 5
        assert "5 runs, which is the cap" in stage.card(card_id).reason
        assert stage.refusal("unblock", stage.agent, task_id=card_id).code == "forbidden"
        do(stage.person, "unblock", task_id=card_id)
        assert started(stage) == [card_id]


def test_a_claim_by_hand_lapses_without_heartbeats_and_that_is_a_failure():
    with Stage() as stage:
        card_id = stage.create(assignee="human", max_retries=1)
        do(stage.person, "claim", task_id=card_id, ttl=60)
        for _ in range(3):
            stage.clock.now += 50
            do(stage.person, "heartbeat", task_id=card_id)
            assert stage.dispatcher.tick().stale == []
        stage.clock.now += 61
        assert stage.dispatcher.tick().auto_blocked == [card_id]
        assert "claim lapsed" in stage.card(card_id).reason


def test_a_scheduled_card_wakes_at_its_time():
    with Stage() as stage:
        card_id = stage.create()
        do(stage.person, "schedule", task_id=card_id, at="in 2h")
        stage.clock.now += 7199
        assert started(stage) == []
        stage.clock.now += 1
        assert started(stage) == [card_id]


@pytest.mark.parametrize("whose", ["board", "lane", "card"])
def test_a_spent_budget_stops_new_runs_with_a_reason(whose):
    budget = {
        name: {"budget_usd": 2} if name == whose else {} for name in ("board", "lane", "card")
    }
    with Stage(lanes={"builder": budget["lane"]}, **budget["board"]) as stage:
        card_id = stage.create(max_retries=9, **budget["card"])
        for _ in range(2):
            assert started(stage) == [card_id]
            stage.exit(stage.worker(card_id), usage=Usage(cost_usd=1.25))
        assert started(stage) == []
        assert "$2.50 of its $2 budget" in stage.card(card_id).reason
        stage.clock.now += 86400
        assert started(stage) == ([] if whose == "card" else [card_id])


def test_a_failed_login_pauses_the_lane_once_and_spends_no_retry():
    with Stage() as stage:
        ids = [stage.create(max_retries=1) for _ in range(3)]
        started(stage)
        for card_id in ids:
            stage.exit(stage.worker(card_id), trouble=LaneTrouble(kind="login", detail="Log in."))
        stage.clock.now += 10**6
        assert started(stage) == []
        assert sum(stage.events(card_id).count("lane_paused") for card_id in ids) == 1
        do(stage.person, "resume_lane", lane="builder")
        assert started(stage) == ids


@pytest.mark.parametrize(("told", "waits"), [(None, 300), (1000, 1000), (-5, 30), (10**9, 86400)])
def test_a_usage_limit_pauses_until_a_bounded_time(told, waits):
    with Stage() as stage:
        card_id, now = stage.create(), stage.clock.now
        started(stage)
        limit = LaneTrouble(kind="usage_limit", detail="Limit.", until=told and now + told)
        stage.exit(stage.worker(card_id), trouble=limit)
        assert do(stage.person, "lanes").lanes[0].paused_until == now + waits
        stage.clock.now += waits
        assert started(stage) == [card_id]
