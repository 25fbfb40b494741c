"""Edits, attachments, workspaces' removal, gc and backups."""

from pathlib import Path

import pytest

from kanproof.model.limits import ATTACHMENT_BYTES
from tests.support.boards import do
from tests.support.project import ask, card, cli, create


def test_two_people_changing_one_card_lose_neither_change(harness):
    card_id = harness.create()
    with harness.person.another() as colleague:
        stale = colleague.card(card_id)
        do(harness.person, "edit", task_id=card_id, title="new title")
        with colleague.write():
            colleague.change(stale, priority=7)
    assert (harness.card(card_id).title, harness.card(card_id).priority) == ("new title", 7)


def test_only_a_done_cards_hand_off_can_be_edited(harness):
    card_id = harness.create()
    assert harness.refusal("edit", task_id=card_id, result="r").code == "refused"
    harness.work(card_id, summary="first")
    do(harness.person, "edit", task_id=card_id, result="r", summary="second")
    shown = do(harness.person, "show", task_id=card_id)
    assert (shown.task.result, shown.latest_summary) == ("r", "second")


@pytest.mark.parametrize("operation", ["create", "edit", "complete", "review", "approve"])
def test_no_operation_takes_verified(harness, operation):
    assert "unknown field `verified`" in str(harness.refusal(operation, verified=True))


def test_an_attachments_name_cannot_lead_out_of_its_folder(harness):
    card_id = harness.create()
    do(harness.person, "attach", task_id=card_id, filename="../../x\n.txt", content_base64=b"\xff")
    (kept,) = do(harness.person, "attachments", task_id=card_id).attachments
    assert Path(kept.stored_path).parent == harness.person.paths.attachments(card_id)
    assert (kept.filename, kept.content_type, kept.size) == ("x .txt", "text/plain", 1)

    too_big = {"filename": "big", "content_base64": bytes(ATTACHMENT_BYTES + 1)}
    assert "25 MiB" in str(harness.refusal("attach", task_id=card_id, **too_big))
    do(harness.person, "detach", attachment_id=kept.id)
    assert not Path(kept.stored_path).exists()


def test_archive_removes_a_scratch_workspace_and_never_a_dir(tmp_path):
    scratch, own = create(), create("in a dir", "--workspace", f"dir:{tmp_path}/new")
    folders = [Path(ask("claim", card_id)["workspace"]) for card_id in (scratch, own)]
    for folder in folders:
        (folder / "work").touch()
    ask("complete", scratch, own)
    ask("gc")
    assert [(folder / "work").exists() for folder in folders] == [True, True]

    ask("archive", scratch, own)
    ask("archive", "--rm", own)
    assert [(folder / "work").exists() for folder in folders] == [False, True]


def test_unlanded_code_survives_archive_and_gc(project):
    project.repo()
    card_id = create()
    workspace = Path(ask("claim", card_id)["workspace"])
    (workspace / "loose.txt").write_text("never committed")

    ask("archive", card_id)
    ask("gc", "--event-retention-days", 0, "--log-retention-days", 0)
    assert not workspace.exists()
    assert ask("show", card_id)["events"] == []

    ask("reopen", card_id)
    ask("claim", card_id)
    assert (workspace / "loose.txt").read_text() == "never committed"


def test_gc_leaves_unfinished_cards_alone():
    card_id = create()
    assert ask("gc", "--event-retention-days", 0)["events"] == 0
    assert len(ask("show", card_id)["events"]) == 1


def test_a_backup_is_a_whole_board_and_overwrites_nothing(project):
    card_id = create()
    Path("note.txt").write_text("attached")
    ask("attach", card_id, "note.txt")

    ask("backup", "copy.db")

    assert cli("backup", "copy.db").status == 1
    assert ask("--db", "copy.db", "show", card_id)["task"] == card(card_id)
    (kept,) = ask("--db", "copy.db", "attachments", card_id)
    assert Path(kept["stored_path"]).read_text() == "attached"
