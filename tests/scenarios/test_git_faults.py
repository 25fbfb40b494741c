"""A failure of git ends no night, and spends none of a card's tries."""

from pathlib import Path

import pytest

from kanproof.dispatch import catch_up
from tests.support.flaky_git import before_git
from tests.support.project import ask, card, cli, create, event_kinds, spawn, wait_for


@pytest.fixture
def chain(project):
    project.repo()
    project.lane("builder", "echo x > $KANPROOF_TASK.txt", complete_on_exit=True)
    first = create("first", "--assignee", "builder", "--max-retries", 1)
    return first, create("second", "--assignee", "builder", "--parent", first)


@pytest.mark.slow
def test_run_outwaits_a_lock_on_the_index(project, chain):
    lock = project.folder / ".git" / "index.lock"
    lock.touch()
    with spawn("run") as night:
        wait_for(lambda: "landing_waits" in event_kinds(chain[0]))
        lock.unlink()
        said = "".join(night.communicate())
    assert night.returncode == 0, said
    assert [len(ask("runs", card_id)) for card_id in chain] == [1, 1]


def test_run_ends_on_a_lock_that_stays_and_names_it(project, chain, monkeypatch):
    monkeypatch.setattr(catch_up, "GIT_SECONDS", 0.1)
    lock = project.folder / ".git" / "index.lock"
    lock.touch()
    status, cards = project.run()
    assert (status, cards["first"]["status"]) == (3, "landing")
    assert f"{lock} exists" in cards["first"]["reason"]
    assert lock.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "verb",
    [pytest.param("update-ref", marks=pytest.mark.extra), "write-tree"],
    ids=["workspace", "hand-in"],
)
def test_a_git_that_is_killed_in_a_run_counts_no_failure(
    project, chain, tmp_path, monkeypatch, verb
):
    fault = before_git(monkeypatch, tmp_path, verb, "kill -KILL $$")
    _, cards = project.run("--no-wait")
    assert "killed by signal 9" in cards["first"]["reason"]
    fault.unlink()
    assert project.run()[0] == 0
    assert all(card(card_id)["verified"] for card_id in chain)


def failing(times):
    """A fault for `before_git` that ends by itself."""
    return f"echo >> $FAULT; [ $(wc -l < $FAULT) -lt {times} ] || rm $FAULT; exit 128"


def test_a_git_that_fails_at_hand_in_counts_no_failure(project, chain, tmp_path, monkeypatch):
    before_git(monkeypatch, tmp_path, "write-tree", "exit 128")
    assert project.run("--no-wait")[1]["first"]["status"] == "scheduled"


@pytest.mark.slow
def test_run_outwaits_git_in_the_preflight(project, tmp_path, monkeypatch):
    project.repo(checks={"app": "sh app.sh"})
    project.lane("builder", "echo x > x.txt", complete_on_exit=True)
    create("first", "--assignee", "builder")
    before_git(monkeypatch, tmp_path, "read-tree", failing(2))
    assert project.run()[0] == 0


def test_gits_failure_is_not_remembered_as_the_bases(project, tmp_path, monkeypatch):
    project.repo(checks={"app": "sh app.sh"})
    project.lane("builder", "exit 1")
    create("first", "--assignee", "builder")
    fault = before_git(monkeypatch, tmp_path, "read-tree", "exit 128")
    (warning,) = ask("dispatch")["warnings"]
    assert "read-tree" in warning
    assert warning in cli("run", "--no-wait").err  # the same fault is no news
    fault.unlink()
    wait_for(lambda: ask("dispatch")["spawned"])


def test_a_lock_left_in_a_workspace_is_gone_by_its_next_run(project):
    project.repo()
    workspace = Path(ask("claim", card_id := create())["workspace"])
    (workspace / "a.txt").write_text("a")
    (workspace / ".git/index.lock").touch()
    ask("reclaim", card_id)
    ask("claim", card_id)
    assert not (workspace / ".git/index.lock").exists()
    assert (workspace / "a.txt").read_text() == "a"
