import os

from kanproof.process.command import spawn_detached


def test_a_daemon_has_its_own_session_and_reads_its_input_when_it_likes(tmp_path):
    gate, errors = tmp_path / "gate", tmp_path / "logs" / "stderr"
    os.mkfifo(gate)
    argv = ["sh", "-c", 'read line < "$0"; wc -c >&2', str(gate)]
    daemon = spawn_detached(argv, stdin=bytes(1_000_000), stderr=errors)
    session = os.getsid(daemon.pid)
    gate.write_text("\n")
    assert daemon.wait() == 0
    assert session == daemon.pid
    assert errors.read_text().strip() == "1000000"
    assert list(errors.parent.iterdir()) == [errors]
