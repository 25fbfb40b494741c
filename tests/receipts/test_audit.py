import base64
import json
import os
from pathlib import Path

import pytest

from kanproof.store import keys
from tests.support import proof, repos
from tests.support.project import ask, card, cli, create
from tests.support.proof import faults, sql


@pytest.fixture
def landed(project):
    proof.start(project)
    return proof.land({"new.txt": "new"})


def move_home(monkeypatch, folder):
    monkeypatch.setenv("KANPROOF_HOME", str(folder / "another-home"))
    return folder / "another-home"


def clone(project, folder, monkeypatch, *, with_notes=True):
    """Go to a fresh clone, on what is like another machine. Gives the public key's file."""
    key = folder / "key.pem"
    key.write_text(cli("key").out)
    repos.git(folder, "clone", "--quiet", project.folder, "clone")
    monkeypatch.chdir(folder / "clone")
    move_home(monkeypatch, folder)
    if with_notes:
        repos.git(".", "fetch", "--quiet", "origin", "refs/notes/kanproof:refs/notes/kanproof")
    return key


def put_note(project, commit, text):
    project.git("notes", "--ref=kanproof", "add", "--force", "-m", text, commit)


@pytest.mark.slow
def test_ordinary_life_raises_no_alarm(project, landed, tmp_path, monkeypatch):
    chore = create("a chore", "--workspace", "scratch")
    ask("complete", chore)
    ask("promote", create("forced", "--parent", create("open")), "--force")
    approved = proof.hand_in({"more.txt": "more"}, "--require-approval")
    ask("approve", approved)
    own = repos.commit(project.folder, {"mine.txt": "mine"}, "My own work")
    ask("dispatch")
    ask("reopen", landed)
    assert faults() == set()
    proof.land({"new.txt": "newer"}, card_id=landed)
    ask("archive", approved, chore)
    ask("gc", "--event-retention-days", "0", "--log-retention-days", "0")
    project.git("gc", "--quiet", "--prune=now")

    done = ask("audit")
    assert (done["ok"], done["receipts"]) == (True, 3)
    assert [(each["kind"], each["commit"]) for each in done["findings"]] == [
        ("commit_without_receipt", own)
    ]
    assert "My own work" in cli("audit").out

    backup = ask("backup", tmp_path / "copy.db")["path"]
    assert faults("--db", backup) == set()
    old_key = ask("key")["key_id"]
    move_home(monkeypatch, tmp_path)
    assert faults("--db", backup) == set()
    ask("key")  # this machine now has a key of its own, so the other one must be vouched for
    assert faults("--db", backup) == {"untrusted_key"}
    ask("key", "--trust", old_key)
    assert faults("--db", backup) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "kind"),
    [
        ("UPDATE cards SET verified = 0", "board_edited"),
        ("UPDATE cards SET status = 'cancelled'", "board_edited"),
        ("UPDATE cards SET landed_commit = 'f' || substr(landed_commit, 1, 39)", "board_edited"),
        (
            "DROP TRIGGER evidence_is_never_changed; "
            "UPDATE evidence SET fact = replace(fact, 'app.sh', 'all.sh')",
            "board_edited",
        ),
        (
            "DROP TRIGGER evidence_goes_only_with_its_card; "
            "DELETE FROM evidence WHERE kind = 'cleared'",
            "board_edited",
        ),
        ("DELETE FROM receipts", "no_receipt"),
        (
            """UPDATE receipts SET envelope = json_set(envelope, '$.payload', 'e30=')""",
            "bad_receipt",
        ),
        (
            "UPDATE receipts SET envelope = json_set(envelope, '$.signatures', json('[]'))",
            "bad_receipt",
        ),
    ],
)
def test_an_edit_to_a_verified_card_fails_it(landed, edit, kind):
    sql(edit)
    assert faults() == {kind}


def test_a_verdict_edited_onto_unproved_work_fails_it_and_is_put_right(project):
    proof.start(project, checks={})
    card_id = proof.hand_in({"new.txt": "new"})
    ask("approve", card_id)
    ask("dispatch")
    assert faults() == set()
    sql("UPDATE cards SET verified = 1")
    assert faults() == {"board_edited"}
    assert cli("receipt", card_id).status == 1

    ask("dispatch")
    assert (card(card_id)["status"], card(card_id)["verified"]) == ("done", False)
    assert faults() == {"alert"}
    assert project.git("notes", "--ref=kanproof", "list") == ""


def test_a_tampered_or_missing_note_fails_it_until_it_is_written_again(project, landed):
    envelope = json.loads(proof.note_on(project, landed))
    forged = base64.b64decode(envelope["payload"]).replace(b"A change", b"A chance")
    put_note(project, "main", json.dumps(envelope | {"payload": base64.b64encode(forged).decode()}))
    assert faults() == {"bad_receipt", "note_differs"}
    project.git("notes", "--ref=kanproof", "remove", "main")
    assert faults() == {"note_missing"}
    ask("receipt", landed, "--write-note")
    assert faults() == set()
    countersigned = {"signatures": [{"sig": "AAAA"}, *envelope["signatures"]]}
    put_note(project, "main", json.dumps(envelope | countersigned))
    assert faults() == set()

    repos.commit(project.folder, {"mine.txt": "mine"})
    put_note(project, "main", json.dumps(envelope))
    assert faults() == {"bad_receipt"}


def test_a_commit_that_has_left_the_base_fails_it_until_the_card_is_reopened(project, landed):
    project.git("reset", "--hard", "main^")
    assert faults() == {"left_base"}
    ask("reopen", landed)
    assert faults() == set()


def test_a_fresh_clone_needs_only_the_notes_and_the_key(project, landed, tmp_path, monkeypatch):
    key = clone(project, tmp_path, monkeypatch)
    key.write_bytes(b"\xef\xbb\xbf" + key.read_bytes().replace(b"\n", b"\r\n"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert faults() == {"untrusted_key"}
    assert faults("--key", key) == set()
    assert faults("--key", key, "--rerun") == set()
    assert ask("audit", "--key", key)["receipts"] == 1
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before

    assert faults("--key", keys.id_of(keys.private_key())) == {"untrusted_key"}
    repos.git(".", "reset", "--hard", "main^")
    assert faults("--key", key) == {"left_base"}


@pytest.mark.slow
def test_a_clone_without_the_notes_is_told_how_to_fetch_them(
    project, landed, tmp_path, monkeypatch
):
    result = cli("audit", "--key", clone(project, tmp_path, monkeypatch, with_notes=False))
    assert result.status == 1
    assert "git fetch origin refs/notes/kanproof:refs/notes/kanproof" in result.out


def test_a_board_that_came_with_a_clone_does_not_vouch_for_itself(
    project, landed, tmp_path, monkeypatch
):
    ask("backup", tmp_path / "board.db")
    clone(project, tmp_path, monkeypatch)
    Path("kanproof.toml").write_text('db = "../board.db"')
    assert faults() == {"untrusted_key"}


def test_a_rerun_notices_a_check_that_no_longer_passes(project):
    project.touch("fine")
    proof.start(project, checks={"outside": f"test -e {project.notes}/fine"})
    proof.land({"new.txt": "new"})
    repos.commit(project.folder, {"app.sh": "exit 1"})
    assert faults("--rerun") == set()
    (project.notes / "fine").unlink()
    assert faults() == set()
    assert faults("--rerun") == {"rerun_failed"}


@pytest.mark.slow
def test_a_clone_cannot_take_a_rerun_out_of_the_sandbox(project, tmp_path, monkeypatch):
    proof.require_sandbox()
    proof.start(project, checks={"writes": f"touch {project.notes}/escaped; true"})
    project.git("add", "kanproof.toml")
    project.git("commit", "-qm", "Turn the sandbox off")
    proof.land({"new.txt": "new"})
    (project.notes / "escaped").unlink()
    key = clone(project, tmp_path, monkeypatch)
    ask("list")  # which makes a board
    assert faults("--rerun", "--key", key) == set()
    assert not (project.notes / "escaped").exists()


def test_bad_input_is_explained(tmp_path):
    assert "nothing to audit" in cli("audit").err
    (tmp_path / "key").write_text("ssh-ed25519 AAAA")
    result = cli("audit", "--key", tmp_path / "key")
    assert (result.status, "not an ed25519 public key" in result.err) == (2, True)
    assert not Path(os.environ["KANPROOF_HOME"]).exists()


@pytest.mark.slow
def test_a_hidden_check_is_run_again_only_where_the_board_is(project, tmp_path, monkeypatch):
    (project.notes / "expected").write_text("new")
    proof.start(project)
    proof.land({"new.txt": "new"}, "--hidden-check", f"cmp new.txt {project.notes}/expected")
    assert faults("--rerun") == set()
    (project.notes / "expected").write_text("other")
    assert faults("--rerun") == {"rerun_failed"}
    done = ask("audit", "--rerun", "--key", clone(project, tmp_path, monkeypatch))
    assert [found["kind"] for found in done["findings"]] == ["not_rerun"]


@pytest.mark.slow
def test_known_failures_are_named_in_the_receipt_and_excused_in_a_rerun(project):
    tests = "def test_old():\n    assert False\n\n\ndef test_fine():\n    assert True\n"
    proof.start(
        project, {"test_app.py": tests}, checks={"tests": "pytest -q --disable-plugin-autoload"}
    )
    card_id = proof.hand_in({"new.txt": "new"})
    ask("dispatch", "--allow-red-base")
    assert "known_failures test_app.py::test_old" in cli("receipt", card_id).out
    assert faults("--rerun") == set()


@pytest.mark.sqlite_only
@pytest.mark.parametrize("cascade", ["ON", "OFF"])
def test_a_verified_card_cannot_be_deleted_unseen(landed, cascade):
    sql(f"PRAGMA foreign_keys = {cascade}; DELETE FROM cards WHERE id = ?", landed)
    assert faults() == {"board_edited"}
    assert landed in cli("audit").out


def test_a_card_that_was_reopened_may_be_deleted(landed):
    for words in (["reopen"], ["archive"], ["archive", "--rm"]):
        ask(*words, landed)
    assert faults() == set()
