"""Whole stories, through real workers."""

import json
import os
import pty
import subprocess
import time
from pathlib import Path

import pytest

import kanproof
from kanproof import api
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.model.lifecycle import DISPATCHER
from tests.support.project import KANPROOF, ask, card, cli, create, wait_for_exit


@pytest.mark.slow
def test_a_plan_becomes_verified_commits_and_a_report(project):
    project.repo()
    project.lane(
        "only",
        """
        case "$(cat)" in
            *": Add the parser"*"Parent task"*) test -f lexer.txt && echo parser > parser.txt ;;
            *": Add the lexer"*) echo lexer > lexer.txt ;;
            *": Break it"*) echo "echo broken $KANPROOF_RUN_ID" > app.sh ;;
            *) kanproof block which database; exit ;;
        esac
        kanproof complete --summary 'All tests pass.'
        """,
    )
    Path("plan.toml").write_text(
        '[[card]]\ntitle = "Add the parser"\nafter = ["Add the lexer"]\n'
        '[[card]]\ntitle = "Add the lexer"\n[[card]]\ntitle = "Break it"\n'
        '[[card]]\ntitle = "Ask"\n[[card]]\ntitle = "Later"\nafter = ["Ask"]\n'
    )

    night = cli("run", "plan.toml")

    assert night.status == 3
    assert "\x1b" not in night.out
    assert project.git("ls-tree", "--name-only", "main").split() == [
        "app.sh",
        "lexer.txt",
        "parser.txt",
    ]
    assert project.git("status", "--porcelain", "--untracked-files=no") == ""
    landed = [card(key)["landed_commit"] for key in ("Add the parser", "Add the lexer")]
    assert project.git("rev-list", "--first-parent", "main").split()[:-1] == landed
    assert len(ask("runs", "Break it")) == 3
    report = cli("report").out
    assert report.rpartition("(all time)")[0] in night.out
    for line in ("1 question, 1 decision, 2 landed but NOT proven, 1 waiting", "which database"):
        assert line in report
    assert f"$ kanproof unblock {card('Ask')['id']}" in report
    assert "0 new cards" in cli("run", "plan.toml").out


@pytest.mark.slow
def test_a_red_base_stops_the_night_before_any_agent_starts(project):
    project.repo({"app.sh": "echo broken\n"})
    project.lane("only", "echo 'echo ok' > app.sh; kanproof complete")
    card_id = create()

    refused = cli("run", "--json")

    assert (refused.status, refused.json["code"]) == (1, "preflight_failed")
    assert ask("dispatch")["spawned"] == ask("runs", card_id) == []
    assert "--allow-red-base" in card(card_id)["reason"]
    assert project.run("--allow-red-base")[1]["a card"]["verified"]


@pytest.mark.slow
def test_code_with_no_check_is_held_and_then_lands_unverified(project):
    project.repo(checks={})
    project.lane("only", "echo new > new.txt; kanproof complete")
    card_id = create()
    held = project.run()[1]["a card"]
    assert (held["status"], f"kanproof approve {card_id}" in held["commands"]) == ("blocked", True)
    assert "+new" in cli("diff", card_id).out
    assert cli("approve", card_id, "--commit", "0000000").status == 1

    ask("approve", card_id, "--commit", ask("diff", card_id)["commit"][:8])
    status, cards = project.run()

    assert (status, cards["a card"]["section"]) == (3, "unproven")
    assert cards["a card"]["landed_commit"] == project.git("rev-parse", "main")


@pytest.mark.slow
def test_a_worker_posts_evidence_and_blocks_and_its_next_run_reads_the_answer(project, tmp_path):
    project.lane(
        "writer",
        """
        pwd >> "$NOTES/folders"
        if grep -q 'Looks right, go on'; then kanproof complete --summary shipped; kanproof block x
        else kanproof comment 'evidence: 12 pass'; kanproof block 'review-required: wording'; fi
        """,
    )
    project.lane("other", "exit 1")
    card_id = create("a card", "--workspace", f"dir:{tmp_path}")
    ask("assign", card_id, "writer")
    assert project.run()[1]["a card"]["reason"] == "review-required: wording"

    ask("comment", card_id, "Looks right, go on")
    ask("unblock", card_id)
    assert project.run()[0] == 0

    assert project.note("folders").split() == [str(tmp_path)] * 2
    runs = ask("runs", card_id)
    assert [run["outcome"] for run in runs] == ["blocked", "completed"]
    events = [
        json.loads(line) for line in cli("tail", card_id, "--once", "--json").out.splitlines()
    ]
    story = [
        (event["kind"], event["lane"], event["run_id"])
        for event in events
        if event["kind"] in ("claimed", "spawned", "blocked", "completed", "crashed")
    ]
    assert story == [
        (kind, "writer", run["id"])
        for run in runs
        for kind in ("claimed", "spawned", run["outcome"])
    ]


@pytest.mark.slow
def test_a_reviewer_lane_reads_the_diff_and_the_very_hand_in_lands(project):
    project.repo()
    project.lane(
        "builder",
        """
        if grep -q 'say more'; then echo 'second draft' > doc.txt; else echo draft > doc.txt; fi
        kanproof complete --artifact file:doc.txt
        echo 'after the hand-in' >> late.txt
        """,
    )
    project.lane(
        "critic",
        """
        cat > "$NOTES/prompt"; echo meddled > doc.txt
        if grep -q '+second draft' "$NOTES/prompt"; then kanproof review --approve --score 0.9
        else kanproof review --reject --score 0.2 --feedback 'say more'; fi
        """,
        role="reviewer",
    )
    create("a card", "--reviewer", "critic", "--body", "Acceptance: two words")

    done = project.run()[1]["a card"]

    assert (done["verified"], done["qc_score"], done["rework_count"]) == (True, 0.9, 1)
    assert "Acceptance: two words" in project.note("prompt")
    assert project.git("show", "main:doc.txt") == "second draft"
    assert project.git("show", "main:late.txt") == "after the hand-in"  # of the first run alone


def test_a_ghost_job_is_refused_and_a_real_one_is_recorded_and_fires(project):
    project.lane(
        "only",
        """
        kanproof complete --summary made --artifact cron:ghost123 --json > "$NOTES/refusal"
        kanproof show --json > "$NOTES/shown"
        for n in 1 2; do
            kanproof cron create 'every 30m' 'Check the site' --idempotency-key "$KANPROOF_TASK" \\
                --json > "$NOTES/job$n"
        done
        job=$(sed -n 's/.*"job_id": "\\(.*\\)".*/\\1/p' "$NOTES/job2" | head -1)
        kanproof complete --summary made --artifact "cron:$job"
        """,
    )
    card_id = create()
    ask("dispatch")
    assert wait_for_exit(card_id)["outcome"] == "completed"

    refusal, shown, first, second = (
        json.loads(project.note(name)) for name in ("refusal", "shown", "job1", "job2")
    )
    assert (refusal["code"], shown["task"]["status"]) == ("phantom_claim", "running")
    assert (first["reused"], second["reused"], second["job_id"]) == (False, True, first["job_id"])
    (completed,) = (e for e in ask("show", card_id)["events"] if e["kind"] == "completed")
    assert completed["payload"]["verified_artifacts"] == [{"kind": "cron", "id": first["job_id"]}]
    with api.open_board(api.read_config(None)) as board:
        board.clock = lambda: time.time() + 1801
        (fired,) = Dispatcher(board.acting_as(DISPATCHER)).update_cards().fired
    assert "Check the site" in card(fired)["body"]


def test_run_shows_live_progress_in_a_terminal(project):
    project.lane("only", "kanproof complete")
    create("[bold]not markup")
    ours, theirs = pty.openpty()
    screen = b""
    with subprocess.Popen([*KANPROOF, "run"], stdout=theirs, env=os.environ | {"TERM": "xterm"}):
        while b"1 card:" not in screen:
            screen += os.read(ours, 65536)
    os.close(ours)
    os.close(theirs)
    assert b"\x1b[2K" in screen
    assert b"[bold]not markup: started in lane only" in screen


@pytest.mark.slow
def test_the_python_api_runs_the_main_job(project):
    project.repo()
    project.lane("only", "echo new > new.txt; kanproof complete")
    Path("TODO.md").write_text("- [ ] Add a file\n")
    with kanproof.connect() as board:
        (card_id,) = board.load("TODO.md")["created"]
        assert board.run()["counts"]["verified"] == 1
        assert board.card(card_id)["landed_commit"] == project.git("rev-parse", "main")
    assert sorted(kanproof.__all__) == ["Claim", "Client", "KanproofError", "connect"]


@pytest.mark.slow
def test_a_check_given_by_flag_still_stands_when_a_plain_run_carries_on(project):
    project.repo()
    project.lane("only", 'echo "$KANPROOF_RUN_ID" > forbidden.txt; kanproof complete')
    card_id = create("a card", "--initial-status", "blocked")
    project.run("--check", "test ! -e forbidden.txt || { echo it is there; exit 1; }")

    ask("unblock", card_id)

    assert project.run()[1]["a card"]["status"] == "blocked"
    assert "\nit is there" in cli("log", card_id).out
    assert "\n    it is there" in cli("show", card_id).out

    ask("cancel", card_id)
    assert project.run()[0] == 0
    create("later")
    assert project.run()[1]["later"]["verified"]
