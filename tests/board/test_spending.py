"""Budgets, where a run reports no cost or stops itself."""

from kanproof.dispatch.dispatcher import Pass
from kanproof.model.runs import Usage
from tests.support.boards import Harness, do


def test_a_run_stopped_before_its_cost_is_estimated_from_the_lanes_others():
    with Harness({"builder": {"budget_usd": 2}}) as harness:
        card_id = harness.create(max_retries=5)
        harness.exit(harness.worker(card_id), "timed_out", usage=Usage(input_tokens=400))
        lane = do(harness.person, "lanes").lanes[0]
        assert (lane.spent_usd, lane.unpriced_runs, lane.estimated_usd) == (None, 1, None)

        harness.exit(harness.worker(card_id), usage=Usage(output_tokens=100, cost_usd=0.5))

        lane = do(harness.person, "lanes").lanes[0]
        assert (lane.spent_usd, lane.unpriced_runs, lane.estimated_usd) == (0.5, 1, 2)
        assert "$2.50 of its $2 budget" in harness.card(card_id).reason
        assert "$2.00 of that is an estimate" in harness.card(card_id).reason


def test_an_agent_that_stops_at_the_budget_has_not_failed(harness):
    card_id = harness.create(budget_usd=1, max_retries=1)
    spent = Usage(input_tokens=1, cost_usd=1.2)

    harness.exit(harness.worker(card_id), "nonzero_exit", code=1, usage=spent, out_of_budget=True)
    harness.dispatcher.start_runs(Pass())

    assert harness.person.card(card_id).consecutive_failures == 0
    assert [run.outcome for run in do(harness.person, "runs", task_id=card_id)] == ["out_of_budget"]
    assert "$1.20 of its $1 budget" in harness.card(card_id).reason
