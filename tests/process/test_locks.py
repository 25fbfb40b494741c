import fcntl
import threading
import time

from kanproof.process.locks import Lock, is_held


def test_one_holder_at_a_time(tmp_path):
    path = tmp_path / "locks" / "run"
    assert not is_held(path)
    assert not path.exists()
    with Lock.try_acquire(path) as lock:
        assert is_held(path)
        assert Lock.try_acquire(path) is None
        lock.release()
        assert not is_held(path)


def test_a_probe_in_the_way_is_waited_out(tmp_path, monkeypatch):
    path = tmp_path / "lock"
    with path.open("w") as probe:
        fcntl.flock(probe, fcntl.LOCK_SH)
        assert not is_held(path)
        monkeypatch.setattr(time, "sleep", lambda _: probe.close())
        with Lock.try_acquire(path):
            assert probe.closed
            assert is_held(path)


def test_holders_exclude_each_other_even_when_they_remove_the_file(tmp_path):
    path, holders, crowds = tmp_path / "lock", [], []

    def contend():
        for _ in range(20):
            with Lock.acquire(path):
                holders.append(is_held(path))
                path.stat()  # a system call, during which other threads run
                crowds.append(list(holders))
                holders.pop()
                path.unlink()

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert crowds == [[True]] * 80
