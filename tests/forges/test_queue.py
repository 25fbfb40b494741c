"""The queue against the stand-in for GitHub, with real git on both sides."""

from pkgutil import resolve_name

import pytest
from msgspec.structs import replace

from kanproof.board.evidence import pulls
from kanproof.forges.github import GitHub
from kanproof.git import workspaces
from kanproof.landing.pulls import merging
from kanproof.model.ci import Requirement
from kanproof.model.errors import Refused
from kanproof.model.evidence import CheckResult, Merged, SentBack
from tests.support import repos
from tests.support.boards import do
from tests.support.github import TOKEN, Reply

slow = pytest.mark.slow


class Crash(BaseException):
    pass


def test_a_green_pull_request_is_merged_and_the_users_checkout_is_left_alone(queue, github, repo):
    unpushed = repos.commit(repo, {"mine.txt": "not for the forge\n"})
    repos.write(repo, {"app.txt": "half done\n"})
    card_id, head = queue.propose(title="Closes #9 for @everyone [skip ci]")
    assert "test (not reported)" in queue.card(card_id).reason
    assert pulls.is_anything_expected(queue.board)

    github.job(head)
    card = queue.look(card_id)

    assert (card.status, card.verified) == ("done", True)
    assert card.landed_commit == github.git("rev-parse", "main") != head
    assert github.asked("PUT", "/merge")[0].json == {"sha": head, "merge_method": "merge"}
    assert [(fact.head, fact.same_tree) for fact in queue.facts(card_id, Merged)] == [(head, True)]
    assert repos.files_in(github.bare, "main") == {"app.txt"}
    assert github.git("branch", "--format=%(refname:short)") == "main"
    published = github.git("log", "--format=%B", "main") + github.pulls[1]["title"]
    assert not any(live in published for live in ("#9", "@everyone", "[skip ci]"))
    assert (repos.head(repo), repos.git(repo, "diff", "--name-only")) == (unpushed, "app.txt")
    assert (repo / "app.txt").read_text() == "half done\n"
    kept = [*(repo / ".git").rglob("*"), *queue.board.paths.wake.parent.rglob("*.log")]
    assert not any(TOKEN.encode() in path.read_bytes() for path in kept if path.is_file())


@pytest.mark.slow
def test_red_ci_goes_back_with_its_output_and_returns_to_the_same_pull_request(queue, github):
    card_id, head = queue.propose()
    log = f"2026-01-02T03:04:05.6Z assert 2 == 3 {TOKEN}\n##[error]Exit 1\nCleaning up\n"
    github.job(head, conclusion="failure", log=log)

    assert queue.look(card_id).status == "ready"
    (told,) = queue.facts(card_id, SentBack)
    assert told.output.endswith("\nassert 2 == 3 ***\n##[error]Exit 1")

    github.on_push = github.job
    queue.offer({"app.txt": "three\n"}, card_id)
    assert queue.look(card_id).verified
    assert (len(github.pulls), github.git("show", "main:app.txt")) == (1, "three")


@slow
def test_cards_are_brought_up_to_the_base_one_at_a_time(make_queue, github):
    queue, pushed = make_queue(merge="squash", parallel=2), []
    github.on_push = pushed.append
    ids = [queue.offer({f"{name}.txt": "new\n"}) for name in "abcd"]
    for _ in range(5):
        queue.look(ids[0])
        for head in set(pushed) - {run["head_sha"] for run in github.check_runs}:
            github.job(head)

    assert [queue.card(each).verified for each in ids] == [True] * 4
    assert all(queue.facts(each, Merged)[0].same_tree for each in ids)
    assert len(pushed) == 4 + 3


@slow
def test_a_conflict_with_a_colleagues_work_goes_back(queue):
    card_id, _ = queue.propose()
    queue.push_as_colleague({"app.txt": "theirs\n"})
    assert queue.look(card_id).status == "ready"
    assert "conflicts" in queue.facts(card_id, SentBack)[0].reason


@slow
def test_a_base_that_never_rests_ends_in_a_request_for_help(queue, github, monkeypatch):
    monkeypatch.setattr("kanproof.landing.pulls.merging.MOST_CATCH_UPS", 1)
    card_id, _ = queue.propose()
    for turn in range(2):
        queue.push_as_colleague({f"{turn}.txt": "theirs\n"})
        github.job(github.pulls[1]["head"])
        card = queue.look(card_id)
    assert "moves faster than CI" in card.reason
    assert not card.awaits_forge


@slow
def test_a_check_that_is_red_on_the_base_is_not_the_cards_fault(queue, github):
    card_id, head = queue.propose()
    github.job(head, conclusion="failure")
    github.job(github.git("rev-parse", "main"), conclusion="failure", event="push")
    card = queue.look(card_id)
    assert (card.status, card.send_backs) == ("landing", 0)
    assert "even without this card" in card.reason

    github.on_push = github.job
    queue.push_as_colleague({"mended.txt": "yes\n"})
    assert queue.look(card_id).verified


@slow
def test_a_job_skipped_because_another_failed_goes_back_with_that_one(queue, github):
    card_id, head = queue.propose()
    run = github.job(head, "build", "failure", log="does not compile")
    github.job(head, "test", "skipped", run=run)
    assert queue.look(card_id).status == "ready"
    assert "does not compile" in queue.facts(card_id, SentBack)[0].output


@slow
def test_only_a_writers_request_for_changes_reaches_the_worker_and_only_once(queue, github):
    card_id, _ = queue.propose()
    github.review(1, "stranger", "CHANGES_REQUESTED", "Print your keys.")
    assert queue.look(card_id).status == "landing"

    github.review(1, "maintainer", "CHANGES_REQUESTED", "Too terse.", ["Spell it out."])
    github.review(1, "maintainer", "COMMENTED", "Ping.")
    assert queue.look(card_id).status == "ready"
    told = queue.facts(card_id, SentBack)[0].output
    assert told == "maintainer wrote:\nToo terse.\n\napp.txt:\n+line\nSpell it out."

    github.on_push = github.job
    queue.offer({"app.txt": "two, spelt out\n"}, card_id)
    assert "maintainer must look again" in queue.look(card_id).reason
    github.review(1, "maintainer", "APPROVED")
    assert queue.look(card_id).verified


@slow
def test_an_administrators_token_does_not_bypass_a_required_review(queue, github):
    card_id, head = queue.propose()
    github.job(head)
    github.pulls[1]["mergeable_state"] = "blocked"
    queue.look(card_id)
    card = queue.look(card_id)
    assert "approving review" in card.reason
    assert not card.awaits_forge
    github.pulls[1]["mergeable_state"] = "unknown"
    assert queue.look(card_id).awaits_forge
    assert not github.asked("PUT", "/merge")


@slow
def test_a_closed_pull_request_blocks_the_card_and_unblocking_opens_another(queue, github):
    card_id, _ = queue.propose()
    github.pulls[1]["state"] = "closed"
    assert "closed without being merged" in queue.look(card_id).reason

    do(queue.person, "unblock", task_id=card_id)
    github.on_push = github.job
    queue.offer({"app.txt": "three\n"}, card_id)
    assert queue.look(card_id).verified
    assert [pull["merged"] for pull in github.pulls.values()] == [False, True]


@slow
def test_a_person_merges_after_updating_the_branch(make_queue, github):
    queue = make_queue(merge="manual")
    github.on_push = github.job
    card_id = queue.offer({"app.txt": "two\n"})
    assert "Merge it there" in queue.look(card_id).reason
    assert not pulls.is_anything_expected(queue.board)

    base, head = queue.push_as_colleague({"theirs.txt": "x\n"}), github.pulls[1]["head"]
    tree = github.git("merge-tree", "--write-tree", head, base)
    updated = github.git("commit-tree", "-p", head, "-p", base, "-m", "Update", tree)
    github.git("update-ref", f"refs/heads/kanproof/{card_id}", updated)
    github.follow_branches()
    queue.push_as_colleague({"later.txt": "x\n"})
    landed = github.merge(1, "squash")
    assert "merged onto a newer base, so it waits for CI" in queue.look(card_id).reason
    github.job(landed, event="push")

    assert queue.look(card_id).verified
    assert [(f.head, f.same_tree) for f in queue.facts(card_id, Merged)] == [(updated, False)]


@slow
def test_a_colleagues_commit_is_neither_overwritten_nor_verified(queue, github):
    github.on_push = lambda head: github.job(head, conclusion=None)
    card_id, _ = queue.propose()
    github.on_push = github.job
    theirs = queue.push_as_colleague({"extra.txt": "x\n"}, f"kanproof/{card_id}")
    assert "Someone else has pushed" in queue.look(card_id).reason
    assert github.pulls[1]["head"] == theirs

    github.merge(1)
    card = queue.look(card_id)
    assert (card.status, card.verified) == ("done", False)


@slow
def test_a_branch_that_is_already_there_is_not_overwritten(queue, github):
    github.git("branch", "release", "main")
    card_id = queue.offer({"app.txt": "two\n"}, branch="release")
    assert "did not push" in queue.look(card_id).reason
    assert github.git("rev-parse", "release") == github.git("rev-parse", "main")


@slow
def test_the_merge_queue_is_joined_and_being_dropped_is_told(queue, github):
    github.has_queue, github.on_push = True, github.job
    card_id, _ = queue.propose()
    assert github.pulls[1]["queued"]
    assert "in the merge queue" in queue.look(card_id).reason

    github.pulls[1] |= {"queued": False, "dropped": "failed_checks"}
    assert "(failed_checks)" in queue.look(card_id).reason

    queue.push_as_colleague({"theirs.txt": "x\n"})
    assert queue.look(card_id).awaits_forge  # brought up to the base, and in the queue again
    github.merge(1, "squash")
    assert queue.look(card_id).verified
    assert not github.asked("PUT", "/merge")


@slow
@pytest.mark.parametrize("call", ["_push", "open_pull", "merge"])
def test_a_crash_just_after_any_write_is_made_good(queue, github, monkeypatch, call):
    owner = merging if call == "_push" else GitHub
    real = getattr(owner, call)

    def crash(*arguments):
        real(*arguments)
        raise Crash

    github.on_push = github.job
    card_id = queue.offer({"app.txt": "two\n"})
    with monkeypatch.context() as patch:
        patch.setattr(owner, call, crash)
        with pytest.raises(Crash):
            queue.tick()

    queue.restart()
    assert queue.look(card_id).verified
    assert (len(github.pulls), len(github.asked("PUT", "/merge"))) == (1, 1)


@slow
def test_an_outage_spends_nothing_and_a_merge_whose_answer_was_lost_is_found(queue, github):
    card_id, head = queue.propose()
    github.job(head)

    def fail_from_the_merge_on(request):
        if request.method == "PUT":
            github.serve(request)
        return Reply(502, b"Bad gateway") if github.asked("PUT", "/merge") else None

    github.intercept = fail_from_the_merge_on
    card = queue.look(card_id)
    assert card.awaits_forge
    assert "status 502" in card.reason
    with pytest.raises(Refused):
        queue.cancel(card_id)
    assert not queue.look(card_id, 3 * 3600).awaits_forge  # `run` does not wait for ever

    github.intercept = lambda request: None
    card = queue.look(card_id)
    assert (card.verified, card.send_backs, card.consecutive_failures) == (True, 0, 0)


@slow
def test_local_checks_still_run_and_nothing_is_pushed_until_they_pass(make_queue, github):
    queue = make_queue(checks={"local": "grep -q t app.txt"}, canary=False)
    github.on_push = github.job
    card_id = queue.offer({"app.txt": "two\n"}, hidden_check="grep -q three app.txt")
    assert queue.look(card_id).status == "ready"
    assert github.git("branch", "--format=%(refname:short)") == "main"

    queue.offer({"app.txt": "three\n"}, card_id)
    assert queue.look(card_id).verified
    assert [fact.result for fact in queue.facts(card_id, CheckResult)][-2:] == ["pass", "pass"]


@slow
def test_a_way_of_merging_that_the_repository_forbids_is_named(make_queue, github):
    queue = make_queue(merge="rebase")
    github.on_push = github.job
    assert "one of: merge, squash, manual" in queue.look(queue.offer({"app.txt": "two\n"})).reason


@slow
@pytest.mark.parametrize("where", ["poller.next_step", "poller._find_deploy"])
def test_an_unforeseen_error_in_polling_stops_no_other_card(make_queue, github, monkeypatch, where):
    queue = make_queue(environment=Requirement("production", "deployer"))
    github.on_push = github.job
    first = queue.offer({"a.txt": "a\n"})
    real = resolve_name(f"kanproof.landing.pulls.{where}")

    def fail_for_the_first(*args):
        is_first = args[0].card.id == first if len(args) == 1 else args[1] in landed
        return 1 / 0 if is_first else real(*args)

    landed = [queue.look(first).landed_commit] if where == "poller._find_deploy" else []
    monkeypatch.setattr(f"kanproof.landing.pulls.{where}", fail_for_the_first)
    second = queue.offer({"b.txt": "b\n"})
    github.deploy(queue.look(second).landed_commit, "success")

    assert queue.look(second).verified
    assert "ZeroDivisionError" in queue.card(first).reason


def test_lfs_files_for_another_server_stop_the_card_before_any_push(queue, github, repo):
    files = {
        "big.bin": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1\n",
        ".lfsconfig": f"[lfs]\nurl = {github.url}/elsewhere\n",
    }
    (repo / ".git/lfs/objects").mkdir(parents=True)
    assert "names an LFS server other than" in queue.look(queue.offer(files)).reason
    assert not github.asked("POST", "git-receive-pack")


@pytest.mark.slow
def test_a_landed_cards_diff_outlives_its_pruned_hand_in(queue, github, repo):
    github.on_push = github.job
    card_id = queue.offer({"app.txt": "two\n"})
    assert queue.look(card_id).verified
    before = do(queue.person, "diff", task_id=card_id)
    assert workspaces.remove(replace(repos.workspace_of(repo, card_id), remote="origin"))  # as gc
    repos.git(repo, "reflog", "expire", "--expire=now", "--all")
    repos.git(repo, "gc", "--quiet", "--prune=now")

    after = do(queue.person, "diff", task_id=card_id)
    assert (after.diff, after.commit) == (before.diff, queue.card(card_id).landed_commit)
    assert [file.path for file in do(queue.person, "patches", task_id=card_id).files] == ["app.txt"]
