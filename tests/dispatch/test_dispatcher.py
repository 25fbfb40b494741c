"""Which cards start, and why the others do not. No worker really runs here."""

import threading

import pytest

from kanproof.board.evidence import landing
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.model.runs import LaneTrouble, Usage
from tests.support.boards import SYSTEM, Harness, do


def started(harness):
    return [start.task_id for start in harness.dispatcher.tick().spawned]


def test_priority_goes_first_then_age_across_lanes():
    with Harness(max_parallel=3) as harness:
        low, old, new, high = (
            harness.create(priority=priority, assignee=lane)
            for priority, lane in ((-1, "builder"), (0, "second"), (0, "builder"), (5, "second"))
        )
        assert started(harness) == [high, old, new]
        assert harness.card(low).reason == "The board is full (max_parallel = 3)."


def test_the_cap_counts_live_runs_not_spawns():
    with Harness(max_parallel=3) as harness:
        ids = [harness.create() for _ in range(20)]
        assert [len(started(harness)) for _ in range(4)] == [3, 0, 0, 0]
        worker = harness.worker(ids[0])
        do(worker, "complete")
        assert started(harness) == []  # it has reported, but its processes are still there
        harness.exit(worker)
        assert started(harness) == [ids[3]]
        for ended, following in zip(ids[1:], ids[4:], strict=False):
            harness.work(ended)
            assert (started(harness), started(harness)) == ([following], [])


def test_each_waiting_card_states_its_own_reason():
    lanes = {"narrow": {"max_parallel": 1}, "broken": {"command": ("no-such-agent",)}}
    with Harness(lanes=lanes, default_lane=None) as harness:
        harness.create(assignee="narrow")
        ids = [harness.create(assignee=lane) for lane in (None, "biulder", "broken", "narrow")]
        done = harness.dispatcher.tick()
        done.note_skipped(harness.system)

        no_lane, misspelt, missing, full = (harness.card(card_id).reason for card_id in ids)
        assert f"kanproof assign {ids[0]}" in no_lane
        assert "Did you mean 'builder'?" in misspelt
        assert "'no-such-agent' was not found" in missing
        assert "Lane narrow is full" in full
        assert done.skipped_unassigned == ids[:1]
        assert sorted(done.skipped_nonspawnable) == sorted(ids[1:3])
        assert [skip["task_id"] for skip in done.skipped_per_profile_capped] == ids[3:]


def test_racing_dispatchers_and_claims_make_one_run():
    with Harness() as harness:
        card_id, wins, start = harness.create(), [], threading.Barrier(10)

        def race(by_hand):
            with harness.person.another(None if by_hand else SYSTEM) as board:
                start.wait()
                if not by_hand:
                    wins.extend(Dispatcher(board, harness.engine).tick().spawned)
                elif harness.refusal("claim", board, task_id=card_id) is None:
                    wins.append("claim")

        racers = [threading.Thread(target=race, args=(n < 8,)) for n in range(10)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
        assert len(wins) == len(do(harness.person, "runs", task_id=card_id)) == 1


def test_a_dry_run_changes_nothing():
    with Harness() as harness:
        card_id = harness.create()
        assert [start.task_id for start in harness.dispatcher.dry_run().spawned] == [card_id]
        assert harness.events(card_id) == ["created"]


@pytest.mark.parametrize("loop", ["dependency", "rate limit", "unblocked by an agent"])
def test_one_cap_on_total_runs_ends_every_loop(loop):
    with Harness(max_runs=5) as harness:
        card_id = harness.create()
        while started(harness):
            worker = harness.worker(card_id)
            if loop == "rate limit":
                harness.exit(worker, kind="rate_limited")
                harness.clock.now += 3601
                continue
            if loop == "dependency":
                parent = do(worker, "create", title="first this", initial_status="blocked").id
                do(worker, "link", parent_id=parent, child_id=card_id)
            do(worker, "block", reason=f"new words {worker.actor.run_id}", kind="dependency")
            harness.exit(worker)
            if loop == "dependency":
                do(harness.person, "complete", task_id=parent)
            else:
                do(harness.agent, "unblock", task_id=card_id)

        assert len(do(harness.person, "runs", task_id=card_id)) == 5
        assert "5 runs, which is the cap" in harness.card(card_id).reason
        assert harness.refusal("unblock", harness.agent, task_id=card_id).code == "forbidden"
        do(harness.person, "unblock", task_id=card_id)
        assert started(harness) == [card_id]


def test_a_claim_by_hand_lapses_without_heartbeats_and_that_is_a_failure():
    with Harness() as harness:
        card_id = harness.create(assignee="human", max_retries=1)
        do(harness.person, "claim", task_id=card_id, ttl=60)
        for _ in range(3):
            harness.clock.now += 50
            do(harness.person, "heartbeat", task_id=card_id)
            assert harness.dispatcher.tick().stale == []
        harness.clock.now += 61
        assert harness.dispatcher.tick().auto_blocked == [card_id]
        assert "claim lapsed" in harness.card(card_id).reason


def test_a_scheduled_card_wakes_at_its_time():
    with Harness() as harness:
        card_id = harness.create()
        do(harness.person, "schedule", task_id=card_id, at="in 2h")
        harness.clock.now += 7199
        assert started(harness) == []
        harness.clock.now += 1
        assert started(harness) == [card_id]


@pytest.mark.parametrize("whose", ["board", "lane", "card"])
def test_a_spent_budget_stops_new_runs_with_a_reason(whose):
    budget = {
        name: {"budget_usd": 2} if name == whose else {} for name in ("board", "lane", "card")
    }
    with Harness(lanes={"builder": budget["lane"]}, **budget["board"]) as harness:
        card_id = harness.create(max_retries=9, **budget["card"])
        for _ in range(2):
            assert started(harness) == [card_id]
            harness.exit(harness.worker(card_id), usage=Usage(cost_usd=1.25))
        assert started(harness) == []
        assert "$2.50 of its $2 budget" in harness.card(card_id).reason
        harness.clock.now += 86400
        assert started(harness) == ([] if whose == "card" else [card_id])


def test_a_failed_login_pauses_the_lane_once_and_spends_no_retry():
    with Harness() as harness:
        ids = [harness.create(max_retries=1) for _ in range(3)]
        started(harness)
        for card_id in ids:
            harness.exit(
                harness.worker(card_id), trouble=LaneTrouble(kind="login", detail="Log in.")
            )
        harness.clock.now += 10**6
        assert started(harness) == []
        assert sum(harness.events(card_id).count("lane_paused") for card_id in ids) == 1
        do(harness.person, "resume_lane", lane="builder")
        assert started(harness) == ids


@pytest.mark.parametrize(
    ("resets_in", "waits"), [(None, 300), (1000, 1000), (-5, 30), (10**9, 86400)]
)
def test_a_usage_limit_pauses_until_a_bounded_time(resets_in, waits):
    with Harness() as harness:
        card_id, now = harness.create(), harness.clock.now
        started(harness)
        limit = LaneTrouble(
            kind="usage_limit", detail="Limit.", until=resets_in and now + resets_in
        )
        harness.exit(harness.worker(card_id), trouble=limit)
        assert do(harness.person, "lanes").lanes[0].paused_until == now + waits
        harness.clock.now += waits
        assert started(harness) == [card_id]


def test_cards_that_share_a_folder_take_turns_and_hold_up_no_other(harness, tmp_path):
    first, second, *_ = [harness.create(workspace=f"dir:{tmp_path}/a") for _ in range(6)]
    apart = harness.create(workspace=f"dir:{tmp_path}/b")
    assert started(harness) == [first, apart]
    assert started(harness) == []
    assert f"waiting for {first}" in harness.card(second).reason

    do(worker := harness.worker(first), "complete")
    assert started(harness) == []  # its processes may still write there
    harness.exit(worker)
    assert started(harness) == [second]


def test_a_folder_is_in_use_while_it_is_checked_or_claimed_by_hand(harness, tmp_path):
    checked = harness.create(workspace=f"dir:{tmp_path}", check="true")
    by_hand, last = (harness.create(workspace=f"dir:{tmp_path}") for _ in range(2))
    harness.work(checked)
    assert started(harness) == []
    with harness.system.write():
        landing.accept(harness.system, harness.system.card(checked))

    do(harness.person, "claim", task_id=by_hand)
    assert started(harness) == []
    do(harness.person, "complete", task_id=by_hand)
    assert started(harness) == [last]
