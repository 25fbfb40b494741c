"""A home that Hermes itself made, held against what Hermes itself shows of it."""

import json
from pathlib import Path

import pytest

from tests.support.hermes import Hermes
from tests.support.hermes_homes import dump, files_under, look_at_everything, warned
from tests.support.project import ask, cli

pytestmark = pytest.mark.slow


def fill(hermes, folder):
    """Gives the cards' ids by title."""
    ids = {}

    def kanban(*words):
        result = hermes.command(["kanban", *(ids.get(word, word) for word in words)])
        assert result.status == 0, result
        return result

    def create(title, *options):
        options = [ids.get(word, word) for word in options]
        ids[title] = kanban("create", title, "--assignee", "default", *options, "--json").json["id"]

    (folder / "spec.txt").write_bytes(b"\x00 the spec")
    (folder / "worker").write_text("#!/bin/sh\necho the worker was here\nexit 1\n")
    (folder / "worker").chmod(0o755)
    create("Broken", "--max-retries", "1")
    env = {"HERMES_BIN": str(folder / "worker"), "HERMES_KANBAN_CRASH_GRACE_SECONDS": "0"}
    while kanban("show", "Broken", "--json").json["task"]["status"] != "blocked":
        hermes.command(["kanban", "dispatch"], env)
    create("Done", "--body", "Ünïcode\nbody", "--priority", "3", "--tenant", "acme")
    create("Running", "--parent", "Done", "--skill", "review", "--max-runtime", "2h")
    create("Waiting", "--parent", "Running", "--workspace", f"dir:{folder}")
    create("Blocked", "--idempotency-key", "once")
    create("Scheduled")
    create("Idea", "--triage")
    create("Archived")
    kanban("claim", "Done")
    kanban("attach", "Done", str(folder / "spec.txt"))
    kanban("complete", "Done", "--summary", "See t_0123abcd", "--metadata", '{"tests": [1]}')
    kanban("claim", "Running")
    claim = {"task_id": ids["Running"], "summary": "Made it", "created_cards": ["t_deadbeef"]}
    assert "error" in hermes.tool("kanban_complete", claim)
    kanban("notify-subscribe", "Running", "--platform", "telegram", "--chat-id", "42")
    kanban("block", "Blocked", "Which port?", "--kind", "needs_input")
    kanban("schedule", "Scheduled", "After the freeze")
    kanban("archive", "Archived")
    kanban("boards", "create", "web", "--name", "The site")
    kanban("--board", "web", "create", "Elsewhere")
    for schedule in ("every 2h", "0 9 * * 1-5", "3d"):
        assert hermes.tool("cronjob", {"action": "create", "schedule": schedule, "prompt": "Look"})[
            "success"
        ]
    return ids


def within(ours, theirs):
    """Ours, cut down to the keys that theirs has."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: within(ours[key], theirs[key]) for key in theirs if key in ours}
    if isinstance(ours, list) and isinstance(theirs, list):
        return [within(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours


def test_a_home_comes_over_as_hermes_shows_it(tmp_path):
    home = tmp_path / ".hermes"
    with Hermes(tmp_path) as hermes:
        ids = fill(hermes, tmp_path)
        shown = {t: hermes.command(["kanban", "show", i, "--json"]).json for t, i in ids.items()}
        (attached,) = hermes.command(["kanban", "attachments", ids["Done"], "--json"]).json
    before = files_under(home)
    reply = ask("import", "hermes", home)
    assert files_under(home) == before
    assert not warned(reply, "left out") + warned(reply, "no field") + warned(reply, "unknown")

    shown["Running"]["task"]["status"] = "ready"
    for title, theirs in shown.items():
        ours = ask("show", ids[title])
        if title == "Scheduled":  # Hermes counts the reason for setting it aside as a hand-off
            del theirs["latest_summary"]
        assert ours["events"].pop()["kind"] == "imported"
        if title == "Running":
            assert ours["runs"][0]["outcome"] == "reclaimed"
            theirs["runs"] = ours["runs"]
        if theirs["task"]["workspace_kind"] == "scratch":
            theirs["task"]["workspace_path"] = None
        assert within(ours, theirs) == theirs, title

    reasons = {card["title"]: card["reason"] for card in ask("list")}
    assert (reasons["Blocked"], reasons["Scheduled"]) == ("Which port?", "After the freeze")
    assert reasons["Broken"] == shown["Broken"]["runs"][-1]["error"]
    assert "the worker was here" in cli("log", ids["Broken"]).out
    (ours,) = ask("attachments", ids["Done"])
    assert Path(ours["stored_path"]).read_bytes() == b"\x00 the spec"
    assert within(ours, attached) == attached | {"stored_path": ours["stored_path"]}
    found = {d["kind"] for card in ask("diagnostics") for d in card["diagnostics"]}
    assert found >= {"hallucinated_cards", "prose_phantom_refs"}
    assert [card["title"] for card in ask("list", "--board", "web")] == ["Elsewhere"]
    theirs = json.loads((home / "cron" / "jobs.json").read_text())["jobs"]
    assert [job["job_id"] for job in ask("cron", "list")["jobs"]] == [job["id"] for job in theirs]
    assert [each["task_id"] for each in ask("notify-list")] == [ids["Running"]]

    board = dump()
    ask("import", "hermes", home)
    assert dump() == board
    ask("notify-unsubscribe", ids["Running"], "--platform", "telegram", "--chat-id", "42")
    look_at_everything()
