"""QC review, and a person's approval."""

import pytest

from tests.support.boards import Stage, do
from tests.support.project import ask, card, create


def context(stage, card_id):
    return do(stage.person, "context", task_id=card_id).context


def test_completion_awaits_qc_and_approval_finishes_it(stage):
    card_id = stage.create(require_qc=True)
    child = stage.create(parents=[card_id])

    reply = stage.work(card_id, summary="made")

    assert (reply.status, "QC review" in reply.message) == ("qc_review", True)
    assert "completed_awaiting_qc" in stage.events(card_id)
    assert stage.card(child).status == "todo"
    assert stage.refusal("complete", task_id=card_id).code == "refused"

    do(stage.person, "review", task_id=card_id, approve=True, score=0.7)
    card = stage.card(card_id)
    assert (card.status, card.qc_score, card.qc_threshold, card.verified) == (
        "done",
        0.7,
        0.7,
        False,
    )
    assert stage.card(child).status == "ready"


def test_rejections_go_back_with_feedback_and_the_third_blocks(stage):
    card_id = stage.create(qc_threshold=0.9)
    verdicts = [
        ({"approve": False, "feedback": "no tests"}, "ready", "no tests"),
        ({"approve": True, "score": 0.89}, "ready", "under the threshold of 0.9"),
        ({"approve": False, "score": 1, "feedback": "still poor"}, "blocked", "still poor"),
    ]
    for count, (verdict, status, told) in enumerate(verdicts, 1):
        stage.work(card_id)
        reply = do(stage.agent, "review", task_id=card_id, **verdict)
        assert (reply.approved, reply.status, reply.rework_count) == (False, status, count)
        assert told in context(stage, card_id)
        assert told in stage.card(card_id).last_qc_feedback
    assert stage.refusal("approve", task_id=card_id).code == "refused"


@pytest.mark.parametrize("score", [-0.1, 1.1, float("nan"), "high"])
def test_a_score_is_from_zero_to_one(stage, score):
    card_id = stage.create(require_qc=True)
    stage.work(card_id)
    assert (
        stage.refusal("review", task_id=card_id, approve=True, score=score).code == "invalid_input"
    )


def test_a_run_never_reviews_its_own_work():
    with Stage(lanes={"planner": {"role": "orchestrator"}}) as stage:
        card_id = stage.create(require_qc=True, assignee="planner")
        planner = stage.worker(card_id)
        assert stage.refusal("review", planner, approve=True, score=1).code == "forbidden"
        do(planner, "complete")
        assert stage.refusal("review", planner, approve=True, score=1).code == "stale_run"


def test_a_reviewer_lane_judges_only_its_own_card_and_only_by_a_verdict(stage):
    card_id, other = stage.create(reviewer="critic"), stage.create(require_qc=True, assignee="none")
    do(stage.person, "complete", task_id=other)
    stage.work(card_id)
    critic = stage.worker(card_id)

    assert stage.refusal("complete", critic).code == "forbidden"
    assert stage.refusal("review", critic, task_id=other, approve=False).code == "forbidden"
    assert stage.refusal("review", critic, approve=True).code == "invalid_input"
    assert do(critic, "review", approve=True, score=0.8).status == "done"
    runs = do(stage.person, "runs", task_id=card_id)
    assert [(run.lane, run.outcome) for run in runs] == [
        ("builder", "completed"),
        ("critic", "reviewed"),
    ]


@pytest.mark.parametrize("way", ["clean_exit", "signaled", "blocks"])
def test_a_reviewer_that_gives_no_verdict_approves_nothing(stage, way):
    card_id = stage.create(reviewer="critic")
    stage.work(card_id)
    while stage.dispatcher.tick().spawned:
        critic = stage.worker(card_id)
        if way == "blocks":
            do(critic, "block", reason="cannot tell")
        stage.exit(critic, kind="clean_exit" if way == "blocks" else way)

    card = stage.card(card_id)
    assert (card.status, "a person must" in card.reason) == ("qc_review", True)
    assert len(do(stage.person, "runs", task_id=card_id)) == (2 if way == "blocks" else 3)
    assert do(stage.person, "review", task_id=card_id, approve=True).status == "done"


@pytest.mark.parametrize("how", ["require_approval", "worker asks"])
def test_only_a_person_moves_a_card_that_is_held_for_one(stage, how):
    card_id = stage.create(require_approval=how == "require_approval")
    worker = stage.worker(card_id)
    if how == "worker asks":
        do(worker, "block", reason="Review-Required: look at the wording")
    else:
        do(worker, "complete")
    assert stage.refusal("complete", worker).code == "stale_run"
    stage.exit(worker)

    assert stage.card(card_id).reason.lower().startswith("review-required: ")
    for operation in ("unblock", "promote", "complete", "approve", "schedule"):
        assert stage.refusal(operation, stage.agent, task_id=card_id).code == "forbidden"
    assert stage.dispatcher.tick().spawned == []
    assert do(stage.person, "approve", task_id=card_id).status == "done"
    assert len(do(stage.person, "runs", task_id=card_id)) == 1


def test_both_gates_hold_in_turn_and_a_new_hand_in_meets_them_again(stage):
    card_id = stage.create(require_qc=True, require_approval=True)
    for last_word, status in (("unblock", "ready"), ("approve", "done")):
        assert stage.work(card_id).status == "qc_review"
        assert do(stage.person, "review", task_id=card_id, approve=True).status == "blocked"
        assert do(stage.person, last_word, task_id=card_id).status == status


def test_blocking_a_card_that_has_handed_in_does_not_cost_its_work(stage):
    card_id = stage.create(require_qc=True)
    stage.work(card_id)
    do(stage.person, "block", task_id=card_id, reason="not yet")
    assert do(stage.person, "approve", task_id=card_id).status == "qc_review"


def test_a_request_for_review_says_when_there_is_no_change_to_review(project):
    project.repo()
    card_id = create()
    ask("claim", card_id)
    ask("block", card_id, "review-required: all done")
    assert "It changed no file" in card(card_id)["reason"]
