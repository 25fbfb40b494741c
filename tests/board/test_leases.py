"""How a run on another machine is judged: by its lease, on a clock that the test moves."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.board.runs import exits, recovery, starts
from kanproof.model.runs import Usage, WorkerExit
from kanproof.store import runs
from tests.support.boards import Harness, do

LEASE = 30


@pytest.fixture
def shared(postgres, chosen_database, monkeypatch):
    monkeypatch.setenv("KANPROOF_DB", postgres.new_board())
    with Harness(lease=LEASE) as opened:
        yield opened


def claimed(harness, **changes):
    card_id = harness.create(max_retries=1)
    run = runs.get(harness.system.db, harness.worker(card_id).actor.run_id)
    runs.update(harness.system.db, run, **changes)
    return run


def begun(harness, **changes):
    run = exits.begin(harness.system, claimed(harness).id)
    runs.update(harness.system.db, run, **changes)
    return run


def after(harness, seconds, run):
    """The run, once so long has passed and a dispatcher has looked."""
    harness.clock.now += seconds
    recovery.close_lost_runs(harness.system)
    return runs.get(harness.system.db, run.id)


def test_a_run_elsewhere_lives_until_its_lease_lapses_and_then_costs_no_retry(shared):
    run = begun(shared, machine="far/1", host="far")
    shared.engine.locks[run.id].release()  # a lock says nothing of another machine

    assert after(shared, LEASE, run).live
    lost = after(shared, 1, run)

    assert (lost.live, lost.outcome) == (False, "reclaimed")
    assert "far was silent for 30" in lost.error
    assert shared.card(run.card_id).status == "ready"


@settings(max_examples=8)
@given(gaps=st.lists(st.sampled_from([1, LEASE, LEASE + 1]), max_size=4))
def test_a_lease_is_renewed_until_it_first_lapses_and_never_after(shared, gaps):
    run, has_lapsed = begun(shared, machine="far/1"), False
    for gap in gaps:
        shared.clock.now += gap
        has_lapsed |= gap > LEASE
        assert recovery.renew_lease(shared.system, run.id) is not has_lapsed
    assert after(shared, 0, run).live is not has_lapsed
    shared.exit(shared.person.acting_as(shared.worker(run.card_id).actor))
    do(shared.person, "cancel", task_id=run.card_id)


def test_a_renewal_that_comes_while_a_dispatcher_looks_keeps_the_run(shared):
    run = begun(shared, machine="far/1")
    shared.clock.now += LEASE
    recovery.renew_lease(shared.system, run.id)
    shared.clock.now += 1

    assert not recovery.close_if_lost(shared.system, run)  # as it was read before the renewal


def test_on_its_own_machine_the_lock_decides(shared):
    run = begun(shared)

    assert after(shared, 10 * LEASE, run).live
    shared.engine.locks[run.id].release()

    assert after(shared, 0, run).outcome == "reclaimed"  # the machine was down, as others saw it


@pytest.mark.sqlite_only
def test_on_sqlite_a_lease_is_renewed_whatever_the_clock_did(harness):
    run = begun(harness)
    harness.clock.now += 10**6

    assert recovery.renew_lease(harness.system, run.id)
    assert after(harness, 10**6, run).live


def test_a_result_stands_and_spending_counts_when_a_machine_returns_late(shared):
    run = begun(shared, machine="far/1")
    do(shared.worker(run.card_id), "complete")

    assert not after(shared, LEASE + 1, run).live
    for _ in range(2):
        exits.record(shared.system, run.id, WorkerExit(kind="stopped", usage=Usage(cost_usd=2)))

    card = shared.card(run.card_id)
    assert (card.status, card.cost_usd) == ("done", 2)


def test_ray_may_be_slow_to_start_a_run_and_if_it_never_does_that_is_free(shared):
    run = claimed(shared, machine=None)
    starts.note_placed(shared.system, run.id)

    assert after(shared, starts.PLACED_SECONDS, run).live
    assert after(shared, 1, run).outcome == "reclaimed"

    assert shared.system.card(run.card_id).runs_spent == 0
    assert exits.begin(shared.system, run.id) is None
