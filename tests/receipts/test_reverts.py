"""What the board, the report and an audit say once a person has changed the base's history."""

import re

import pytest

from kanproof.git import tracing
from kanproof.receipts.signer import ReceiptSigner
from tests.support import proof, repos
from tests.support.project import ask, card, cli, create, event_kinds
from tests.support.proof import faults, sql

REVERT, RESET = "revert --no-edit -m1 HEAD", "reset --hard HEAD~1"


@pytest.fixture
def landed(project):
    proof.start(project)
    return proof.land({"new.txt": "new"})


def standing(card_id):
    shown = card(card_id)
    return shown["verified"], shown["reverted"]


def told():
    return {found["kind"]: found["message"] for found in ask("audit")["findings"]}


def pull_with_rebase(project, tmp_path):
    repos.git(tmp_path, "clone", "--quiet", project.folder, "theirs")
    repos.git(tmp_path / "theirs", "reset", "--hard", "HEAD~1")
    repos.commit(tmp_path / "theirs", {"theirs.txt": "theirs"})
    project.git("pull", "--rebase", str(tmp_path / "theirs"), "main")


@pytest.mark.slow
@pytest.mark.parametrize(("command", "failing"), [(REVERT, set()), (RESET, {"left_base"})])
def test_work_that_left_the_base_is_reverted_until_it_is_done_again(
    project, landed, command, failing
):
    child = create("child", "--parent", landed)
    project.git(*command.split())
    assert faults() == failing  # before the board has looked
    page = cli("report").out
    assert ("proven" in page, "(reverted;" in page) == (False, True)
    assert standing(landed) == (False, True)
    assert "(reverted)" in cli("list").out
    assert cli("receipt", landed).status == 1
    assert faults() == failing
    for waiting in (child, create("late", "--parent", landed)):
        assert card(waiting)["status"] == "todo"
        assert f"`kanproof reopen {landed}`" in card(waiting)["reason"]

    ask("reopen", landed)
    proof.land({"better.txt": "better"}, card_id=landed)
    repos.commit(project.folder, {"mine.txt": "mine"})
    assert (standing(landed), card(child)["status"]) == ((True, False), "ready")
    files = project.git("ls-tree", "--name-only", "main").split()
    assert ("better.txt" in files, "new.txt" in files) == (True, False)
    assert faults() == set()


@pytest.mark.slow
def test_only_what_never_landed_outlives_a_reset_in_a_kept_workspace(project):
    proof.start(project)
    card_id = proof.hand_in({"new.txt": "new"})
    repos.write(card(card_id)["workspace_path"], {"extra.txt": "extra"})
    ask("dispatch")
    project.git(*RESET.split())
    ask("reopen", card_id)
    proof.land({}, card_id=card_id)
    assert project.git("diff", "--name-only", "main~", "main") == "extra.txt"


@pytest.mark.slow
def test_reverting_an_earlier_landing_reverts_the_card(project, landed):
    ask("reopen", landed)
    proof.land({"more.txt": "more"}, card_id=landed)
    project.git("revert", "--no-edit", "-m1", "HEAD~")
    assert standing(landed) == (False, True)


@pytest.mark.slow
def test_no_descendant_starts_without_reverted_work(project, landed):
    child = proof.land({"child.txt": "child"}, "--parent", landed)
    early = create("early", "--parent", child)
    project.git("revert", "--no-edit", "-m1", "HEAD~")
    late = create("late", "--parent", child)

    def statuses():
        return {card(each)["status"] for each in (early, late)}

    assert statuses() == {"todo"}
    assert f"`kanproof reopen {landed}`" in card(late)["reason"]
    ask("unlink", landed, child)
    assert statuses() == {"ready"}
    ask("link", landed, child)
    ask("reopen", landed)
    assert statuses() == {"todo"}
    proof.land({"new.txt": "new"}, card_id=landed)
    assert statuses() == {"ready"}


def test_work_that_was_moved_to_the_configs_base_is_followed(project, landed):
    project.git("branch", "night")
    project.git(*RESET.split())
    assert standing(landed) == (False, True)
    config = project.folder / "kanproof.toml"
    config.write_text(
        re.sub(r"(?m)^base = .*\n", "", config.read_text()).replace(
            "[landing]", '[landing]\nbase = "night"'
        )
    )
    assert (standing(landed), card(landed)["moved_to"]["branch"]) == ((True, False), "night")
    assert (card(create("child", "--parent", landed))["status"], faults()) == ("ready", set())
    assert "main lacks" in cli("claim", create("stray", "--parent", landed, "--base", "main")).err


@pytest.mark.parametrize(
    ("out", "back"), [(REVERT, "revert --no-edit HEAD"), (RESET, "reset --hard ORIG_HEAD")]
)
def test_work_that_comes_back_is_verified_again(project, landed, out, back):
    child = create("child", "--parent", landed)
    project.git(*out.split())
    assert standing(landed) == (False, True)
    project.git(*back.split())
    assert (standing(landed), card(landed)["moved_to"]) == ((True, False), None)
    assert (card(child)["status"], faults()) == ("ready", set())


@pytest.mark.slow
@pytest.mark.parametrize("order", [list, reversed])
def test_a_child_that_was_under_way_does_not_land_without_its_parent(project, landed, order):
    child = proof.hand_in({"child.txt": "child"}, "--parent", landed)
    for step in order([lambda: project.git(*REVERT.split()), lambda: ask("reopen", landed)]):
        step()
    ask("dispatch")
    assert card(child)["status"] == "todo"
    proof.land({"new.txt": "new"}, card_id=landed)
    proof.land({}, card_id=child)
    assert project.git("show", "main:child.txt") == "child"


def test_a_dispatcher_notices_by_itself(project, landed):
    project.lane("builder", "exit 1")
    child = create("child", "--parent", landed, "--assignee", "builder")
    project.git(*RESET.split())
    status, cards = project.run()
    assert (status, cards["child"]["section"]) == (3, "needs_you")
    assert "claimed" not in event_kinds(child)


@pytest.mark.slow
def test_a_rebase_is_followed_even_once_git_has_pruned_the_commit(project, landed, tmp_path):
    tested = card(landed)["landed_commit"]
    pull_with_rebase(project, tmp_path)
    now, gone = project.git("rev-parse", "main"), f"tested, {tested[:12]}, is no longer there"
    assert gone in told()["moved"]
    page = cli("report").out
    assert (f"on main as of {now[:12]}" in page, gone in page) == (True, True)
    assert card(create("child", "--parent", landed))["status"] == "ready"

    project.git("reflog", "expire", "--expire=now", "--all")
    for ref in project.git("for-each-ref", "--format=%(refname)", "refs/kanproof").split():
        project.git("update-ref", "-d", ref)
    project.git("gc", "--quiet", "--prune=now")
    repos.commit(project.folder, {"mine.txt": "mine"})
    assert (standing(landed), faults("--rerun")) == ((True, False), set())
    assert "not_rerun" in [each["kind"] for each in ask("audit", "--rerun")["findings"]]


@pytest.mark.parametrize("how", ["--no-ff", "--squash", None])
def test_a_deleted_base_is_followed_to_the_branch_that_has_its_work(project, how):
    proof.start(project, base="night")
    project.git("branch", "night")
    landed = proof.land({"new.txt": "new"})
    if how:
        project.git("merge", "--no-commit", how, "night")
        project.git("commit", "-m", "The night's work")
    project.git("branch", "-D", "night")
    assert standing(landed) == (bool(how), not how)
    assert faults() == (set() if how else {"left_base"})
    if how:
        assert card(landed)["moved_to"]["branch"] == "main"
        assert "moved" in told()


def test_a_deploy_waits_for_no_reverted_card_and_takes_in_a_rebased_one(project, tmp_path):
    proof.start(project, deploy=f"test -e {project.notes}/fine")
    landed = proof.land({"new.txt": "new"})
    pull_with_rebase(project, tmp_path)
    project.git("revert", "--no-edit", "HEAD")
    project.touch("fine")
    assert (ask("deploy")["deployed"], standing(landed)) == ([], (False, True))
    project.git("revert", "--no-edit", "HEAD")
    assert (ask("deploy")["deployed"], standing(landed)) == ([landed], (True, False))


@pytest.mark.slow
def test_history_is_read_only_when_a_person_has_moved_the_base(project, landed, monkeypatch):
    traces, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *asked: traces.append(asked) or trace(*asked))
    proof.land({"more.txt": "more"})
    ask("report")
    assert traces == []
    repos.commit(project.folder, {"mine.txt": "mine"})
    ask("dispatch")
    ask("report")
    assert len(traces) == 1


@pytest.mark.sqlite_only
def test_a_deleted_row_fails_the_audit_though_the_boards_memo_went_too(landed):
    sql("PRAGMA foreign_keys = ON; DELETE FROM cards; DELETE FROM memos")
    assert faults() == {"board_edited"}


@pytest.mark.sqlite_only
def test_a_deleted_row_fails_the_audit_though_no_receipt_was_signed(project, monkeypatch):
    monkeypatch.setattr(ReceiptSigner, "tick", lambda _: None)
    proof.start(project)
    proof.land({"new.txt": "new"})
    sql("PRAGMA foreign_keys = ON; DELETE FROM cards")
    assert "board_edited" in faults()


def test_another_boards_receipts_are_not_taken_for_deleted_rows(landed, tmp_path):
    ask("list", "--db", tmp_path / "other.db")
    assert faults("--db", tmp_path / "other.db") == set()
