import pytest

from kanproof.process import process_tree
from kanproof.process.command import Command
from kanproof.process.process_tree import Exit, ProcessTree
from kanproof.util.kernel import uptime


@pytest.fixture(autouse=True)
def lifted_afterwards():
    yield
    process_tree.set_kill_deadline(None)


def tree(folder, line):
    return ProcessTree(Command(("/bin/sh", "-c", line), folder, {"PATH": "/usr/bin:/bin"}))


def test_a_keeper_ends_its_tree_at_the_kill_deadline_unasked(tmp_path):
    process_tree.set_kill_deadline(uptime() + 600)
    with tree(tmp_path, "setsid sleep 600 & exec sleep 600") as running:
        process_tree.set_kill_deadline(moment := uptime() + 0.2)

        assert running.wait() == Exit(signal=15)
        assert uptime() >= moment


def test_a_later_kill_deadline_stops_nothing(tmp_path):
    process_tree.set_kill_deadline(uptime() + 600)
    with tree(tmp_path, "until [ -e go ]; do sleep 0.01; done") as running:
        for more in range(1000):  # more than one read's worth, so that lines are cut in two
            process_tree.set_kill_deadline(uptime() + 600 + more)
        (tmp_path / "go").touch()

        assert running.wait() == Exit(code=0)


def test_nothing_starts_after_the_kill_deadline(tmp_path):
    process_tree.set_kill_deadline(uptime())
    with tree(tmp_path, "touch ran") as running:
        assert "time was up" in running.wait().error
    assert not (tmp_path / "ran").exists()
