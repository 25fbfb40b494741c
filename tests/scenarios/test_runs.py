"""Workers that outstay their hand-off, or start badly."""

import json
from pathlib import Path

import pytest

from kanproof.model.errors import StaleRun
from kanproof.supervisor.client import RunClient
from tests.support import proof, repos
from tests.support.project import ask, card, cli, create, processes_of, wait_for, wait_for_exit

pytestmark = pytest.mark.slow

USAGE_LIMIT = {"type": "assistant", "error": "rate_limit", "message": {"content": [{"text": "No"}]}}


def test_a_childs_completion_fixes_the_commit_and_nothing_follows_until_the_run_stops(project):
    project.repo()
    project.lane(
        "builder",
        """
        echo 'handed in' > work.txt
        sh -c 'kanproof complete --summary Done'
        echo afterwards > work.txt; git add work.txt; git commit -qm Later
        touch "$NOTES/edited"; await_file leave
        """,
        exit_grace=600,
    )
    parent = create("parent")
    child = create("child", "--parent", parent, "--workspace", "scratch")
    wait_for(lambda: ask("dispatch")["spawned"])
    wait_for((project.notes / "edited").exists)
    workspace = Path(card(parent)["workspace_path"])

    for _ in range(2):
        assert ask("dispatch")["spawned"] == []
        ask("gc")
    assert (workspace / "work.txt").read_text() == "afterwards\n"
    assert ask("runs", child) == []

    ask("cancel", child)
    project.touch("leave")
    project.run()
    assert card(parent)["verified"]
    assert project.git("show", "main:work.txt") == "handed in"


def test_rework_starts_only_once_a_writer_that_ignores_sigterm_is_gone(project):
    project.lane(
        "builder",
        """
        exec 9> "$NOTES/lock"; flock -n 9 || touch "$NOTES/two workers"
        [ $KANPROOF_RUN_ID = 1 ] || exec kanproof complete --summary second
        trap '' TERM
        while :; do echo more >> "$NOTES/written"; sleep 0.05; done &
        printf '%s\\n' "$KANPROOF_SOCKET" "$KANPROOF_RUN_TOKEN" > "$NOTES/access"
        kanproof complete --summary first
        wait
        """,
        exit_grace=1,
    )
    card_id = create("a card", "--require-qc")
    ask("dispatch")
    wait_for(lambda: card(card_id)["status"] == "qc_review")
    ask("review", card_id, "--reject", "--feedback", "Again.")
    with pytest.raises(StaleRun):
        RunClient(*project.note("access").splitlines()).call("complete", {"summary": "late"})

    project.run("--no-wait")
    assert [run["summary"] for run in ask("runs", card_id)] == ["first", "second"]
    assert project.note("written")
    assert not (project.notes / "two workers").exists()
    assert processes_of(card_id) == []


def test_no_agent_starts_in_a_workspace_whose_set_up_failed(project):
    fails_once = f"case $PWD in */workspaces/*) ! mkdir {project.notes}/tried;; esac"
    proof.start(project, setup=f"echo half >> built && {fails_once} && echo whole >> built")
    project.lane("builder", 'cat built >> "$NOTES/seen"; echo 1 > new.txt; kanproof complete')
    card_id = create()
    project.run()
    assert card(card_id)["verified"]
    assert len(ask("runs", card_id)) == 2
    assert project.note("seen") == "half\nwhole\n"


def test_a_run_that_is_cancelled_in_set_up_was_stopped_and_did_not_fail_to_start(project):
    hangs = f"case $PWD in */workspaces/*) touch {project.notes}/begun; sleep 600;; esac"
    proof.start(project, setup=hangs)
    project.lane("builder", "true")
    card_id = create()
    wait_for(lambda: ask("dispatch")["spawned"])
    wait_for((project.notes / "begun").exists)
    ask("cancel", card_id)
    assert wait_for_exit(card_id)["exit_kind"] == "stopped"


@pytest.mark.parametrize("status", [0, 1, 75])
def test_a_usage_limit_pauses_ten_cards_whatever_the_exit_status(
    project, tmp_path, monkeypatch, status
):
    script = f"#!/bin/sh\necho '{json.dumps(USAGE_LIMIT)}'\nexit {status}\n"
    repos.write(tmp_path, {"claude": script})
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    project.table("lanes.only", agent="claude", max_parallel=1, max_retries=1)
    ids = [create(f"card {number}") for number in range(10)]

    _, cards = project.run("--no-wait")
    assert {entry["status"] for entry in cards.values()} == {"ready"}
    assert all("is paused until 2" in entry["reason"] for entry in cards.values())
    assert [len(ask("runs", card_id)) for card_id in ids] == [1] + [0] * 9
    run = wait_for_exit(ids[0])
    assert run["outcome"] == "rate_limited"
    assert 0 < cli("lanes", "--json").json[0]["paused_until"] - run["started_at"] <= 86400
