import hashlib
import subprocess

import pytest

from kanproof.dispatch.service import LandingLoop
from kanproof.git import workspaces
from kanproof.landing.attempts import LockedWorkDir
from kanproof.landing.queue import MergeQueue
from kanproof.model.errors import EmptyHandIn
from kanproof.model.evidence import Approval, CheckResult, HandIn, SentBack
from kanproof.model.settings import Config
from tests.support.boards import SYSTEM, open_board
from tests.support.programs import require
from tests.support.repos import commit, git, head, make_repo, pin, workspace_of, write


@pytest.mark.slow
def test_the_commit_that_was_tested_lands_and_is_verified(repo, queue):
    before = head(repo)
    card_id = queue.offer({"needed.txt": "x"}, check="test -f needed.txt && git rev-parse HEAD")
    child = queue.create(parents=[card_id])
    assert queue.tick() == [card_id]
    card = queue.card(card_id)
    assert (card.status, card.verified, card.reason) == ("done", True, None)
    assert card.landed_commit == head(repo)
    [hand_in] = queue.facts(card_id, HandIn)
    assert git(repo, "log", "-1", "--format=%P").split() == [before, hand_in.commit]
    assert git(repo, "status", "--porcelain") == ""
    configured, own = queue.facts(card_id, CheckResult)
    assert configured.commit == own.commit == own.output.strip() == head(repo)
    log = queue.board.paths.logs(card_id) / own.log
    assert hashlib.sha256(log.read_bytes()).hexdigest() == own.log_digest
    steps = ["checks_started", "check_finished", "check_finished", "landed", "verified"]
    assert queue.events(card_id)[-5:] == steps
    assert queue.card(child).status == "ready"
    assert (queue.workspace(child).path / "needed.txt").exists()
    assert list(queue.board.paths.checkouts.iterdir()) == []


def test_a_green_repository_does_not_make_no_change_a_success(queue):
    with pytest.raises(EmptyHandIn):
        queue.offer({})


@pytest.mark.slow
def test_red_work_goes_back_with_the_output_and_blocks_the_third_time(repo, queue):
    before, card_id = head(repo), queue.create()
    for status in ("ready", "ready", "blocked"):
        queue.offer({"calls/new": "missing\n"}, card_id)
        assert queue.tick() == [card_id]
        assert queue.card(card_id).status == status
    sent_back = queue.facts(card_id, SentBack)
    assert len(sent_back) == 3
    assert "undefined: missing" in sent_back[0].output
    assert "'tests' (`./check.sh`) failed" in queue.card(card_id).reason
    assert not queue.card(card_id).awaits_approval
    assert head(repo) == before


@pytest.mark.parametrize("parallel", [1, 2])
@pytest.mark.slow
def test_green_alone_and_red_together(repo, make_queue, parallel):
    queue = make_queue(repo, checks={"tests": "./check.sh"}, parallel=parallel)
    rename = queue.offer({"defs.txt": "hello\n", "calls/first": "hello\n"})
    caller = queue.offer({"calls/second": "greet\n"})
    queue.tick()
    assert queue.card(rename).verified
    assert "undefined: greet" in queue.facts(caller, SentBack)[0].output
    assert (queue.workspace(caller).path / "defs.txt").read_text() == "hello\n"
    queue.offer({"calls/second": "hello\n"}, caller)
    queue.tick()
    assert queue.card(caller).verified


@pytest.mark.slow
def test_a_conflict_goes_back_and_lands_once_resolved(repo, queue):
    queue.offer({"defs.txt": "greet\none\n"})
    second = queue.offer({"defs.txt": "greet\ntwo\n"})
    queue.tick()
    assert "conflicts with changes on main, in defs.txt" in queue.facts(second, SentBack)[0].reason
    queue.offer({"defs.txt": "greet\none\ntwo\n"}, second)
    queue.tick()
    assert queue.card(second).verified
    assert len(git(repo, "rev-list", "--first-parent", "--merges", "main").split()) == 2


def test_work_that_the_base_already_has_blocks(repo, queue):
    card_id = queue.offer({"same.txt": "x\n"})
    commit(repo, {"same.txt": "x\n"})
    queue.tick()
    card = queue.card(card_id)
    assert (card.status, card.verified) == ("blocked", False)
    assert "changes nothing on main" in card.reason


def test_clean_up_while_the_queue_is_paused_loses_nothing(repo, queue):
    card_id = queue.offer({"loose.txt": "never committed\n"})
    assert workspaces.remove(workspace_of(repo, card_id))
    git(repo, "gc", "--quiet", "--prune=now")
    queue.tick()
    assert queue.card(card_id).verified
    assert (repo / "loose.txt").exists()
    assert workspaces.remove(workspace_of(repo, card_id))
    assert git(repo, "for-each-ref", "refs/kanproof") == ""


def test_edits_after_the_hand_in_do_not_land(repo, queue):
    card_id = queue.offer({"new.txt": "handed in\n"})
    write(workspace_of(repo, card_id).path, {"new.txt": "afterwards\n"})
    pin(workspace_of(repo, card_id))
    queue.tick()
    assert (repo / "new.txt").read_text() == "handed in\n"


def test_what_the_user_amended_away_does_not_come_back(repo, queue):
    dropped = commit(repo, {"password.txt": "oops\n", "kept.txt": "x\n"})
    card_id = queue.offer({"new.txt": "x\n"})
    git(repo, "rm", "--quiet", "password.txt")
    git(repo, "commit", "--quiet", "--amend", "--no-edit")
    queue.tick()
    assert queue.card(card_id).verified
    assert (repo / "new.txt").exists()
    assert not (repo / "password.txt").exists()
    assert dropped not in git(repo, "rev-list", "main")


@pytest.mark.slow
def test_a_check_cannot_change_what_lands_or_what_the_next_one_sees(repo, make_queue):
    checks = {"format": "echo missing >> defs.txt; rm calls/first", "tests": "./check.sh"}
    queue = make_queue(repo, checks=checks)
    red, green = queue.offer({"calls/new": "missing\n"}), queue.offer({"new.txt": "x\n"})
    queue.tick()
    assert (queue.card(red).status, queue.card(green).status) == ("ready", "done")
    assert git(repo, "show", "main:defs.txt") == "greet"


def test_checks_get_only_what_is_granted_and_secrets_are_masked(repo, make_queue, monkeypatch):
    monkeypatch.setenv("GRANTED_TOKEN", "granted-value")
    monkeypatch.setenv("OTHER_TOKEN", "other-value")
    write(repo, {".env": "copied"})
    check = 'echo "[$GRANTED_TOKEN|$OTHER_TOKEN]"; cat .env; echo > "$KANPROOF_JUNIT"'
    queue = make_queue(
        repo, sandbox="auto", checks={"env": check}, env=("GRANTED_TOKEN",), copy=(".env",)
    )
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    [result] = queue.facts(card_id, CheckResult)
    assert result.result == "pass"
    assert result.output.endswith("|]\ncopied")
    assert "value" not in result.output
    assert not result.output.startswith("[|")


def test_the_base_moving_during_the_checks_means_testing_again(repo, make_queue):
    persons_commit = f"git -C {repo} commit -q --allow-empty -m Mine"
    check = f"git log --format=%s | grep -q Mine || {persons_commit}"
    queue = make_queue(repo, checks={"tests": check})
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    assert queue.card(card_id).verified
    assert git(repo, "log", "-1", "--format=%s", "main^") == "Mine"
    assert [result.commit for result in queue.facts(card_id, CheckResult)] == [head(repo)]


def test_a_card_waits_for_the_users_files_and_then_lands_without_a_retest(repo, queue):
    card_id = queue.offer({"new.txt": "theirs\n"})
    write(repo, {"new.txt": "mine\n"})
    assert queue.tick() == []
    card = queue.card(card_id)
    assert (card.status, card.moving_base_to, card.send_backs) == ("landing", None, 0)
    assert "your uncommitted new.txt" in card.reason
    (repo / "new.txt").unlink()
    queue.clock.now += 2
    assert queue.tick() == [card_id]
    assert queue.card(card_id).verified
    assert len(queue.facts(card_id, CheckResult)) == 1


@pytest.mark.slow
def test_a_waiting_card_does_not_hold_up_those_behind_it(repo, make_queue):
    queue = make_queue(repo, checks={"tests": "./check.sh"}, parallel=2)
    waiting, behind = queue.offer({"a.txt": "theirs\n"}), queue.offer({"b.txt": "x\n"})
    write(repo, {"a.txt": "mine\n"})
    assert queue.tick() == [behind]
    assert queue.card(waiting).status == "landing"
    assert "a.txt" not in git(repo, "ls-tree", "main")


def test_with_no_check_a_card_is_held_and_once_approved_lands_unverified(repo, make_queue):
    queue = make_queue(repo)
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    assert queue.card(card_id).awaits_approval
    [hand_in] = queue.facts(card_id, HandIn)
    queue.enqueue(card_id, hand_in, Approval(by="ada", commit=hand_in.commit, reason=None))
    queue.tick()
    card = queue.card(card_id)
    assert (card.status, card.verified, card.landed_commit) == ("done", False, head(repo))
    assert "no check" in card.reason


def test_another_configs_card_is_left_to_it(queue):
    card_id = queue.offer({"new.txt": "x\n"})
    with open_board(Config(), SYSTEM) as other:
        assert MergeQueue(other).tick() == []
    assert "kanproof.toml" in queue.card(card_id).reason
    assert queue.tick() == [card_id]


def test_one_dispatcher_per_base(repo, queue):
    card_id = queue.offer({"new.txt": "x\n"})
    work_dir = LockedWorkDir.try_take(queue.board.paths, "landing", str(repo), "main")
    assert queue.tick() == []
    work_dir.release()
    assert queue.tick() == [card_id]


def test_an_idle_tick_is_one_indexed_query(queue, monkeypatch):
    db, queries = queue.board.db, []
    execute = db.execute
    monkeypatch.setattr(db, "execute", lambda *query: queries.append(query) or execute(*query))
    assert queue.tick() == []
    [(sql, parameters)] = queries
    assert "USING INDEX" in str(execute(f"EXPLAIN QUERY PLAN {sql}", parameters))


def test_master_with_no_identity_lands(tmp_path, make_queue, scratch_home):
    repo = make_repo(tmp_path / "old", branch="master")
    (scratch_home / ".gitconfig").write_text("[user]\nuseConfigOnly = true\n")
    queue = make_queue(repo, checks={"tests": "test -f new.txt"})
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    assert queue.card(card_id).landed_commit == head(repo, "master")


def test_the_host_signs_the_merge_and_waits_while_it_cannot(repo, queue, tmp_path):
    key = tmp_path / "key"
    for name, value in {
        "commit.gpgsign": "yes",
        "gpg.format": "ssh",
        "user.signingkey": key,
    }.items():
        git(repo, "config", name, value)
    card_id = queue.offer({"new.txt": "x\n"})
    assert queue.tick() == []
    assert "commit-tree failed" in queue.card(card_id).reason
    subprocess.run([require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", key], check=True)
    queue.clock.now += 60
    assert queue.tick() == [card_id]
    assert "SSH SIGNATURE" in git(repo, "cat-file", "commit", "main")


def test_a_base_that_is_gone_is_a_reason_to_wait(repo, queue):
    card_id = queue.offer({"new.txt": "x\n"})
    git(repo, "branch", "--move", "trunk")
    assert queue.tick() == []
    assert "no branch 'main'" in queue.card(card_id).reason
    git(repo, "branch", "--move", "main")
    assert queue.tick() == [card_id]


def test_workspaces_are_listed_only_after_a_change_to_the_board(queue, monkeypatch):
    listings, clones_here = [], "kanproof.board.runs.workspaces.clones_here"
    monkeypatch.setattr(clones_here, lambda board: listings.append(board) or [])
    loop = LandingLoop(queue.board)
    for _ in range(3):
        loop.tick()
    assert len(listings) == 1

    card_id = queue.offer({"calls/second": "greet\n"})
    assert loop.tick() == [card_id]
    assert len(listings) > 1
