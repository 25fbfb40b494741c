"""Nights that land on a branch of their own, and the mornings after them."""

import subprocess

import pytest

from tests.support.project import ask, card, cli, create, spawn, wait_for

WORKER = 'echo done > "$KANPROOF_TASK.txt"; kanproof complete --summary Done'


def take(project):
    """Type the command with which the report ends."""
    command = ask("report")["notes"][-1].partition("To take it: ")[2]
    assert command
    subprocess.run(command, shell=True, check=True, capture_output=True, cwd=project.folder)


@pytest.mark.slow
def test_nothing_reaches_the_users_branch_until_they_take_it(project):
    project.repo({"app.sh": "echo ok\n", "TODO.md": "- [ ] Sow\n"})
    project.lane("builder", WORKER)
    start, held = project.git("rev-parse", "main"), create("Held", "--require-approval")
    _, cards = project.run("TODO.md", "--onto", "night")
    sow = cards["Sow"]["id"]
    assert cards["Sow"]["verified"]
    assert project.git("rev-parse", "main") == start
    assert project.git("status", "--porcelain", "-uno") == ""
    assert ask("load", "TODO.md")["warnings"] == []

    take(project)
    taken = project.git("rev-parse", "main")
    assert (project.folder / "TODO.md").read_text() == "- [x] Sow\n"
    assert (card(sow)["verified"], card(sow)["moved_to"]["branch"]) == (True, "main")
    ask("approve", held)
    assert project.run()[0] == 0
    assert (card(held)["base"], project.git("rev-parse", "main")) == ("night", taken)

    take(project)
    assert ask("report")["notes"] == []
    assert cli("undo", sow).out.startswith(f"Undid {sow} on main.")
    assert card(sow)["reverted"]
    assert (project.folder / "TODO.md").read_text() == "- [ ] Sow\n"
    assert ask("audit")["ok"]

    ask("reopen", sow, held, "--reason", "Use rows")
    for card_id, fate in ((sow, "was undone"), (held, "is on main")):
        first = ask("context", card_id)["context"].split("\n## ")[1]
        assert "> Use rows" in first
        assert fate in first


@pytest.mark.slow
def test_a_night_is_taken_beside_an_edited_plan_and_earlier_work(project):
    project.repo({"app.sh": "echo ok\n", "TODO.md": "- [ ] Sow\n"})
    project.lane("builder", WORKER)
    plan = project.folder / "TODO.md"
    create("Earlier")
    project.run()
    plan.write_text("- [ ] Sow\n- [ ] Water\n")
    project.run("TODO.md", "--onto", "night")
    take(project)
    project.run()
    assert plan.read_text() == "- [x] Sow\n- [x] Water\n"
    assert {each["kind"] for each in ask("audit")["findings"]} == {"moved"}


@pytest.mark.slow
@pytest.mark.extra
def test_a_second_night_and_an_untracked_plan_wait_for_the_user_too(project):
    project.repo()
    project.lane("builder", WORKER)
    plan, start = project.folder / "TODO.md", project.git("rev-parse", "main")
    plan.write_text("- [ ] Sow\n")
    assert "is checked out" in cli("run", "--onto", "main").err
    assert "not a name that git allows" in cli("run", "--onto", "a b").err
    project.run("TODO.md", "--onto", "night")
    second = create("Second")
    project.run()
    assert (card(second)["base"], card(second)["verified"]) == ("night", True)
    assert (project.git("rev-parse", "main"), plan.read_text()) == (start, "- [ ] Sow\n")

    project.git("merge", "--squash", "night")
    project.git("commit", "-qm", "The night")
    project.git("branch", "-D", "night")
    third = create("Third")
    assert project.run()[0] == 0
    assert (card(third)["base"], plan.read_text()) == ("main", "- [x] Sow\n")
    assert card(second)["verified"]
    assert ask("audit")["ok"]


@pytest.mark.slow
@pytest.mark.extra
def test_a_running_dispatcher_lands_an_undo_and_the_worker_starts_without_the_work(project):
    project.repo()
    project.lane("builder", f'ls > "$NOTES/files"; {WORKER}')
    card_id = create()
    with spawn("daemon") as daemon:
        try:
            wait_for(lambda: card(card_id)["verified"])
            assert ask("undo", card_id)["status"] == "done"
            assert card(card_id)["reverted"]
            ask("reopen", card_id, "--reason", "Again")
            wait_for(lambda: card(card_id)["verified"])
        finally:
            daemon.terminate()
    assert card_id not in project.note("files")
    assert ask("audit")["ok"]
