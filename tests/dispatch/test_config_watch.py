"""A daemon follows a person's changes to its config, and nobody else's."""

from pathlib import Path

import pytest

from kanproof import api
from kanproof.dispatch.config_watch import SETTLE_SECONDS, ConfigWatch
from kanproof.observe.notifications import topics_of
from kanproof.store import events
from tests.support.boards import Clock
from tests.support.project import card, create, spawn, wait_for, wait_for_exit

FILE = Path("kanproof.toml")
TEXT = """max_parallel = 1
[landing]
checks = { tests = "make test" }
[lanes.only]
agent = "claude"
budget_usd = 5
"""
WIDER = TEXT.replace("= 1", "= 7")


class Daemon:
    def __init__(self, board):
        self.board, self.said, self.clock = board, [], Clock()
        self.watch = ConfigWatch(board, lambda config: config, self.said.append, self.clock)

    def settle(self):
        """Let time pass, and give the `max_parallel` that is then in force."""
        assert self.watch.changed() is None
        for _ in range(2):
            self.clock.now += SETTLE_SECONDS
            self.board.config = self.watch.changed() or self.board.config
        return self.board.config.max_parallel


@pytest.fixture
def daemon(project):
    project.repo()
    FILE.write_text(TEXT)
    project.git("add", FILE)
    project.git("commit", "-qm", "Track the config")
    with api.open_board(api.read_config(None)) as board:
        yield Daemon(board)


def test_edits_apply_once_they_have_settled_and_may_be_committed(daemon, project):
    FILE.write_text("max_parallel = 2\n")
    assert daemon.watch.changed() is None
    FILE.write_text(WIDER)
    assert daemon.settle() == 7
    project.git("commit", "-qam", "Widen")
    FILE.write_text(TEXT.replace("= 1", "= 3"))
    assert daemon.settle() == 3
    assert ["New runs follow it" in line for line in daemon.said] == [True, True]


def test_a_bad_file_is_one_alert_and_changes_nothing(daemon):
    cases = {
        WIDER + "oops": "not valid TOML",
        "": "lost its end",
        TEXT.removesuffix("budget_usd = 5\n"): "lost its end",
        "max_parallel = 7\n": "`landing` in",
        WIDER.replace("make test", "true"): "`landing` in",
        f'sandbox = "off"\n{WIDER}': "`sandbox` in",
        None: "cannot be read",
    }
    before = daemon.board.config
    for text, cause in cases.items():
        FILE.unlink() if text is None else FILE.write_text(text)
        daemon.settle()
        assert daemon.board.config == before
        assert cause in daemon.said.pop()
        assert not daemon.said
    logged = events.after(daemon.board.db, 0, limit=99)
    assert [topics_of(event) for event in logged] == [["alert"]] * len(cases)
    FILE.write_text(WIDER)
    assert daemon.settle() == 7


@pytest.mark.parametrize(
    "arrival", ["merge --ff-only card", "checkout card", "checkout card -- kanproof.toml"]
)
def test_a_version_that_git_brought_is_never_taken(daemon, project, arrival):
    project.git("checkout", "-qb", "card")
    FILE.write_text(WIDER)
    project.git("commit", "-qam", "A hand-in")
    project.git("checkout", "-q", "main")
    project.git(*arrival.split())
    assert daemon.settle() == 1
    FILE.write_text(f"# A person's edit on top of it\n{WIDER}")
    assert daemon.settle() == 1
    assert ["through git" in line for line in daemon.said] == [True, True]


@pytest.mark.slow
def test_a_running_daemon_starts_a_lane_that_was_added_and_keeps_its_flags(project):
    project.lane("first", "kanproof complete --summary one")
    first = create("one", "--assignee", "first")
    with spawn("daemon", "--max", "2") as process:
        try:
            wait_for(lambda: card(first)["status"] == "done")
            project.lane("second", "await_file go; kanproof complete --summary two")
            project.set(max_parallel=1)
            ids = [create(title, "--assignee", "second") for title in "ab"]
            wait_for(lambda: all(card(each)["status"] == "running" for each in ids))
            project.touch("go")
            assert [wait_for_exit(each)["outcome"] for each in ids] == ["completed"] * 2
        finally:
            project.touch("go")
            process.terminate()
        assert "New runs follow it" in process.stderr.read()
