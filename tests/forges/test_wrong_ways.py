"""Thirteen ways in which a card could be called verified when it is not."""

import pytest

from kanproof.model.ci import Requirement, colour_of, standings
from kanproof.model.errors import ForgeError
from tests.support import repos
from tests.support.boards import do
from tests.support.github import Reply

slow = pytest.mark.slow
COMMIT = "c" * 40
TEST = Requirement("test")
OTHER_APP = {"id": 99, "slug": "other"}


def colour(forge, *required):
    return colour_of(standings(required or [TEST], forge.reports(COMMIT)))


@slow
def test_closed_or_queued_or_having_a_merge_commit_is_not_merged(queue, github):
    github.has_queue, github.on_push = True, github.job
    card_id, _ = queue.propose()
    assert queue.look(card_id).status == "landing"
    github.pulls[1] |= {"state": "closed", "landed": github.git("rev-parse", "main")}
    card = queue.look(card_id)
    assert (card.status, card.landed_commit) == ("blocked", None)


@slow
def test_no_pull_request_but_our_own_into_our_base_is_the_cards(queue, github):
    card_id = queue.create()
    github.git("branch", f"kanproof/{card_id}", "main")
    github.pulls[github.open(f"kanproof/{card_id}")] |= {"fork": {"id": 1}, "state": "closed"}
    github.pulls[1] |= {"merged": True, "landed": github.git("rev-parse", "main")}
    github.git("branch", "-m", f"kanproof/{card_id}", "side")
    queue.offer({"app.txt": "two\n"}, card_id)
    assert queue.look(card_id).reason.endswith("/pull/2: test (not reported).")

    github.job(github.pulls[2]["head"])
    github.pulls[2]["base"] = "side"
    assert "leads to side" in queue.look(card_id).reason
    github.merge(2)
    assert queue.look(card_id).status == "blocked"


@slow
def test_a_pull_request_that_follows_its_card_to_another_base_is_verified(queue, github):
    card_id, _ = queue.propose()
    github.git("branch", "night", "main")
    repos.git(queue.repo, "branch", "night", "main")
    do(queue.person, "edit", task_id=card_id, base="night")
    assert "Change its base to night" in queue.look(card_id).reason

    github.pulls[1]["base"] = "night"
    github.job(github.pulls[1]["head"])

    assert queue.look(card_id).verified


@slow
@pytest.mark.parametrize("conclusion", ["failure", None])
def test_merged_does_not_mean_that_checks_passed(queue, github, conclusion):
    card_id, head = queue.propose()
    github.job(head, conclusion=conclusion)
    github.merge(1)
    queue.look(card_id)
    card = queue.look(card_id, 3 * 3600)
    assert (card.status, card.verified) == ("done", False)
    assert "CI was not green" in card.reason


def test_no_checks_or_a_check_not_yet_made_is_not_green(forge, github):
    assert colour_of(standings([], [])) != "green"
    github.job(COMMIT, "lint")
    assert colour(forge, Requirement("lint"), TEST) == "pending"


def test_only_success_is_green(forge, github):
    for conclusion in ("skipped", "neutral", "cancelled", "stale", "action_required", "new word"):
        github.job(COMMIT, conclusion=conclusion)
        assert colour(forge) == "stalled"


def test_both_systems_and_every_page_of_this_very_commit_are_read(forge, github):
    github.page_size = 2
    github.job("e" * 40)
    assert colour(forge) == "pending"
    github.status(COMMIT, "test", "error")
    github.job(COMMIT)
    for number in range(4):
        github.status(COMMIT, f"other {number}", "success")
        github.job(COMMIT, f"other {number}", file=f"{number}.yml")
    assert colour(forge) == "red"
    github.status(COMMIT, "test", "success")
    assert (colour(forge), len(forge.reports(COMMIT))) == ("green", 11)


def test_a_name_alone_does_not_satisfy_a_check_that_is_pinned_to_an_app(forge, github):
    wanted = {"required_status_checks": [{"context": "test", "integration_id": 15368}]}
    github.rules = [{"type": "deletion"}, {"type": "required_status_checks", "parameters": wanted}]
    github.classic = [{"context": "lint", "app_id": sum(b"linter")}, {"context": "x", "app_id": -1}]
    lint, anyones, test = forge.required("main")
    assert anyones == Requirement("x")
    for name in ("test", "lint"):
        github.status(COMMIT, name, "success", by="github-actions")
        github.check(COMMIT, name, "success", app=OTHER_APP)
    assert (colour(forge, test), colour(forge, lint)) == ("pending", "pending")
    github.job(COMMIT)
    github.status(COMMIT, "lint", "success", by="linter[bot]")
    assert colour(forge, test, lint) == "green"


def test_the_newest_attempt_counts_and_no_workflow_hides_another(forge, github):
    run = github.job(COMMIT)
    github.job(COMMIT, conclusion="failure", run=run)
    assert colour(forge) == "red"
    github.job(COMMIT, file="other.yml")
    assert colour(forge) == "red"
    run |= {"run_attempt": 2, "status": "queued"}
    assert colour(forge) == "pending"
    run["status"] = "completed"
    github.job(COMMIT, run=run)
    github.job(COMMIT, conclusion="skipped", event="push")  # spared, as it ran for the other event
    assert colour(forge) == "green"


def test_a_run_started_by_hand_or_a_check_added_to_an_old_run_does_not_count(forge, github):
    github.job(COMMIT, event="workflow_dispatch")
    assert colour(forge) == "pending"
    old = github.workflow(COMMIT)
    github.job(COMMIT, conclusion="failure")
    github.job(COMMIT, run=old)
    assert colour(forge) == "red"


@slow
def test_work_that_edits_its_own_ci_is_not_even_pushed_until_a_person_agrees(queue, github):
    card = queue.look(queue.offer({".github/workflows/ci.yml": "on: push\n"}))
    assert card.awaits_approval
    assert not github.asked("POST", "git-receive-pack")


@slow
def test_only_a_successful_deploy_there_that_contains_the_commit_counts(make_queue, github):
    queue = make_queue(environment=Requirement("production", "deployer"))
    github.on_push, before = github.job, github.git("rev-parse", "main")
    card_id = queue.offer({"app.txt": "two\n"})
    landed = queue.look(card_id).landed_commit
    github.deploy(before, "success")
    github.deploy(github.pulls[1]["head"], "success")
    github.deploy(landed, "success", environment="preview")
    github.deploy(landed, "success", by="stranger")
    github.deploy(landed)
    card = queue.look(card_id)
    assert (card.status, card.verified, card.awaits_forge) == ("done", False, True)

    github.deploy(landed, "success", "failure", "inactive")
    assert "ended in failure" in queue.look(card_id).reason

    github.deploy(queue.push_as_colleague({"later.txt": "x\n"}), "queued", "success", "inactive")
    card = queue.look(card_id)
    assert (card.verified, card.reason, card.awaits_forge) == (True, None, False)


@pytest.mark.parametrize(
    "reply", [Reply(403, {}), Reply(404, {}), Reply(500), Reply(200, b'[{"ty')]
)
def test_rules_that_cannot_be_read_do_not_mean_that_nothing_is_required(forge, github, reply):
    github.classic = [{"context": "lint", "app_id": None}]
    github.intercept = lambda request: reply if "/rules/" in request.path else None
    with pytest.raises(ForgeError):
        forge.required("main")


@slow
def test_a_commit_pushed_away_or_a_name_given_to_another_repository_lands_nothing(queue, github):
    card_id, head = queue.propose()
    github.job(head)
    before = github.git("rev-parse", "main")
    github.merge(1)
    github.git("update-ref", "refs/heads/main", before)
    assert "is not on main" in queue.look(card_id).reason

    github.git("update-ref", "refs/heads/main", github.pulls[1]["landed"])
    github.id += 1
    card = queue.look(card_id)
    assert (card.status, card.landed_commit) == ("blocked", None)
