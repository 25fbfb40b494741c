"""Only a person moves a card that waits for a person."""

import pytest

from kanproof.board import planning
from kanproof.board.cards import blocking
from kanproof.board.gates import completion
from kanproof.board.runs import turns
from kanproof.model.errors import Forbidden
from kanproof.model.lifecycle import Actor
from kanproof.store import runs
from tests.support.boards import Harness, do


@pytest.fixture
def harness():
    with Harness({"planner": {"role": "orchestrator"}}) as made:
        yield made


def worker_blocks(harness, kind=None, **options):
    worker = harness.worker(card_id := harness.create(**options))
    do(worker, "block", reason="Which tax rate?", kind=kind)
    harness.exit(worker)
    return card_id


def person_asks(harness, kind="needs_input"):
    return do(harness.person, "block", task_id=harness.create(), kind=kind).task_id


def goal_is_abandoned(harness):
    worker = harness.worker(card_id := harness.create(goal=True))
    turns.abandon_goal(
        harness.system, runs.get(harness.system.db, worker.actor.run_id), "No turns."
    )
    harness.exit(worker)
    return card_id


def planner_asks(harness):
    card_id, lane = harness.create(triage=True), harness.person.config.lanes["planner"]
    run = planning.begin_triage(harness.person, card_id, "specify", lane, None)
    planner = harness.person.acting_as(Actor("planner", "orchestrator", card_id, run.id))
    planning.decline_triage(planner, blocking.Block(reason="Which exports?"))
    harness.exit(planner)
    return card_id


def reviewer_asks(harness):
    harness.work(card_id := harness.create(reviewer="critic"))
    reviewer = harness.worker(card_id)
    do(reviewer, "block", reason="Is this layout meant?")
    harness.exit(reviewer)
    return card_id


QUESTIONS = {
    "a worker's, with no kind": worker_blocks,
    "needs_input": lambda harness: worker_blocks(harness, "needs_input"),
    "capability": lambda harness: worker_blocks(harness, "capability"),
    "a person's": person_asks,
    "a person's, with no kind": lambda harness: person_asks(harness, None),
    "an abandoned goal": goal_is_abandoned,
    "a planner's": planner_asks,
    "a reviewer's": reviewer_asks,
}
MOVES = {
    "unblock": {},
    "promote": {"force": True},
    "complete": {"summary": "I guessed"},
    "tool_complete": {"summary": "I guessed"},
    "schedule": {"at": "in 1m"},
    "block": {"reason": "To be lifted next", "kind": "transient"},
    "review": {"approve": True, "score": 1},
}


@pytest.mark.parametrize("ask", QUESTIONS.values(), ids=QUESTIONS)
def test_no_agent_moves_it_and_a_person_does(harness, ask):
    card_id = ask(harness)
    waiting = harness.card(card_id)
    in_run = harness.worker(harness.create(assignee="planner"))

    for agent in (harness.agent, in_run):
        refusals = [
            harness.refusal(operation, agent, task_id=card_id, **arguments)
            for operation, arguments in MOVES.items()
        ]
        assert all(refusals)
        assert any(isinstance(r, Forbidden) and "Only a person" in str(r) for r in refusals)
    assert harness.card(card_id) == waiting

    answer = {"blocked": "unblock", "triage": "promote", "qc_review": "review"}[waiting.status]
    assert do(harness.person, answer, task_id=card_id, **MOVES[answer]).status in ("ready", "done")


@pytest.mark.parametrize("kind", ["transient", "dependency"])
def test_an_orchestrator_lifts_a_block_that_asks_nothing(harness, kind):
    assert do(harness.agent, "unblock", task_id=worker_blocks(harness, kind)).status == "ready"


def test_a_planner_goes_on_once_a_person_has_sent_it_again(harness):
    card_id, lane = planner_asks(harness), harness.person.config.lanes["planner"]
    run = planning.begin_triage(harness.person, card_id, "decompose", lane, None)
    planner = harness.person.acting_as(Actor("planner", "orchestrator", card_id, run.id))
    assert (
        planning.finish_triage(planner, completion.Complete(summary="One card will do")).status
        == "ready"
    )
