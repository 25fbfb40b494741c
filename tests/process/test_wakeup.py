import os

from kanproof.process.wakeup import Listener, has_listeners, notify


def test_a_wake_up_wakes_every_listener_once(tmp_path):
    folder = tmp_path / "wake"
    with Listener(folder) as first, Listener(folder) as second:
        assert not first.wait(0)
        notify(folder)
        notify(folder)
        assert [first.wait(30), second.wait(30), first.wait(0)] == [True, True, False]
    assert list(folder.iterdir()) == []


def test_a_listener_that_never_reads_blocks_nobody(tmp_path):
    with Listener(tmp_path) as listener:
        os.write(listener.fileno(), bytes(1 << 20))
        notify(tmp_path)
        assert listener.wait(0)


def test_dead_listeners_are_cleared_and_nothing_else(tmp_path):
    notify(tmp_path / "absent")
    os.mkfifo(tmp_path / "dead.fifo")
    (tmp_path / "notes").write_text("mine")
    notify(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_listener_killed_before_it_was_ready_is_not_heard(tmp_path):
    os.mkfifo(tmp_path / "0123456789abcdef")
    assert not has_listeners(tmp_path)
    with Listener(tmp_path):
        assert has_listeners(tmp_path)
