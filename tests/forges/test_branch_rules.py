"""What a base's rules ask for beyond the config, and what GitHub shows to each kind of token."""

import pytest

from kanproof.board.evidence.landing import report_notes
from kanproof.board.evidence.preflights import preflight_problem
from kanproof.git.command import Git
from kanproof.landing.pulls import merging
from kanproof.model.checker import verdict
from kanproof.model.errors import Denied, PreflightFailed
from kanproof.model.evidence import CheckResult, Merged
from kanproof.receipts.issuing import receipt_of
from kanproof.receipts.rendering import receipt_page
from kanproof.receipts.statements import open_envelope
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


def test_rules_that_will_need_a_person_are_told_before_any_work(queue, github, forge):
    review = {"type": "pull_request", "parameters": {"required_approving_review_count": 1}}
    github.rules, told = [{"type": "required_signatures"}, {"type": "update"}, review], []
    merging.ensure(queue.board.config.landing, told.append)
    for words, warning in zip(("signed commits", "bypass", "owner cannot give"), told, strict=True):
        assert words in warning
    assert forge.cautions("main", signs=True) == told[1:]


def test_only_a_writers_approval_under_rules_that_may_dismiss_it_is_at_risk(forge, github, repo):
    github.git("branch", "side", "main")
    pull = forge.pull(github.open("side"))
    github.classic = [{"context": "test"}]
    github.review(1, "stranger", "APPROVED")
    assert not forge.push_risks_approval(pull)
    github.review(1, "maintainer", "APPROVED")
    assert forge.push_risks_approval(pull)
    github.classic, github.rules = [], [ONLY_SQUASH]
    assert not forge.push_risks_approval(pull)


def approved_and_behind(queue, github):
    """Gives a green card, and its head, whose approval a push would dismiss."""
    github.rules = [{"type": "pull_request", "parameters": {"dismiss_stale_reviews_on_push": True}}]
    card_id, head = queue.propose()
    github.job(head)
    github.review(1, "maintainer", "APPROVED")
    queue.push_as_colleague({"theirs.txt": "x\n"})
    return card_id, head


@pytest.mark.slow
def test_an_approved_head_is_kept_and_the_local_checks_test_the_newer_base(make_queue, github):
    queue = make_queue(checks={"local": "true"}, canary=False)
    card_id, head = approved_and_behind(queue, github)
    assert queue.look(card_id).awaits_forge  # in case CI starts on the base

    card = queue.look(card_id)
    assert (card.verified, github.pulls[1]["head"]) == (True, head)
    tested = queue.facts(card_id, CheckResult)[-1].commit
    assert Git(queue.repo).tree_of(tested) == Git(queue.repo).tree_of(card.landed_commit)
    assert report_notes(queue.board, card)[-1].endswith("newer base passed the local checks.")
    signed = open_envelope(receipt_of(queue.board, card_id))
    assert verdict(signed.statement.predicate.facts()).verified
    assert f"left {head[:12]} at" in receipt_page(signed, is_trusted=True)


@pytest.mark.slow
def test_an_approved_head_that_fails_with_the_newer_base_is_not_merged(make_queue, github):
    queue = make_queue(checks={"local": "! grep -q two app.txt || ! cat theirs.txt"}, canary=False)
    card_id, _ = approved_and_behind(queue, github)
    assert queue.look(card_id).status == "ready"
    assert not github.asked("PUT", "/merge")


@pytest.mark.slow
@pytest.mark.parametrize("result", [pytest.param("success", marks=pytest.mark.extra), "failure"])
def test_with_no_local_checks_ci_on_the_base_judges_an_approved_head(queue, github, result):
    github.job(github.git("rev-parse", "main"), event="push")
    card_id, head = approved_and_behind(queue, github)
    queue.look(card_id)
    assert queue.look(card_id).awaits_forge

    github.job(github.pulls[1]["landed"], conclusion=result, event="push")
    card = queue.look(card_id)
    assert (card.status, card.verified, github.pulls[1]["head"]) == (
        "done",
        result == "success",
        head,
    )
    assert card.verified or "CI has not passed on the result" in card.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "state", ["clean", "unknown", pytest.param("behind", marks=pytest.mark.extra)]
)
def test_an_approved_head_is_pushed_again_if_it_must_be(queue, github, state):
    """Either the rules say so, perhaps late, or nothing else could test the newer base."""
    if state != "clean":
        github.job(github.git("rev-parse", "main"), event="push")
    card_id, head = approved_and_behind(queue, github)
    github.pulls[1]["mergeable_state"] = state
    if state == "unknown":
        queue.look(card_id)
        assert github.pulls[1]["head"] == head
        github.pulls[1]["mergeable_state"] = "behind"

    assert queue.look(card_id).awaits_forge
    assert github.pulls[1]["head"] != head
    github.job(github.pulls[1]["head"])
    github.pulls[1]["mergeable_state"] = "clean"
    assert queue.look(card_id).verified


@pytest.mark.slow
def test_a_persons_merge_onto_a_newer_base_that_nothing_tests_is_not_verified(queue, github):
    card_id, _ = approved_and_behind(queue, github)
    github.merge(1)
    queue.look(card_id)
    queue.restart()  # as when cron starts `dispatch`
    card = queue.look(card_id)
    assert (card.status, card.verified) == ("done", False)
    assert "merged onto a newer base" in card.reason


@pytest.mark.slow
def test_one_off_dispatches_give_up_on_a_merge_that_ci_never_ran_on(queue, github):
    card_id, _ = queue.propose()
    queue.push_as_colleague({"theirs.txt": "x\n"})
    github.merge(1)
    for _ in range(3):
        queue.restart()
        card = queue.look(card_id, queue.config.landing.forge_timeout)
    assert (card.status, card.verified) == ("done", False)


@pytest.mark.slow
@pytest.mark.parametrize("why", ["failed_checks", pytest.param("merged", marks=pytest.mark.extra)])
def test_a_merge_queue_vouches_only_for_what_it_merged(queue, github, why):
    github.has_queue, github.on_push = True, github.job
    card_id, _ = queue.propose()
    github.on_push = lambda commit: None
    github.pulls[1] |= {"queued": False, "dropped": why}
    queue.push_as_colleague({"theirs.txt": "x\n"})
    github.merge(1)
    queue.look(card_id)
    card = queue.look(card_id)
    assert (card.status, card.verified) == ("done", why == "merged")


@pytest.mark.slow
def test_a_daemon_starts_no_agent_until_the_forge_would_take_its_work(make_queue, github):
    queue = make_queue(required_checks=())

    def held_by(**options):
        with pytest.raises(PreflightFailed) as failure:
            queue.preflight(**options)
        assert not failure.value.details["git_failed"]  # `run` would wait for that to pass
        return preflight_problem(queue.board)

    github.may_push = False
    assert "may only read" in held_by()
    github.may_push = True
    queue.clock.now += 301
    assert "require no check" in held_by()
    github.classic = [{"context": "test", "app_id": None}]
    queue.clock.now += 301
    queue.preflight()
    assert preflight_problem(queue.board) is None

    github.may_push = False
    assert "may only read" in held_by(retry=True)  # as when it starts, after an earlier pass
    github.intercept = lambda request: Reply(503, b"")
    queue.preflight(retry=True)  # agents can work through an outage
    assert preflight_problem(queue.board) is None


@pytest.mark.slow
def test_where_force_pushes_are_barred_the_branch_only_moves_forward(queue, github):
    github.git("config", "receive.denyNonFastForwards", "true")
    card_id, first = queue.propose()
    github.job(first, conclusion="failure")
    assert queue.look(card_id).status == "ready"
    queue.offer({"app.txt": "three\n"}, card_id)
    assert queue.look(card_id).awaits_forge
    queue.push_as_colleague({"theirs.txt": "x\n"})
    github.job(github.pulls[1]["head"])
    github.on_push = github.job

    assert queue.look(card_id).verified
    assert queue.facts(card_id, Merged)[0].same_tree
    assert github.git("show", "main:app.txt") == "three"
    assert github.git("merge-base", first, "main") == first


@pytest.mark.slow
def test_moving_forward_does_not_bring_back_what_left_a_rewritten_base(queue, github):
    queue.push_as_colleague({"secret.txt": "x\n"})
    merging.examine(queue.board.config.landing)
    github.git("config", "receive.denyNonFastForwards", "true")
    card_id, head = queue.propose()
    github.git("update-ref", "refs/heads/main", "main^")
    assert "non-fast-forward" in queue.look(card_id).reason
    assert github.pulls[1]["head"] == head
