"""What each status, link and workspace becomes."""

import time
from contextlib import closing

import apsw
import pytest

from kanproof import api
from kanproof.board import registry
from kanproof.model.settings import Config
from kanproof.observe import report
from tests.support.boards import open_board
from tests.support.hermes_homes import THEN, Home, files_under, look_at_everything, warned, write
from tests.support.project import ask, card, cli, create
from tests.support.sinks import Server, post


def test_every_status_comes_with_its_reason(home):
    for status in ("triage", "todo", "scheduled", "ready", "running", "blocked", "review", "done"):
        home.card(f"t_{status}", status)
    home.card("t_odd", "someday")
    home.card("t_broken", "blocked", last_spawn_error="no such profile", spawn_failures=2)
    home.event("t_broken", "spawn_auto_blocked")
    home.run("t_running", None)
    home.event("t_blocked", "blocked", {"reason": "Which port?"})
    home.run("t_scheduled", "scheduled", summary="After the freeze")
    reply = home.bring()

    cards = {each["id"]: each for each in ask("list")}
    assert {name[2:]: each["status"] for name, each in cards.items()} == {
        **{same: same for same in ("triage", "scheduled", "ready", "blocked", "done")},
        "todo": "ready",
        "running": "ready",
        "review": "qc_review",
        "odd": "triage",
        "broken": "blocked",
    }
    reasons = [cards[name]["reason"] for name in ("t_blocked", "t_scheduled", "t_broken")]
    assert reasons == ["Which port?", "After the freeze", "no such profile"]
    assert (cards["t_done"]["verified"], cards["t_done"]["completed_at"]) == (False, THEN)
    assert [run["outcome"] for run in ask("runs", "t_running")] == ["reclaimed"]
    assert [event["kind"] for event in ask("show", "t_broken")["events"]] == ["gave_up", "imported"]
    assert (warned(reply, "was running"), warned(reply, "someday")) == (["t_running"], ["t_odd"])
    look_at_everything()


def test_parents_release_their_children_as_they_did(home):
    home.card("t_done", "done", completed_at=THEN)
    home.card("t_tidied", "archived", completed_at=THEN)
    home.card("t_dropped", "archived")
    home.card("t_reopened", "ready", completed_at=THEN)
    finished = ["t_done", "t_tidied", "t_dropped"]
    home.card("t_free", "todo", finished)
    home.card("t_held", "ready", [*finished, "t_reopened"])
    home.card("t_past", "done", ["t_dropped"])
    reply = home.bring()

    assert (card("t_free")["status"], card("t_held")["status"]) == ("ready", "todo")
    assert card("t_free")["parents"] == ["t_done", "t_tidied"]
    assert card("t_past")["parents"] == ["t_dropped"]
    assert warned(reply, "archived before it was done") == ["t_free", "t_held"]
    ask("complete", "t_reopened", "--summary", "Done again.")
    assert card("t_held")["status"] == "ready"
    assert ask("audit")["ok"]


@pytest.mark.parametrize("kind", ["scratch", "worktree"])
def test_work_that_awaited_a_person_can_be_accepted(home, project, kind):
    project.repo()
    home.card("t_review", "review", workspace_kind=kind)
    home.card("t_asked", "blocked", workspace_kind=kind)
    home.event("t_asked", "blocked", {"reason": "review-required: see the notes"})
    assert len(warned(home.bring(), "lands nothing")) == (2 if kind == "worktree" else 0)
    assert ask("review", "t_review", "--approve")["status"] == "done"
    assert ask("approve", "t_asked")["status"] == "done"
    assert ask("audit")["ok"]


@pytest.mark.sqlite_only
def test_an_edit_to_an_imported_card_still_shows(home):
    home.card("t_1", "blocked")
    home.bring()
    connection = apsw.Connection(registry.locate(Config()).database)
    connection.execute("UPDATE cards SET status = 'ready'")
    connection.close()
    assert [each["kind"] for each in cli("audit", "--json").json["findings"]] == ["board_edited"]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("status", "edit", "is_finished"),
    [
        ("done", "reason = 'Other words.'", True),
        ("done", "verified = 1, landed_commit = 'abc'", False),
        ("ready", "status = 'done'", False),
    ],
)
def test_code_that_was_done_in_hermes_is_finished(home, project, status, edit, is_finished):
    project.repo()
    home.card("t_1", status, workspace_kind="worktree")
    home.bring()
    with api.open_board(Config()) as board:
        with closing(apsw.Connection(board.paths.database)) as connection:
            connection.execute(f"UPDATE cards SET {edit}")
        built = report.build(board)
    assert [each.workspace_kind for each in built.cards] == ["worktree"]
    assert built.is_finished == is_finished


def test_the_newest_card_keeps_a_shared_idempotency_key(home):
    ours = create("ours", "--idempotency-key", "held")
    home.card("t_new", idempotency_key="twice", created_at=THEN + 1)
    home.card("t_old", idempotency_key="twice")
    home.card("t_gone", "archived", idempotency_key="twice", created_at=THEN + 2)
    home.card("t_late", idempotency_key="held")
    assert warned(home.bring(), "idempotency key") == ["t_old", "t_late"]
    assert create("again", "--idempotency-key", "twice") == "t_new"
    assert create("again", "--idempotency-key", "held") == ours


def test_a_cycle_loses_one_link_and_a_dangling_row_is_told_of(home):
    home.card("t_0", "todo", ["t_3"])
    for child, parent in ("13", "21", "32", "44"):
        home.card(f"t_{child}", "todo", [f"t_{parent}"])
    home.card("t_5", "todo", ["t_gone"])
    home.attachment("t_gone", "left.txt", b"by archive --rm")
    reply = home.bring()
    assert warned(reply, "cycle") == ["t_3 -> t_1", "t_4 -> t_4"]
    assert warned(reply, "parent that is gone") == ["t_5"]
    assert warned(reply, "task_attachments") == ["t_gone"]
    assert [each["id"] for each in ask("list", "--status", "ready")] == ["t_1", "t_4", "t_5"]


def test_missing_places_are_warnings(home, tmp_path):
    home.card("t_1", workspace_kind="dir", workspace_path=str(tmp_path / "gone"), assignee="Coder")
    home.card("t_2", workspace_kind="worktree", workspace_path=f"{tmp_path}/repo/.worktrees/t_2")
    home.card("t_3", workspace_kind="worktree")
    home.attachment("t_1", "lost.txt")
    reply = home.bring()
    assert warned(reply, "is missing") == ["t_1", "t_1"]
    assert warned(reply, "no lane 'coder'") == ["t_1"]
    assert warned(reply, "is a repository") == ["t_2"]
    assert card("t_2")["repo"] == str(tmp_path / "repo")
    assert card("t_3")["status"] == "blocked"
    look_at_everything()


@pytest.mark.slow
def test_imported_work_goes_on_to_verified_and_leaves_hermes_s_workspaces_alone(home, project):
    project.repo()
    project.lane("coder", "echo done > $KANPROOF_TASK.txt; kanproof complete --summary Wrote")
    theirs = project.folder / ".worktrees" / "t_2"
    project.git("worktree", "add", "-qb", "wt/t_2", theirs)
    code = {"workspace_kind": "worktree", "assignee": "coder"}
    home.card("t_1", "done", **code, workspace_path=str(project.folder / ".worktrees" / "t_1"))
    home.card("t_2", "running", ["t_1"], **code, workspace_path=str(theirs), branch_name="wt/t_2")
    home.run("t_2", None)
    write(home.files / "workspaces" / "t_3" / "draft.txt", b"half")
    home.card(
        "t_3", "todo", ["t_2"], assignee="coder", workspace_path=f"{home.files}/workspaces/t_3"
    )
    before = files_under(home.path), files_under(theirs)

    assert warned(home.bring(), "starts afresh") == ["t_2", "t_3"]
    status, cards = project.run()
    assert status == 0
    assert [each["verified"] for each in cards.values()] == [False, True, False]
    assert [run["id"] for run in ask("runs", "t_2")] == [1, 2]
    assert ask("audit")["ok"]
    assert (files_under(home.path), files_under(theirs)) == before


def test_a_chat_goes_on_following_an_open_card(home):
    home.card("t_1")
    home.card("t_2", "done")
    for card_id, platform in (("t_1", "telegram"), ("t_1", "discord"), ("t_2", "slack")):
        home.add("kanban_notify_subs", task_id=card_id, platform=platform, chat_id="42")
    reply = home.bring()
    (kept,) = ask("notify-list")
    assert (kept["task_id"], kept["platform"], kept["chat_id"]) == ("t_1", "telegram", "42")
    assert kept["last_event_id"] == ask("show", "t_2")["events"][-1]["id"]
    assert warned(reply, "subscription") == ["t_1", "t_2"]


@pytest.mark.slow
def test_history_is_sent_to_nobody(home, monkeypatch):
    home.card("t_1", "blocked")
    home.run("t_1", "blocked")
    for kind in ("claimed", "crashed", "gave_up", "blocked"):
        home.event("t_1", kind, run_id=1, created_at=int(time.time()))
    with Server() as chat, Server() as backend:
        ask("notify-subscribe", chat.hook, "--event", "status", "--event", "gave_up")
        home.bring()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{backend.server_port}")
        with open_board() as board:
            post(board)
            assert (chat.seen, backend.seen) == ([], [])
            ask("unblock", "t_1")
            post(board)
        assert len(chat.messages) == 1
        assert backend.seen


def test_a_row_or_a_link_cannot_bring_in_a_file_from_elsewhere(home, tmp_path):
    write(key := tmp_path / ".ssh" / "key", b"secret")
    write(moved := tmp_path / "other root" / "t_1" / "moved", b"kept")
    home.attachment(home.card("t_1", "done"), "moved", stored_path=str(moved))
    home.attachment("t_1", "named", stored_path=str(key))
    home.attachment(home.card(".ssh", "done"), "by its id", stored_path=str(key))
    home.attachment("t_1", "linked")
    home.run("t_1")
    for link in (home.files / "attachments/t_1/stored", home.files / "logs/t_1.log"):
        link.parent.mkdir(parents=True)
        link.symlink_to(key)
    assert len(warned(home.bring(), "not among Hermes's attachments")) == 3
    assert [each["filename"] for each in ask("attachments", "t_1")] == ["moved"]
    assert "secret" not in cli("log", "t_1").out


def test_a_named_board_is_said_to_need_its_own_dispatcher(home):
    Home(home.path, "web").card("t_1")
    assert warned(home.bring(), "daemon --board") == ["board web"]
