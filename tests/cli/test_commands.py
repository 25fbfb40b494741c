"""The command line: Hermes's shapes, exit statuses, and text that stays text."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kanproof.board import operations
from kanproof.cli import verbs
from tests.support.project import KANPROOF, ask, card, cli, create, spawn

TASK = """id title body assignee status priority tenant workspace_kind workspace_path branch_name
    project_id created_by created_at started_at completed_at result skills max_retries session_id
    workflow_template_id current_step_key key parents verified landed_commit reason require_qc
    qc_threshold qc_score rework_count last_qc_feedback cost_usd"""
RUN = """id profile status outcome started_at ended_at summary error metadata worker_pid step_key
    exit_kind exit_code host usage"""
DISPATCH = """reclaimed promoted crashed timed_out stale auto_blocked skipped_unassigned spawned
    skipped_nonspawnable auto_assigned_default skipped_per_profile_capped"""
BOARD = """slug name description icon color default_workdir created_at archived db_path is_current
    counts total"""


def test_json_has_every_key_that_scripts_rely_on():
    made = ask("create", "t")
    ask("comment", made["id"], "hello")
    ask("complete", made["id"], "--summary", "done")
    shown = ask("show", made["id"])
    shapes = [
        (made, TASK),
        (ask("list")[0], TASK),
        (shown["task"], TASK),
        (shown, "task latest_summary parents children comments events runs"),
        (shown["comments"][0], "author body created_at"),
        (shown["events"][0], "kind payload created_at run_id actor"),
        (ask("runs", made["id"])[0], RUN),
        (ask("dispatch"), DISPATCH),
        (ask("stats"), "by_status by_assignee oldest_ready_age_seconds now"),
        (ask("boards", "list")[0], BOARD),
        (ask("promote", create("t", "--triage")), "task_id promoted dry_run forced reason error"),
        (ask("report"), "cards counts"),
    ]
    for document, keys in shapes:
        assert set(keys.split()) <= set(document)


def test_the_lines_that_scripts_parse():
    line = cli("create", "Fix it", "--assignee", "Ada", "--tenant", "acme").out
    card_id = re.fullmatch(r"Created (t_[0-9a-f]{8})  \(ready, assignee=ada\)\n", line)[1]
    assert cli("ls").out.split() == ["▶", card_id, "ready", "ada", "[acme]", "Fix", "it"]
    assert cli("block", card_id, "need", "a key").out == f"Blocked {card_id}: need a key\n"
    assert cli("unblock", card_id, "--reason", "here").out == f"Unblocked {card_id}: here\n"
    assert cli("claim", card_id).out.startswith(f"Claimed {card_id}\nWorkspace: /")
    assert cli("complete", card_id).out == f"Completed {card_id}\n"
    assert cli("archive", card_id).out == f"Archived {card_id}\n"
    thread = [comment["body"] for comment in ask("show", card_id)["comments"]]
    assert thread == ["BLOCKED: need a key", "UNBLOCK: here"]


@pytest.mark.parametrize(
    ("words", "status", "code", "said"),
    [
        (["show", "t_00000000"], 1, "not_found", "No card"),
        (["show"], 2, "invalid_input", "Name a card"),
        (["craete"], 2, "invalid_input", "Did you mean 'create'?"),
        (["add", "t"], 2, "invalid_input", "Did you mean 'create'?"),
        (["cron", "lsit"], 2, "invalid_input", "Did you mean 'cron list'?"),
        (["create", "t", "--asignee", "x"], 2, "invalid_input", "Did you mean '--assignee'?"),
        (["create", "t", "--priority", "high"], 2, "invalid_input", "--priority"),
        (["create", "caf\udce9"], 2, "invalid_input", "not valid UTF-8"),
        (["create", "t", "--body-file", "none.md"], 2, "invalid_input", "none.md"),
        (["complete", "t_0", "--metadata", "[1]"], 2, "invalid_input", "JSON object"),
        (["complete", "t_0", "--artifact", "cron"], 2, "invalid_input", "KIND:ID"),
        (["--board", "typo", "list"], 1, "not_found", "boards create typo"),
        (["--config", "none.toml", "list"], 2, "invalid_config", "none.toml"),
        (["--db", ".", "list"], 1, "storage_failed", "Cannot use the board"),
        (["run", "none.md"], 2, "invalid_input", "none.md"),
    ],
)
def test_a_refusal_has_a_status_a_code_and_a_cause(words, status, code, said):
    result = cli(*words, "--json")
    assert (result.status, result.json["ok"], result.json["code"]) == (status, False, code)
    assert said in result.json["error"]
    assert said in result.err
    assert list(Path().iterdir()) == []


def test_text_cannot_forge_output():
    forged = "real\n✓ t_00000000  done\x1b[2K\x1b]0;owned\x07\r\u202e\x9b"
    card_id = create(forged, "--body", forged, "--tenant", forged, "--assignee", forged)
    ask("comment", card_id, forged, "--author", forged)
    ask("block", card_id, forged)

    assert len(cli("list").out.splitlines()) == 1
    for words in (
        ["list"],
        ["report"],
        ["stats"],
        *([v, card_id] for v in ("show", "runs", "context")),
    ):
        printed = cli(*words).out
        assert printed.replace("\n", "").isprintable()
        assert "\n✓" not in printed or words[0] == "context"
    assert card(card_id)["title"] == forged


def test_the_board_is_the_first_that_is_named(project, monkeypatch):
    def current(*flags):
        return Path(ask(*flags, "boards", "show")["db_path"]).parts[-2:]

    for name in ("switched", "hermes", "ours", "flag"):
        ask("boards", "create", name)
    assert current()[0] == "default"
    ask("boards", "use", "Switched")
    assert current()[0] == "switched"
    project.set(board="configured")
    assert current()[0] == "configured"
    for variable, name in (("HERMES_KANBAN_BOARD", "hermes"), ("KANPROOF_BOARD", "ours")):
        monkeypatch.setenv(variable, name)
        assert current()[0] == name
    for variable in ("HERMES_KANBAN_DB", "KANPROOF_DB"):
        monkeypatch.setenv(variable, variable)
        assert current()[1] == variable
    assert current("--board", "flag")[0] == "flag"
    assert current("--board", "flag", "--db", "file.db")[1] == "file.db"


def test_a_removed_board_is_kept_aside_unless_deleted():
    for name in ("kept", "gone"):
        ask("boards", "new", name, "--switch")
        create()
    ask("boards", "rm", "kept")
    ask("boards", "delete", "gone")

    listed = {b["slug"]: (b["archived"], b["total"]) for b in ask("boards", "list", "--all")}
    assert listed == {"default": (False, 0), "kept": (True, 1)}
    assert cli("boards", "rm", "default").status == 1


def test_list_filters_and_sorts():
    low = create("b", "--priority", "-1", "--tenant", "x")
    high = create("c", "--priority", "5", "--assignee", "ada")
    hidden = create("a")
    ask("archive", hidden)
    expected = {
        "": [high, low],
        "--sort created": [low, high],
        "--archived --sort title": [hidden, low, high],
        "--status ARCHIVED": [hidden],
        "--tenant x": [low],
        "--assignee Ada": [high],
        "--limit 1": [high],
    }
    for options, ids in expected.items():
        assert [entry["id"] for entry in ask("list", *options.split())] == ids, options


def test_watch_prints_only_new_matching_events_a_line_each():
    ask("block", create("before"))
    with spawn("watch", "--json", "--kinds", "blocked", "--interval", "0.02") as watch:
        watch.stderr.readline()
        card_id = create("after")
        ask("block", card_id, "why")
        event = json.loads(watch.stdout.readline())
        watch.send_signal(signal.SIGINT)
    assert (event["task_id"], event["kind"], watch.returncode) == (card_id, "blocked", 0)


def test_help_opens_with_a_quick_start_and_every_verb_has_its_own():
    assert "kanproof run TODO.md" in "\n".join(cli("--help").out.splitlines()[:6])
    for name in verbs.MODULES:
        result = cli(*name.split(), "--help")
        assert (result.status, f"kanproof {name}" in result.out) == (0, True)
    for name in operations.NAMES:
        assert operations.find(name).description


def test_output_survives_a_closed_pipe_and_an_ascii_terminal():
    card_id = create("語", "--body", "line\n" * 100_000)
    with spawn("show", card_id, env=os.environ | {"PYTHONIOENCODING": "ascii"}) as show:
        assert show.stdout.readline() == f"Task {card_id}: ?\n"
        show.stdout.close()
        assert show.stderr.read() == ""


def test_short_commands_import_nothing_heavy(project):
    project.repo()
    project.lane("only", "true")
    heavy = {"subprocess", "shutil", "logging", "hashlib", "rich", "psutil", "tempfile", "socket"}
    heavy |= {"json", "threading", "importlib.metadata", "tree_sitter"}
    no_code = create("t", "--workspace", "scratch")
    for words in (["create", "t"], ["show", create()], ["list"], ["complete", no_code]):
        timed = [sys.executable, "-X", "importtime", *KANPROOF[1:], *words]
        done = subprocess.run(timed, capture_output=True, text=True, check=True)
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert heavy & imported == set(), words
