"""QC review, and a person's approval."""

import pytest

from tests.support.boards import Harness, do
from tests.support.project import ask, card, create


def context(harness, card_id):
    return do(harness.person, "context", task_id=card_id).context


def test_completion_awaits_qc_and_approval_finishes_it(harness):
    card_id = harness.create(require_qc=True)
    child = harness.create(parents=[card_id])

    reply = harness.work(card_id, summary="made")

    assert (reply.status, "QC review" in reply.message) == ("qc_review", True)
    assert "completed_awaiting_qc" in harness.events(card_id)
    assert harness.card(child).status == "todo"
    assert harness.refusal("complete", task_id=card_id).code == "refused"

    do(harness.person, "review", task_id=card_id, approve=True, score=0.7)
    card = harness.card(card_id)
    assert (card.status, card.qc_score, card.qc_threshold, card.verified) == (
        "done",
        0.7,
        0.7,
        False,
    )
    assert harness.card(child).status == "ready"


def test_rejections_go_back_with_feedback_and_the_third_blocks(harness):
    card_id = harness.create(qc_threshold=0.9)
    verdicts = [
        ({"approve": False, "feedback": "no tests"}, "ready", "no tests"),
        ({"approve": True, "score": 0.89}, "ready", "under the threshold of 0.9"),
        ({"approve": False, "score": 1, "feedback": "still poor"}, "blocked", "still poor"),
    ]
    for count, (verdict, status, told) in enumerate(verdicts, 1):
        harness.work(card_id)
        reply = do(harness.agent, "review", task_id=card_id, **verdict)
        assert (reply.approved, reply.status, reply.rework_count) == (False, status, count)
        assert told in context(harness, card_id)
        assert told in harness.card(card_id).last_qc_feedback
    assert harness.refusal("approve", task_id=card_id).code == "refused"


@pytest.mark.parametrize("score", [-0.1, 1.1, float("nan"), "high"])
def test_a_score_is_from_zero_to_one(harness, score):
    card_id = harness.create(require_qc=True)
    harness.work(card_id)
    assert (
        harness.refusal("review", task_id=card_id, approve=True, score=score).code
        == "invalid_input"
    )


def test_a_run_never_reviews_its_own_work():
    with Harness(lanes={"planner": {"role": "orchestrator"}}) as harness:
        card_id = harness.create(require_qc=True, assignee="planner")
        planner = harness.worker(card_id)
        assert harness.refusal("review", planner, approve=True, score=1).code == "forbidden"
        do(planner, "complete")
        assert harness.refusal("review", planner, approve=True, score=1).code == "stale_run"


def test_a_reviewer_lane_judges_only_its_own_card_and_only_by_a_verdict(harness):
    card_id, other = (
        harness.create(reviewer="critic"),
        harness.create(require_qc=True, assignee="none"),
    )
    do(harness.person, "complete", task_id=other)
    harness.work(card_id)
    critic = harness.worker(card_id)

    assert harness.refusal("complete", critic).code == "forbidden"
    assert harness.refusal("review", critic, task_id=other, approve=False).code == "forbidden"
    assert harness.refusal("review", critic, approve=True).code == "invalid_input"
    assert do(critic, "review", approve=True, score=0.8).status == "done"
    runs = do(harness.person, "runs", task_id=card_id)
    assert [(run.lane, run.outcome) for run in runs] == [
        ("builder", "completed"),
        ("critic", "reviewed"),
    ]


@pytest.mark.parametrize("way", ["clean_exit", "signaled", "blocks"])
def test_a_reviewer_that_gives_no_verdict_approves_nothing(harness, way):
    card_id = harness.create(reviewer="critic")
    harness.work(card_id)
    while harness.dispatcher.tick().spawned:
        critic = harness.worker(card_id)
        if way == "blocks":
            do(critic, "block", reason="cannot tell")
        harness.exit(critic, kind="clean_exit" if way == "blocks" else way)

    card = harness.card(card_id)
    assert (card.status, "a person must" in card.reason) == ("qc_review", True)
    assert len(do(harness.person, "runs", task_id=card_id)) == (2 if way == "blocks" else 3)
    assert do(harness.person, "review", task_id=card_id, approve=True).status == "done"


@pytest.mark.parametrize("how", ["require_approval", "worker asks"])
def test_only_a_person_moves_a_card_that_is_held_for_one(harness, how):
    card_id = harness.create(require_approval=how == "require_approval")
    worker = harness.worker(card_id)
    if how == "worker asks":
        do(worker, "block", reason="Review-Required: look at the wording")
    else:
        do(worker, "complete")
    assert harness.refusal("complete", worker).code == "stale_run"
    harness.exit(worker)

    assert harness.card(card_id).reason.lower().startswith("review-required: ")
    for operation in ("unblock", "promote", "complete", "approve", "schedule"):
        assert harness.refusal(operation, harness.agent, task_id=card_id).code == "forbidden"
    assert harness.dispatcher.tick().spawned == []
    assert do(harness.person, "approve", task_id=card_id).status == "done"
    assert len(do(harness.person, "runs", task_id=card_id)) == 1


def test_both_gates_hold_in_turn_and_a_new_hand_in_meets_them_again(harness):
    card_id = harness.create(require_qc=True, require_approval=True)
    for last_word, status in (("unblock", "ready"), ("approve", "done")):
        assert harness.work(card_id).status == "qc_review"
        assert do(harness.person, "review", task_id=card_id, approve=True).status == "blocked"
        assert do(harness.person, last_word, task_id=card_id).status == status


def test_blocking_a_card_that_has_handed_in_does_not_cost_its_work(harness):
    card_id = harness.create(require_qc=True)
    harness.work(card_id)
    do(harness.person, "block", task_id=card_id, reason="not yet")
    assert do(harness.person, "approve", task_id=card_id).status == "qc_review"


def test_a_request_for_review_says_when_there_is_no_change_to_review(project):
    project.repo()
    card_id = create()
    ask("claim", card_id)
    ask("block", card_id, "review-required: all done")
    assert "It changed no file" in card(card_id)["reason"]
