"""What Hermes gained after 0.19.0, and what is refused in favour of something else."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from kanproof.board.tools import offered_to
from kanproof.mcp.toolbox import OwnAgent, Toolbox
from tests.support.project import ask, card, cli, create, event_kinds


def tool(name, **arguments):
    return json.loads(Toolbox(OwnAgent()).call(name, arguments).text)


def test_a_review_is_requested_refused_and_passed(project):
    card_id = create()
    child = create("next", "--parent", card_id)
    assert ask("request-review", card_id, "--summary", "First try")["status"] == "qc_review"
    assert "review_requested" in event_kinds(card_id)
    assert [found["id"] for found in ask("list", "--status", "review")] == [card_id]
    assert cli("request-changes", card_id).status == 2
    assert ask("request-changes", card_id, "Add", "tests")["status"] == "ready"
    assert "Add tests" in ask("context", card_id)["context"]
    assert ask("complete", card_id)["status"] == "qc_review"  # the gate stays
    assert ask("reopen-review", card_id)["rework_count"] == 2
    assert tool("kanban_request_review", task_id=card_id, summary="Again")["status"] == "qc_review"
    assert card(child)["status"] == "todo"
    assert ask("review", card_id, "--approve")["status"] == "done"
    assert (card(card_id)["verified"], card(child)["status"]) == (False, "ready")


def test_a_third_request_for_changes_blocks_the_card(project):
    card_id, statuses = create(), []
    for _ in range(3):
        tool("kanban_request_review", task_id=card_id, summary="Done")
        assert tool("kanban_request_changes", task_id=card_id, reason=" ")["ok"] is False
        statuses.append(tool("kanban_request_changes", task_id=card_id, reason="No")["status"])
    assert statuses == ["ready", "ready", "blocked"]


@pytest.mark.parametrize(
    ("options", "reviewer", "code"),
    [
        (["--require-qc"], "lenient", "forbidden"),
        (["--reviewer", "strict"], "lenient", "forbidden"),
        ([], "builder", "forbidden"),
        ([], "nobody", "invalid_input"),
    ],
)
def test_an_agent_cannot_choose_its_way_round_a_judge(project, options, reviewer, code):
    project.lane("builder", "true")
    for name in ("strict", "lenient"):
        project.lane(name, "true", role="reviewer")
    card_id = create("a card", *options)
    before = ask("show", card_id)
    reply = tool("kanban_request_review", task_id=card_id, summary="Done", reviewer=reviewer)
    assert reply["code"] == code
    assert ask("show", card_id) == before


def test_a_passed_review_does_not_stand_in_for_approval(project):
    card_id = create("a card", "--require-approval")
    ask("request-review", card_id)
    assert ask("review", card_id, "--approve")["status"] == "blocked"
    assert cli("request-changes", card_id, "No").status == 1


@pytest.mark.slow
@pytest.mark.parametrize(("says", "verified"), [("ok", True), ("broken", False)])
def test_reviewed_code_is_still_checked(project, says, verified):
    project.repo()
    project.set(max_runs=4)
    project.lane(
        "builder",
        f"""echo 'echo {says} #' $KANPROOF_RUN_ID > app.sh
        kanproof request-review --summary Done --reviewer judge""",
    )
    project.lane(
        "judge",
        """test -e "$NOTES/asked" && exec kanproof review --approve --score 1
        touch "$NOTES/asked"; kanproof request-changes Once more""",
        role="reviewer",
    )
    create()
    done = project.run()[1]["a card"]
    assert (done["verified"], done["status"] == "done") == (verified, verified)
    assert card(done["id"])["rework_count"] == 1


@pytest.mark.slow
def test_a_goal_is_judged_before_a_review_is_requested(project):
    project.lane("builder", 'kanproof request-review --summary Done 2> "$NOTES/told"')
    card_id = create("a card", "--goal-max-turns", 1, "--check", "false")
    project.run()
    assert "goal is not met" in project.note("told")
    assert (card(card_id)["status"], card(card_id)["require_qc"]) == ("blocked", False)


def test_the_newer_tools_go_with_the_roles_of_the_older():
    assert {"kanban_request_review", "kanban_request_changes"} & {*offered_to("worker")} == {
        "kanban_request_review"
    }
    assert "kanban_request_review" not in offered_to("reviewer", "review")
    assert "kanban_request_changes" not in offered_to("reviewer", "fidelity")
    assert "kanban_request_review" not in offered_to("orchestrator", "decompose")
    assert "kanban_attach_url" not in offered_to("worker") + offered_to("reviewer", may_fetch=True)


def test_several_cards_are_promoted_or_reassigned_at_once(project):
    ids = [create("a card", "--triage") for _ in range(2)]
    assert [reply["reason"] for reply in ask("promote", *ids)] == [None, None]
    ask("reassign", *ids, "builder")
    assert {(found["status"], found["assignee"]) for found in ask("list")} == {("ready", "builder")}


def test_a_late_job_is_reported_and_a_tick_fires_it(project):
    with mock.patch("kanproof.board.context.Board.now", return_value=int(time.time()) - 7200):
        job_id = ask("cron", "create", "every 1h", "Tidy")["job_id"]
    create("not from a job")
    assert ask("cron", "status")["late"] == [job_id]
    fired = ask("cron", "tick")["fired"]
    assert [found["id"] for found in ask("cron", "runs")] == fired != []
    assert ask("cron", "status")["late"] == ask("cron", "tick")["fired"] == []


@pytest.mark.parametrize(
    ("line", "instead"),
    [
        ("-p alice kanban list", "KANPROOF_USER"),
        ("create x --provider=openai", "lane"),
        ("set-model t_1 big --provider openai", "lane"),
        ("create x --scheduled-at 2040-01-01", "kanproof schedule"),
        ("create x --completion-contract me/repo", "[landing]"),
        ("swarm x --workers a,b --verifier a --synthesizer b", "--worker LANE:TITLE"),
        ("notify-subscribe t_1 --platform slack --chat-id 1 --chat-type dm", "URL"),
        ("notify-subscribe t_1 --platform slack --chat-id 1 --delivery-mode wake", "URL"),
        ("notify-subscribe t_1 --platform discord --chat-id 1 --thread-id 2", "Apprise URL"),
        ("review t_1 approve", "--approve"),
        ("worker-lanes", "kanproof lanes"),
        ("verify t_1", "audit --rerun"),
        ("cron create 'every 1h' x --script a.sh", "`command`"),
    ],
)
def test_a_refusal_says_what_to_use(line, instead):
    result = cli(*shlex.split(line))
    assert result.status == 2
    assert instead in result.err


def test_what_would_be_ignored_is_warned_of(monkeypatch):
    monkeypatch.setenv("HERMES_KANBAN_HOME", "elsewhere")
    with mock.patch.object(time, "sleep", side_effect=KeyboardInterrupt):
        told = cli("kanban", "watch", "--kinds", "blocked,respawn_guarded").err
    assert "HERMES_KANBAN_HOME has no effect. Set KANPROOF_HOME" in told
    assert "'respawn_guarded'. See `lane_paused`" in told
    Path("kanproof.toml").write_text("[kanban]\nmax_in_progress = 3\n")
    assert "max_in_progress: Set `max_parallel`" in cli("list").err


def test_a_model_may_fill_in_blanks_and_shout_a_choice():
    card_id = create("billed", "--tenant", "acme")
    assert tool("kanban_list", tenant="", assignee="", status="Ready")["count"] == 1
    assert tool("kanban_complete", task_id=card_id, summary="", result="")["ok"] is False
    assert tool("kanban_complete", task_id=card_id, summary="Done", result="")["status"] == "done"
    assert tool("cronjob", action="LIST")["count"] == 0


def test_the_runs_of_an_unknown_job_are_refused():
    assert cli("cron", "runs", "nightly", "--json").json["code"] == "not_found"


@pytest.mark.slow
def test_a_thread_that_no_bot_can_use_is_kept_as_a_label():
    chat = (create(), "--platform", "json", "--chat-id", "localhost:9/hook", "--thread-id", "7")
    assert "only a label" in cli("notify-subscribe", *chat).err
    assert [each["thread_id"] for each in ask("notify-list")] == ["7"]
    assert ask("notify-unsubscribe", *chat)["ok"]


def test_a_refusal_keeps_its_status_when_nobody_reads_it():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as gone:
        words = [sys.executable, "-m", "kanproof", "nonsense", "--json"]
        ended = subprocess.run(words, stdout=gone, stderr=subprocess.PIPE, text=True, check=False)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
