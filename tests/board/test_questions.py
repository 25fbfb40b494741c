"""Only a person moves a card that waits for a person."""

import pytest

from kanproof.board import planning
from kanproof.board.cards import blocking
from kanproof.board.gates import completion
from kanproof.board.runs import turns
from kanproof.model.errors import Forbidden
from kanproof.model.lifecycle import Actor
from kanproof.store import runs
from tests.support.boards import Stage, do


@pytest.fixture
def stage():
    with Stage({"planner": {"role": "orchestrator"}}) as made:
        yield made


def worker_blocks(stage, kind=None, **options):
    worker = stage.worker(card_id := stage.create(**options))
    do(worker, "block", reason="Which tax rate?", kind=kind)
    stage.exit(worker)
    return card_id


def person_asks(stage, kind="needs_input"):
    return do(stage.person, "block", task_id=stage.create(), kind=kind).task_id


def goal_is_abandoned(stage):
    worker = stage.worker(card_id := stage.create(goal=True))
    turns.abandon_goal(stage.system, runs.get(stage.system.db, worker.actor.run_id), "No turns.")
    stage.exit(worker)
    return card_id


def planner_asks(stage):
    card_id, lane = stage.create(triage=True), stage.person.config.lanes["planner"]
    run = planning.begin_triage(stage.person, card_id, "specify", lane, None)
    planner = stage.person.acting_as(Actor("planner", "orchestrator", card_id, run.id))
    planning.decline_triage(planner, blocking.Block(reason="Which exports?"))
    stage.exit(planner)
    return card_id


def reviewer_asks(stage):
    stage.work(card_id := stage.create(reviewer="critic"))
    reviewer = stage.worker(card_id)
    do(reviewer, "block", reason="Is this layout meant?")
    stage.exit(reviewer)
    return card_id


QUESTIONS = {
    "a worker's, with no kind": worker_blocks,
    "needs_input": lambda stage: worker_blocks(stage, "needs_input"),
    "capability": lambda stage: worker_blocks(stage, "capability"),
    "a person's": person_asks,
    "a person's, with no kind": lambda stage: person_asks(stage, None),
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
def test_no_agent_moves_it_and_a_person_does(stage, ask):
    card_id = ask(stage)
    waiting = stage.card(card_id)
    in_run = stage.worker(stage.create(assignee="planner"))

    for agent in (stage.agent, in_run):
        refusals = [
            stage.refusal(operation, agent, task_id=card_id, **arguments)
            for operation, arguments in MOVES.items()
        ]
        assert all(refusals)
        assert any(isinstance(r, Forbidden) and "Only a person" in str(r) for r in refusals)
    assert stage.card(card_id) == waiting

    answer = {"blocked": "unblock", "triage": "promote", "qc_review": "review"}[waiting.status]
    assert do(stage.person, answer, task_id=card_id, **MOVES[answer]).status in ("ready", "done")


@pytest.mark.parametrize("kind", ["transient", "dependency"])
def test_an_orchestrator_lifts_a_block_that_asks_nothing(stage, kind):
    assert do(stage.agent, "unblock", task_id=worker_blocks(stage, kind)).status == "ready"


def test_a_planner_goes_on_once_a_person_has_sent_it_again(stage):
    card_id, lane = planner_asks(stage), stage.person.config.lanes["planner"]
    run = planning.begin_triage(stage.person, card_id, "decompose", lane, None)
    planner = stage.person.acting_as(Actor("planner", "orchestrator", card_id, run.id))
    assert (
        planning.finish_triage(planner, completion.Complete(summary="One card will do")).status
        == "ready"
    )
