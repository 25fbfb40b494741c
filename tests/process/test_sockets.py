import pytest

from kanproof.process.sockets import connect, listen


@pytest.mark.parametrize("folder", ["a", "é" * 100])
def test_a_socket_works_at_any_depth_and_replaces_a_dead_one(tmp_path, folder):
    path = tmp_path / folder / "socket"
    listen(path).close()
    with pytest.raises(ConnectionRefusedError):
        connect(path)
    with listen(path) as server, connect(path) as client, server.accept()[0] as accepted:
        client.sendall(b"hello")
        assert accepted.recv(5) == b"hello"
