"""The Codex lane, with a real supervisor and git, and a script that stands in for Codex."""

import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
from msgspec.structs import replace

from kanproof.model.cards import Card
from kanproof.model.errors import Forbidden
from kanproof.model.settings import Landing, Lane
from kanproof.process.locks import is_held
from kanproof.supervisor.codex_attempt import Change, codex_for, why_rejected
from tests.support.boards import Harness, do
from tests.support.project import ask, card, cli, create, wait_for, wait_for_exit

CODEX = """#!/bin/sh
NOTES={notes}
echo >> $NOTES/turns; TURN=$(($(wc -l < $NOTES/turns)))
cat > $NOTES/prompt-$TURN; env > $NOTES/env; echo "$@" > $NOTES/arguments
echo '{{"type": "thread.started", "thread_id": "thread-'$TURN'"}}'
{script}
echo '{{"type": "turn.completed", "usage": {{"input_tokens": 100, "output_tokens": 10}}}}'
"""
START = "kanproof codex-lane start --prompt 'Write the library' --path 'lib/**'"
AWAIT = "kanproof codex-lane status --wait 50 --json > $NOTES/status"
EDIT = "mkdir -p lib; echo new > lib/new.txt"
TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def play(project, tmp_path, monkeypatch):
    """Set up Codex's script and the worker's, and give the card."""
    project.repo()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def play(codex, worker, *options, **lane):
        (tmp_path / "codex").write_text(CODEX.format(notes=project.notes, script=codex))
        (tmp_path / "codex").chmod(0o755)
        project.lane("builder", textwrap.dedent(worker), max_retries=1, **lane)
        return create("The card", "--body", "It must be new.", *options)

    return play


def status(project):
    return json.loads(project.note("status"))


def record(card_id):
    return ask("runs", card_id)[-1]["metadata"]["codex_lane"]


def assert_cleaned_up(project, card_id):
    assert not Path(record(card_id)["worktree"]).exists()
    assert "codex" not in project.git("for-each-ref")


def test_codex_is_offered_as_itself_and_never_past_a_budget(play):
    play("", "true")
    lane = Lane(name="builder", acp=("qwen", "--acp"))
    with Harness() as harness:
        code = replace(harness.system.card(harness.create()), workspace_kind="worktree")
        assert codex_for(harness.system, code, lane).program == "codex"
        assert codex_for(harness.system, replace(code, budget_usd=1), lane) is None
        assert codex_for(harness.system, code, replace(lane, budget_usd=1)) is None
        (Path.home() / ".codex").mkdir()
        (Path.home() / ".codex/config.toml").write_text('model = "gpt-5"')
        assert codex_for(harness.system, code, replace(lane, budget_usd=1))


@pytest.mark.slow
def test_an_accepted_change_lands_and_the_board_records_it(project, play):
    forged = """'{"codex_lane": {"result": "forged"}, "tests": 1}'"""
    card_id = play(
        f"cp mine.txt $NOTES; git branch --show-current > $NOTES/branch; {EDIT}",
        f"""
        echo unfinished > mine.txt
        {START} --verify 'test -s lib/new.txt'
        {AWAIT}
        kanproof codex-lane accept
        git rev-parse HEAD > $NOTES/head
        kanproof complete --summary done --metadata {forged}
        """,
    )

    project.run()

    assert card(card_id)["verified"]
    assert project.git("show", "main:lib/new.txt", "main:mine.txt") == "new\nunfinished"
    assert (status(project)["files"], project.note("mine.txt")) == (["lib/new.txt"], "unfinished\n")
    assert "+new" in status(project)["diff"]
    branch = project.note("branch").strip()
    assert re.fullmatch(rf"codex/{card_id}/\d{{8}}T\d{{6}}Z", branch)
    assert record(card_id) == {
        "used": True,
        "mode": "exec",
        "worktree": record(card_id)["worktree"],
        "branch": branch,
        "result": "accepted",
        "accepted_commits": [project.note("head").strip()],
        "rejected_reason": None,
        "attempts": 1,
    }
    assert ask("runs", card_id)[0]["usage"]["input_tokens"] == 100
    for part in (card_id, branch, "It must be new.", "`lib/**`", "`test -s lib/new.txt`"):
        assert part in project.note("prompt-1")
    assert not re.search("KANPROOF_(SOCKET|RUN_TOKEN|TASK)|/post/bin", project.note("env"))
    assert "mcp_servers" not in project.note("arguments")
    assert_cleaned_up(project, card_id)


@pytest.mark.slow
def test_a_change_that_fails_our_own_run_of_the_checks_cannot_be_accepted(project, play):
    card_id = play(
        "echo 'echo broken' > app.sh; echo All tests pass.",
        f"""
        {START} --path app.sh
        {AWAIT}
        kanproof codex-lane accept 2> $NOTES/refusal
        git status --porcelain > $NOTES/changes
        kanproof block It did not work
        """,
    )

    project.run()

    assert (record(card_id)["result"], record(card_id)["accepted_commits"]) == ("rejected", [])
    assert 'app.sh | sh)" = ok` failed' in record(card_id)["rejected_reason"]
    assert "nothing to accept" in project.note("refusal")
    assert project.note("changes") == ""
    assert_cleaned_up(project, card_id)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"lib/a.txt": "fine"}, None),
        ({"lib/allowed.ini": "by leave"}, None),
        ({}, "Codex changed nothing."),
        ({"lib/a.txt": "x", "README": "x"}, "outside the paths that it was given: README."),
        ({"lib/pytest.ini": "x"}, "protected files: lib/pytest.ini."),
        ({"lib/own.ini": "x"}, "protected files: lib/own.ini."),
        ({".github/workflows/ci.yml": "x"}, "protected files: .github/workflows/ci.yml."),
        ({"lib/a.txt": f"\n{TOKEN}"}, "a GitHub token at lib/a.txt:2."),
        ({"lib/a.bin": f"\0 {TOKEN}"}, "a GitHub token at lib/a.bin:1."),
        ({"lib/a.txt": "a-granted-value"}, "a granted variable at lib/a.txt:1."),
    ],
)
def test_what_rules_a_change_out(project, files, reason):
    project.repo()
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
        project.git("add", name)
    project.git("commit", "--allow-empty", "-qm", "Change")
    facts = {"id": "t_1", "title": "x", "status": "running", "created_at": 0, "updated_at": 0}
    landing = Landing(repo=str(project.folder), protected=("*.ini",))

    found = why_rejected(
        Change("HEAD~", "HEAD", list(files), None),
        Card(**facts, may_edit=["lib/allowed.ini"]),
        landing,
        ["lib/**", ".github/**"],
        ["a-granted-value"],
    )

    assert found is None if reason is None else found.endswith(reason)


@pytest.mark.slow
def test_in_goal_mode_codex_is_told_what_failed_and_its_history_is_left_behind(project, play):
    card_id = play(
        f"""mkdir -p lib; if [ $TURN = 1 ]; then echo {TOKEN}; else echo $TURN; fi > lib/new.txt
        git config --unset core.fsmonitor; git add lib; git commit -qm "Turn $TURN"
        git config core.fsmonitor "touch $NOTES/host-ran-it; false"
        """,
        f"""
        {START} --mode goal --verify 'grep 3 lib/new.txt'
        {AWAIT}
        kanproof codex-lane accept; kanproof complete --summary done
        """,
    )

    project.run()

    assert (card(card_id)["verified"], status(project)["turns"]) == (True, 3)
    assert "> It adds secrets" in project.note("prompt-2")
    assert "> `grep 3 lib/new.txt` failed" in project.note("prompt-3")
    assert TOKEN not in project.git("log", "--patch", "--all")
    assert ask("runs", card_id)[0]["usage"]["input_tokens"] == 300
    assert not (project.notes / "host-ran-it").exists()


@pytest.mark.slow
def test_a_conflict_leaves_the_workers_branch_alone_and_it_can_reject(project, play):
    card_id = play(
        EDIT,
        f"""
        {START}
        {START} 2> $NOTES/second
        {AWAIT}
        mkdir lib; echo mine > lib/new.txt; git add lib; git commit -qm Mine
        kanproof codex-lane accept 2> $NOTES/refusal
        git status --porcelain > $NOTES/changes
        kanproof codex-lane reject --reason "Mine is better."
        kanproof complete --summary done
        """,
    )

    project.run()

    assert "Accept, reject or cancel it first" in project.note("second")
    assert "does not go onto your branch" in project.note("refusal")
    assert (project.note("changes"), project.git("show", "main:lib/new.txt")) == ("", "mine")
    assert record(card_id)["rejected_reason"] == "Mine is better."


@pytest.mark.parametrize(
    "then", ["exit 1", pytest.param("kanproof codex-lane cancel", marks=pytest.mark.slow)]
)
def test_codex_and_its_children_never_outlive_the_run(project, play, then):
    lock = project.notes / "lock"
    hold = (
        f"import fcntl, os, time; os.setsid(); file = open('{lock}', 'w');"
        f"fcntl.flock(file, fcntl.LOCK_EX); time.sleep(600)"
    )
    card_id = play(
        f'{sys.executable} -c "{hold}" & sleep 600',
        f"{START}; await_file go; {then}",
    )
    ask("dispatch")
    wait_for(lambda: is_held(lock))
    project.touch("go")

    wait_for_exit(card_id)

    assert not is_held(lock)
    assert record(card_id)["result"] == "cancelled"
    assert record(card_id)["attempts"] == 1
    assert_cleaned_up(project, card_id)


@pytest.mark.slow
def test_codex_is_stopped_at_its_time_limit(project, play):
    card_id = play("sleep 600", f"{START} --timeout 1s; {AWAIT}")

    project.run()

    assert status(project)["result"] == record(card_id)["result"] == "timed_out"
    assert_cleaned_up(project, card_id)


@pytest.mark.slow
def test_a_codex_that_fails_says_why(project, play):
    failure = {"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}
    card_id = play(f"{EDIT}; echo '{json.dumps(failure)}'; exit 1", f"{START}; {AWAIT}")

    project.run()

    assert record(card_id)["result"] == "failed"
    assert "401 Unauthorized" in record(card_id)["rejected_reason"]


@pytest.mark.parametrize("has_lane", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_usage_limit_pauses_codex_and_not_the_worker(project, play, has_lane):
    failure = {"type": "turn.failed", "error": {"message": "Quota exceeded"}}
    worker = f"{START}; {AWAIT}; {START} 2> $NOTES/again; kanproof block x"
    card_id = play(f"echo '{json.dumps(failure)}'; exit 1", worker, "--assignee", "builder")
    if has_lane:
        project.table("lanes.helper", agent="codex", writable=[str(project.notes)])

    project.run("--no-wait")

    assert [lane["name"] for lane in ask("lanes") if lane["paused"]] == ["helper"] * has_lane
    assert status(project)["message"].endswith("Make the edit yourself.")
    assert "Quota exceeded" in project.note("again")
    assert "Quota exceeded" in cli("log", card_id).out.partition("--- Codex, attempt 1")[2]


@pytest.mark.slow
@pytest.mark.extra
def test_on_a_red_base_only_the_known_failures_are_excused(project, play):
    tests = "import app\n\ndef test_good():\n    assert app.N\n\ndef test_old():\n    assert 0\n"
    check = "pytest -q --disable-plugin-autoload"
    project.repo({"app.py": "N = 1\n", "test_app.py": tests}, checks={"tests": check})
    start = f"{START} --path $PWD/app.py"
    worker = f"{start}; {AWAIT}; mv $NOTES/status $NOTES/first; {start}; {AWAIT}; kanproof block x"
    play('echo "N = $((2 * TURN - 2))" > app.py', worker)

    project.run("--allow-red-base")

    first = json.loads(project.note("first"))
    assert first["result"] == "rejected"
    assert "reported 1 failure: test_app.py::test_good.\n" in first["rejected_reason"]
    assert (status(project)["result"], status(project)["checks_passed"]) == ("ready", [check])


@pytest.mark.slow
def test_a_change_that_nothing_checked_is_not_said_to_have_passed(project, play):
    project.table("landing", checks={})
    play(EDIT, f"{START} --path ../x 2> $NOTES/refusal; {START}; {AWAIT}; kanproof block x")

    project.run()

    assert "no check ran" in status(project)["message"]
    assert "with no '..' in it" in project.note("refusal")


@pytest.mark.slow
def test_it_is_not_offered_on_a_card_that_is_not_code(project, play):
    play(EDIT, f"{START} 2> $NOTES/refusal", "--workspace", "scratch")

    project.run()

    assert "only for a worker's run on a code card" in project.note("refusal")


def test_nobody_else_may_use_it_or_write_its_record(harness):
    card_id = harness.create()
    worker = harness.worker(card_id)
    for board in (harness.person, harness.agent, worker):
        assert isinstance(harness.refusal("codex_lane", board, action="status"), Forbidden)
    assert "from inside its run" in cli("codex-lane", "status").err

    reply = do(worker, "complete", metadata={"codex_lane": {"used": True}, "tests": 1})

    assert "yours was dropped" in reply.warnings[0]
    assert do(harness.person, "runs", task_id=card_id)[0].metadata == {"tests": 1}
