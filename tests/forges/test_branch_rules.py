"""What a base's rules ask for beyond the config, and what GitHub shows to each kind of token."""

import pytest

from kanproof.landing.pulls import merging
from kanproof.model.errors import Denied
from tests.support.github import Reply

LINEAR = {"type": "required_linear_history"}
ONLY_SQUASH = {"type": "pull_request", "parameters": {"allowed_merge_methods": ["squash"]}}


def refuse(ending, words):
    return lambda request: Reply(403, {"message": words}) if request.path.endswith(ending) else None


@pytest.mark.parametrize(
    ("rules", "barred"),
    [([], set()), ([LINEAR], {"merge"}), ([ONLY_SQUASH], {"merge", "rebase"})],
)
def test_rulesets_bar_ways_of_merging(forge, github, rules, barred):
    github.rules = rules
    assert forge.barred_methods("main") == barred


def test_a_plan_without_rulesets_bars_nothing(forge, github):
    github.intercept = refuse("/rules/branches/main", "Upgrade to GitHub Pro")
    assert forge.barred_methods("main") == set()


@pytest.mark.slow
def test_a_check_that_only_the_rules_name_is_waited_for(queue, github):
    github.rules, github.classic = [LINEAR], [{"context": "lint", "app_id": None}]
    card_id, head = queue.propose()
    github.job(head)
    github.pulls[1]["mergeable_state"] = "blocked"
    queue.look(card_id)

    card = queue.look(card_id)
    assert card.awaits_forge
    assert "lint (not reported)" in card.reason

    github.status(head, "lint", "failure")
    card = queue.look(card_id)
    assert not card.awaits_forge
    assert "lint (failure)" in card.reason

    github.status(head, "lint", "success")
    github.pulls[1]["mergeable_state"] = "clean"
    assert queue.look(card_id).verified
    assert github.asked("PUT", "/merge")[0].json["merge_method"] == "squash"


def test_an_apps_token_is_not_taken_for_read_only(forge, github):
    rights = dict.fromkeys(("admin", "maintain", "push", "triage", "pull"), False)
    shown = {"id": github.id, "full_name": github.name, "permissions": rights}
    github.intercept = lambda request: Reply(200, shown)
    assert forge.repository().may_push


def test_a_token_that_cannot_read_ci_is_found_before_any_work(queue, github):
    github.intercept = refuse("/check-runs", "Resource not accessible by personal access token")
    with pytest.raises(Denied, match="check-runs"):
        merging.examine(queue.board.config.landing)


@pytest.mark.slow
def test_a_merge_queue_that_refuses_at_first_is_given_a_moment(queue, github):
    github.has_queue = True
    card_id, head = queue.propose()
    github.job(head)
    refusal = Reply(200, {"errors": [{"message": "Not yet"}]})
    github.intercept = lambda request: refusal if b"enqueuePull" in request.body else None

    assert queue.look(card_id).awaits_forge
    card = queue.look(card_id)
    assert not card.awaits_forge
    assert "Not yet" in card.reason

    github.intercept = lambda request: None
    assert "is in the merge queue" in queue.look(card_id).reason
