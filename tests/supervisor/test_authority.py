"""What a worker can see and do."""

import json
import os
from pathlib import Path

import pytest

from kanproof.model.errors import Forbidden, StaleRun
from kanproof.model.limits import LOG_BYTES, PROMPT_BYTES
from kanproof.supervisor.client import RunClient
from tests.support.project import ask, card, cli, create, wait_for, wait_for_exit


def environment(project, name):
    return dict(line.split("=", 1) for line in project.note(name).split("\0") if line)


def test_a_worker_gets_an_allow_list_and_granted_secrets_are_masked(project, monkeypatch):
    monkeypatch.setenv("NOT_GRANTED", "hunter2-not-granted")
    monkeypatch.setenv("API_KEY", "hunter2-granted")
    project.lane(
        "only",
        """
        env -0 > "$NOTES/env"; pwd > "$NOTES/cwd"; env
        kanproof comment "the key is $API_KEY"
        kanproof complete --summary "used $API_KEY" --metadata "{\\"key\\": [\\"$API_KEY\\"]}"
        """,
        env=["API_KEY"],
    )
    card_id = create()

    project.run()

    seen, shown = environment(project, "env"), ask("show", card_id)
    assert "NOT_GRANTED" not in seen
    assert "KANPROOF_HOME" not in seen
    assert seen["API_KEY"] == "hunter2-granted"
    expected = {
        "TASK": card_id,
        "RUN_ID": str(shown["runs"][0]["id"]),
        "WORKSPACE": shown["task"]["workspace_path"],
        "BOARD": "default",
    }
    for name, value in expected.items():
        assert seen[f"KANPROOF_{name}"] == seen[f"HERMES_KANBAN_{name}"] == value
    assert (seen["KANPROOF_LANE"], len(seen["TRACEPARENT"])) == ("only", 55)
    assert project.note("cwd").strip() == expected["WORKSPACE"]
    assert "API_KEY=" in cli("log", card_id).out
    assert "hunter2" not in cli("log", card_id).out + json.dumps(shown)


@pytest.fixture
def in_run(project):
    """A live run's own card id, and a client that holds its socket and token."""
    project.lane("only", 'env -0 > "$NOTES/draft"; mv "$NOTES/draft" "$NOTES/env"; sleep 600')
    card_id = create("own", "--tenant", "acme", "--require-approval")
    ask("dispatch")
    wait_for(lambda: project.note("env"))
    env = environment(project, "env")
    return card_id, RunClient(env["KANPROOF_SOCKET"], env["KANPROOF_RUN_TOKEN"])


def test_a_worker_may_end_only_its_own_current_run(in_run):
    own, client = in_run
    other = create("other", "--assignee", "nobody")
    refused = [
        ("complete", {"task_id": other}),
        ("block", {"task_id": other, "reason": "no"}),
        ("link", {"parent_id": own, "child_id": other}),
        ("attach", {"task_id": other, "filename": "a", "content_base64": ""}),
        *((name, {"task_id": own}) for name in ("unblock", "approve", "cancel", "edit", "claim")),
        ("review", {"task_id": own, "approve": True, "score": 1}),
        ("backup", {"path": "/tmp/copy"}),
    ]
    for operation, arguments in refused:
        with pytest.raises(Forbidden):
            client.call(operation, arguments)
    with pytest.raises(Forbidden):
        RunClient(client.socket, "guessed").call("show", {})

    client.call("comment", {"task_id": other, "body": "hello", "author": "the boss"})
    assert [c["author"] for c in ask("show", other)["comments"]] == ["only"]

    ask("reclaim", own)
    ask("claim", own)
    with pytest.raises(StaleRun):
        client.call("complete", {"summary": "from the old run"})
    assert (card(own)["status"], card(other)["status"]) == ("running", "ready")


def test_a_card_made_by_a_worker_has_no_more_rights_than_its_maker(in_run, tmp_path):
    _, client = in_run
    for rights in (
        {"workspace": f"dir:{tmp_path}"},
        {"workspace": f"worktree:{tmp_path}"},
        {"may_edit": ["conftest.py"]},
        {"hidden_check": "cat secrets"},
    ):
        with pytest.raises(Forbidden):
            client.call("create", {"title": "follow-up", **rights})

    made = client.call("create", {"title": "follow-up", "tenant": "other", "created_by": "ada"})

    assert (made["tenant"], made["created_by"], made["require_approval"]) == ("acme", "only", True)


def test_the_command_stays_tied_to_its_run_with_the_variables_unset(project):
    other = create("other", "--assignee", "nobody")
    project.lane(
        "only",
        f"""
        env -i "$(command -v kanproof)" complete {other} 2> "$NOTES/other"
        kanproof --db {os.environ["KANPROOF_HOME"]}/boards/default/board.db list 2> "$NOTES/db"
        kanproof run 2> "$NOTES/run"
        kanproof block need a key
        """,
    )
    own = create("own")

    project.run()

    assert "only its own card" in project.note("other")
    assert "only its own board" in project.note("db")
    assert "may not use 'run'" in project.note("run")
    assert (card(own)["reason"], card(other)["status"]) == ("need a key", "ready")


def test_the_prompt_fits_its_limit_whatever_the_history(project):
    project.lane("only", 'cat > "$NOTES/prompt"; kanproof block read')
    parents = [create(f"parent {n}") for n in range(12)]
    for parent in parents:
        ask("complete", parent, "--summary", f"from-{parent} " + "語" * 50_000)
    links = [word for parent in parents for word in ("--parent", parent)]
    card_id = create("語" * 600, "--body", "first line\n" + "語\n" * 400_000, *links)
    for n in range(20):
        ask("comment", card_id, f"note-{n} " + "\n" * 5000 + "x")

    project.run()

    prompt = project.note("prompt")
    assert len(prompt.encode()) <= PROMPT_BYTES
    assert all(
        text in prompt for text in ("first line", "note-19", *(f"from-{p}" for p in parents))
    )


def test_output_of_any_size_or_encoding_goes_to_a_capped_log(project):
    project.lane(
        "only",
        r"""
        printf 'first \377\376 \033]0;title\007\n'
        head -c 30000000 /dev/zero | tr '\0' '\377'
        printf '\nlast\n'
        kanproof complete > /dev/null
        """,
    )
    card_id = create()
    ask("dispatch")
    assert wait_for_exit(card_id)["outcome"] == "completed"

    stored = Path(os.environ["KANPROOF_HOME"], "boards/default/logs", card_id).iterdir()
    assert sum(path.stat().st_size for path in stored) <= LOG_BYTES
    log = cli("log", card_id).out
    assert "first" in log[:100]
    assert "\033" not in log
    assert cli("log", card_id, "--tail", 5).out == "last\n"


def test_a_worker_reads_its_own_and_its_parents_attachments(project):
    project.lane(
        "only", "sed -n 's/^- .* bytes): //p' | xargs cat > \"$NOTES/read\"; kanproof complete"
    )
    parent = create("parent")
    child = create("child", "--parent", parent)
    for card_id, text in ((parent, "from above\n"), (child, "my own\n")):
        Path("file.txt").write_text(text)
        ask("attach", card_id, "file.txt")
    ask("complete", parent)

    project.run()

    assert project.note("read") == "from above\nmy own\n"
