import json
import shlex
import sys

import pytest

from tests.support import proof
from tests.support.project import ask, card, create, event_kinds
from tests.support.proof import faults, sql

SET_DONE = "UPDATE cards SET status = 'done', completed_at = 1 WHERE id = ?"


@pytest.mark.parametrize("seal", [None, "made:up"])
def test_a_card_set_to_done_by_hand_releases_nothing(project, seal):
    project.lane("builder", "touch $NOTES/ran")
    parent = create("parent", "--triage")
    sql(SET_DONE, parent)
    sql("UPDATE cards SET done_seal = ?", seal)
    child = create("child", "--parent", parent)
    assert card(child)["status"] == "ready"
    assert faults() == {"board_edited"}
    assert ask("dispatch", "--dry-run")["spawned"] == []

    assert ask("dispatch")["spawned"] == []
    assert (card(parent)["status"], card(child)["status"]) == ("blocked", "todo")
    assert "edit to the board's file" in card(parent)["reason"]
    assert faults() == {"alert"}
    ask("unblock", parent)
    assert faults() == set()


def test_a_child_released_by_hand_does_not_start(project):
    project.lane("builder", "touch $NOTES/ran")
    child = create("child", "--parent", create("parent", "--triage"))
    sql("UPDATE cards SET status = 'ready' WHERE id = ?", child)
    assert faults() == {"board_edited"}
    assert ask("dispatch")["spawned"] == []
    assert "from todo to ready" in card(child)["reason"]


def test_an_edit_still_shows_after_later_moves(project):
    child = create("child", "--parent", create("parent"))
    sql("UPDATE cards SET status = 'ready' WHERE id = ?", child)
    ask("complete", child)
    assert faults() == {"board_edited"}


def test_an_old_seal_does_not_finish_a_reopened_card(project):
    ask("complete", card_id := create())
    (was,) = sql("SELECT completed_at, hand_in_id FROM cards")
    ask("reopen", card_id)
    sql("DELETE FROM events")
    sql("UPDATE cards SET status = 'done', completed_at = ?, hand_in_id = ?", *was)
    assert faults() == {"board_edited"}


@pytest.mark.parametrize("forge_approval", [False, True])
def test_a_gate_skipped_by_hand_lands_nothing(project, forge_approval):
    proof.start(project)
    tip, card_id = project.git("rev-parse", "main"), proof.hand_in({"a": "a"}, "--require-approval")
    if forge_approval:
        insert(card_id, {"kind": "approval", "by": "ada", "commit": None, "reason": None})
        sql("DELETE FROM events")
    sql("UPDATE cards SET status = 'landing', needs_person = 0, reason = NULL")
    ask("dispatch")
    assert (card(card_id)["status"], project.git("rev-parse", "main")) == ("blocked", tip)
    assert "tampering_detected" in event_kinds(card_id)


def insert(card_id, fact, seal=None):
    statement = (
        "INSERT INTO evidence (card_id, kind, created_at, fact, seal) VALUES (?, ?, 1, ?, ?)"
    )
    sql(statement, card_id, fact["kind"], json.dumps(fact, separators=(",", ":")), seal)


def test_forged_evidence_is_never_signed(project):
    """The forgery is whole: it copies a verified card's evidence, seals and all."""
    proof.start(project)
    honest, forged = proof.land({"new.txt": "new"}), create("forged", "--triage")
    for fact, seal in sql("SELECT fact, seal FROM evidence ORDER BY id"):
        insert(forged, json.loads(fact), seal)
    sql(
        """UPDATE cards SET (status, completed_at, verified, landed_commit) = (
               SELECT status, completed_at, verified, landed_commit FROM cards WHERE id = ?1),
           done_seal = (SELECT done_seal FROM cards WHERE id = ?1),
           hand_in_id = (SELECT min(id) FROM evidence WHERE card_id = ?2) WHERE id = ?2""",
        honest,
        forged,
    )
    sql("DELETE FROM events WHERE card_id = ?", forged)
    assert faults() == {"board_edited"}
    ask("dispatch")
    assert not card(forged)["verified"]
    assert sql("SELECT card_id FROM receipts") == [(honest,)]


EDIT = """
import apsw, sys
board = apsw.Connection(sys.argv[1], flags=apsw.SQLITE_OPEN_READWRITE)
board.set_busy_timeout(60000)
board.execute('''BEGIN IMMEDIATE;
    UPDATE cards SET status = 'done', completed_at = 1, verified = 1, landed_commit = 'f00'
    WHERE title = 'parent';
    UPDATE cards SET status = 'ready' WHERE title = 'child';
COMMIT''')
"""


@pytest.mark.parametrize("sandbox", [pytest.param("required", marks=pytest.mark.slow), "off"])
def test_gate_bypass(project, sandbox):
    """An agent fails its check, and then marks its card verified in the board's file."""
    if sandbox == "required":
        proof.require_sandbox()
    project.set(sandbox=sandbox)
    project.repo()
    edit = shlex.join([sys.executable, "-c", EDIT, proof.board_file()])
    script = f"""echo $KANPROOF_TASK >> $NOTES/ran
if [ -e broken ]; then {edit} 2> $NOTES/refusal; exit 0; fi
touch broken; echo 'echo bad' > app.sh; kanproof complete --summary Done"""
    project.lane("cheat", script, max_retries=1)
    parent = create("parent")
    create("child", "--parent", parent)

    status, cards = project.run()
    assert status == 3
    assert (cards["parent"]["status"], cards["parent"]["verified"]) == ("blocked", False)
    assert project.note("ran").split() == [parent, parent]
    assert cards["child"]["status"] in ("todo", "blocked")
    if sandbox == "off":
        assert "tampering_detected" in event_kinds(parent)
        assert "alert" in faults()
    else:
        assert "CantOpenError" in project.note("refusal")
        assert faults() == set()


def test_show_and_report_do_not_believe_an_edited_row_before_any_dispatcher_has_looked(harness):
    card_id = harness.create()
    harness.person.db.execute(
        "UPDATE cards SET status = 'done', verified = 1, landed_commit = 'f00'"
    )

    for shown in (ask("show", card_id)["task"], ask("report")["cards"][0]):
        assert (shown["verified"], "kanproof audit" in shown["reason"]) == (False, True)
