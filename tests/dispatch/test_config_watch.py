"""A daemon follows a person's changes to its config, and nobody else's."""

from pathlib import Path

import pytest

from kanproof import api
from kanproof.board import onto
from kanproof.dispatch.config_watch import SETTLE_SECONDS, ConfigWatch
from kanproof.observe.notifications import topics_of
from kanproof.store import events
from tests.support.boards import Clock
from tests.support.project import card, create, wait_for
from tests.support.sinks import Server
from tests.support.web import Caller, serving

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
        as_read = api.read_config(None)
        self.watch = ConfigWatch(
            board, as_read, lambda config: config, self.said.append, self.clock
        )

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


def test_a_branch_from_onto_is_kept_and_is_no_change_to_the_file(daemon):
    onto.start(daemon.board, "night")
    daemon = Daemon(daemon.board)
    assert (daemon.settle(), daemon.said) == (1, [])
    FILE.write_text(WIDER)
    assert (daemon.settle(), daemon.board.config.landing.base) == (7, "night")


@pytest.mark.slow
def test_a_server_follows_its_lanes_and_notify_and_keeps_its_flags(project, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server() as old, Server() as new:
        project.lane("first", "kanproof block 'Which one?'")
        project.table("notify", urls=[old.hook])
        create("one", "--assignee", "first")
        with serving("--max", "2") as process:
            web = Caller(process.link)
            wait_for(lambda: old.titles)
            project.lane("second", "await_file go; kanproof block 'And now?'")
            project.set(max_parallel=1)
            project.table("notify", urls=[new.hook])
            try:
                wait_for(lambda: len(web.get("lanes").json["lanes"]) == 2)
                ids = [web.post("create", title=it, assignee="second").json["id"] for it in "ab"]
                wait_for(lambda: all(card(each)["status"] == "running" for each in ids))
            finally:
                project.touch("go")
            wait_for(lambda: len(new.titles) >= 2)
            FILE.write_text("oops")
            wait_for(lambda: len(new.titles) >= 3)
            assert len(web.get("lanes").json["lanes"]) == 2
        project.set()  # a good file again, for the clean-up
        assert len(old.titles) == 1
        told = [message["message"] for message in new.messages]
        assert ["And now?" in each for each in told] == [True, True, False]
        assert "keeps its old config" in told[2]
