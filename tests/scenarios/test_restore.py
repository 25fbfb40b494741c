"""A backup from the middle of a night lands nothing twice, however it is put back."""

import shlex
import shutil
import time
from pathlib import Path

import pytest

from kanproof import api
from kanproof.board.evidence.landing import earlier_suites
from kanproof.dispatch import catch_up
from kanproof.model.lifecycle import DISPATCHER
from kanproof.util.paths import kanproof_home
from tests.support.flaky_git import before_git
from tests.support.project import ask, card, cli, create, event_kinds, spawn, wait_for

pytestmark = pytest.mark.sqlite_only


@pytest.fixture
def shop(project):
    project.set(sandbox="off")
    project.repo(base="main", checks={"app": "sh app.sh"})  # a receipt withholds its output
    script = 'echo line >> log.txt; pwd >> "$NOTES/runs"; kanproof complete --summary done'
    project.lane("builder", script)
    return project


def board_file():
    return kanproof_home() / "boards/default/board.db"


def copy_by_hand(backup):
    board_file().parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(backup, board_file())


def restore(backup):
    return ask("restore", backup)


def claim(card_id):
    workspace = Path(ask("claim", card_id)["workspace"])
    with (workspace / "log.txt").open("a") as log:
        log.write("line\n")


def land(card_id):
    ask("complete", card_id, "--summary", "done")
    if card(card_id)["awaits_approval"]:
        ask("approve", card_id)
    ask("dispatch")


def backed_up_then_landed():
    claim(card_id := create())
    ask("backup", "backup.db")
    land(card_id)
    return card_id


def times_landed(shop):
    return shop.git("show", "main:log.txt").count("line")


@pytest.mark.slow
@pytest.mark.parametrize("put_back", [restore, copy_by_hand])
def test_a_card_that_landed_since_is_verified_and_the_rest_run_in_the_new_home(
    shop, monkeypatch, tmp_path_factory, put_back
):
    first, begun = create("first"), create("begun")
    claim(begun)
    ask("reclaim", begun)
    ask("link", first, begun)
    claim(first)
    ask("backup", "backup.db")
    ask("block", begun, "not yet")
    land(first)
    receipt, old = cli("receipt", first).out, kanproof_home()
    monkeypatch.setenv("KANPROOF_HOME", str(tmp_path_factory.mktemp("new home")))
    shutil.copytree(old / "keys", kanproof_home() / "keys")
    shutil.rmtree(old)

    put_back("backup.db")

    assert shop.run()[0] == 0
    assert times_landed(shop) == 2
    assert shop.note("runs") == f"{board_file().parent / 'workspaces' / begun}\n"
    assert not old.exists()
    assert cli("receipt", first).out == receipt
    assert ask("audit")["ok"]


@pytest.mark.parametrize("stage", ["ready", "held", "landing"])
def test_a_landing_is_found_wherever_the_backup_caught_its_card(shop, stage):
    card_id = create("a card", *["--require-approval"] * (stage == "held"))
    ask("backup", "ready.db")
    claim(card_id)
    ask("complete", card_id, "--summary", "done")
    if stage != "ready":
        ask("backup", f"{stage}.db")
    if stage == "held":
        ask("approve", card_id)
    ask("dispatch")

    assert restore(f"{stage}.db")["landed"] == [card_id]

    assert card(card_id)["verified"]
    assert ask("audit")["ok"]


def test_a_landing_that_was_reverted_since_is_not_verified(shop):
    card_id = backed_up_then_landed()
    shop.git("revert", "--no-edit", "-m1", "HEAD")

    restore("backup.db")

    assert (card(card_id)["reverted"], card(card_id)["verified"]) == (True, False)


def test_tests_that_a_recovered_card_replaced_go_on_judging(project):
    project.set(sandbox="off")
    project.repo({"app.sh": "echo ok\n", "tests/test_app.py": "def test_old():\n    assert 1\n"})
    workspace = Path(ask("claim", card_id := create())["workspace"])
    (workspace / "tests/test_app.py").write_text("def test_old():\n    x = 0\n    assert 1\n")
    ask("backup", "backup.db")
    land(card_id)
    assert card(card_id)["reason"] is None

    restore("backup.db")

    with api.open_board(api.read_config(None)) as board:
        (suite,) = earlier_suites(board, board.card(card_id))
    assert suite.commit == project.git("rev-parse", "main~")


def test_a_receipt_counts_only_once_its_key_is_trusted(shop):
    card_id = backed_up_then_landed()
    shutil.rmtree(kanproof_home())

    restore("backup.db")
    assert (card(card_id)["status"], card(card_id)["verified"]) == ("done", False)
    for command in card(card_id)["reason"].split("`")[1::2]:
        ask(*shlex.split(command)[1:])

    assert card(card_id)["verified"]
    assert times_landed(shop) == 1


def test_a_landing_with_no_receipt_is_done_but_not_verified(shop):
    card_id = backed_up_then_landed()
    shop.git("update-ref", "-d", "refs/notes/kanproof")

    restore("backup.db")

    shown = card(card_id)
    assert (shown["status"], shown["verified"]) == ("done", False)
    assert shown["landed_commit"] == shop.git("rev-parse", "main")


@pytest.mark.parametrize("by_hand", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_card_that_a_rebase_may_hide_waits_for_the_receipts(shop, monkeypatch, by_hand):
    card_id = backed_up_then_landed()
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) + 60} +0000")
    shop.git("rebase", "--force-rebase", "HEAD~")
    notes = shop.git("rev-parse", "refs/notes/kanproof")
    shop.git("update-ref", "-d", "refs/notes/kanproof")

    if by_hand:
        shutil.rmtree(board_file().parent)
        copy_by_hand("backup.db")
        shop.run()
        ask("unblock", card_id)
        with api.open_board(api.read_config(None)) as board:
            catch_up.catch_up(board.acting_as(DISPATCHER), pytest.fail)
        assert card(card_id)["status"] == "ready"  # a person's answer is final
        assert event_kinds(card_id).count("blocked") == 1
    else:
        assert restore("backup.db")["held"] == [card_id]
        assert card(card_id)["status"] == "blocked"

    shop.git("update-ref", "refs/notes/kanproof", notes)
    ask("dispatch")
    assert (card(card_id)["verified"], times_landed(shop)) == (True, 1)


def test_nothing_starts_until_git_has_said_what_has_landed(shop, monkeypatch, tmp_path):
    card_id = create("a card", "--assignee", "builder")
    ask("backup", "backup.db")
    claim(card_id)
    land(card_id)
    shutil.rmtree(board_file().parent)
    copy_by_hand("backup.db")
    monkeypatch.setattr(catch_up, "GIT_SECONDS", 0)
    fault = before_git(monkeypatch, tmp_path, "notes", "exit 128")

    assert (cli("dispatch").status, ask("runs", card_id)) == (1, [])

    fault.unlink()
    assert (shop.run()[0], times_landed(shop)) == (0, 1)


def test_neither_a_rewritten_landing_nor_a_workers_trailer_finishes_a_card(shop):
    card_id, other = backed_up_then_landed(), create("other", "--triage")
    shop.git("commit", "--amend", "-m", f"Reworded\n\nKanproof-Card: {card_id}")
    shop.git("commit", "--allow-empty", "-m", f"Plain\n\nKanproof-Card: {other}")
    ask("reopen", card_id)
    ask("block", card_id, "not yet")

    ask("dispatch")

    assert (card(card_id)["status"], card(other)["status"]) == ("blocked", "triage")


def test_the_board_that_is_replaced_is_kept_and_its_later_landings_are_named(shop):
    ask("backup", "backup.db")
    before = Path("backup.db").read_bytes()
    claim(later := create("later"))
    land(later)

    restored = restore("backup.db")

    assert ask("list") == []
    assert restored["not_in_backup"] == [{"id": later, "title": "later"}]
    assert ask("--db", restored["kept"], "show", later)["task"]["verified"]
    assert Path("backup.db").read_bytes() == before
    assert ask("audit")["ok"]


def test_a_run_that_the_backup_caught_counts_as_no_failure(shop):
    claim(card_id := create("a card", "--max-retries", "1"))
    ask("backup", "backup.db")

    restore("backup.db")

    assert card(card_id)["status"] == "ready"


@pytest.mark.parametrize("intact", [0, 8192])
def test_a_damaged_board_is_replaced(project, intact):
    card_id = create()
    ask("backup", "backup.db")
    whole = board_file().read_bytes()
    board_file().write_bytes(damaged := whole[:intact].ljust(len(whole), b"x"))

    kept = restore("backup.db")["kept"]

    assert card(card_id)["status"] == "ready"
    assert Path(kept).read_bytes() == damaged


@pytest.mark.parametrize("size", [None, 0, 50, 20_000])
def test_what_is_not_a_whole_backup_changes_nothing(project, size):
    ask("backup", "backup.db")
    card_id = create()
    if size is not None:
        Path("bad.db").write_bytes(Path("backup.db").read_bytes()[:size])

    refused = cli("restore", "bad.db")

    assert refused.status != 0
    assert "bad.db" in refused.err
    assert card(card_id)["status"] == "ready"


def test_a_board_that_is_at_work_is_not_replaced(project):
    ask("backup", "backup.db")
    with spawn("daemon") as daemon:
        try:
            wait_for(lambda: list(board_file().parent.glob("wake/*")))
            assert "Stop them first" in cli("restore", "backup.db").err
        finally:
            daemon.terminate()
