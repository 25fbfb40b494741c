"""Unix stream sockets in folders of any depth, though an address holds only 104 bytes."""

import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_LONGEST_ADDRESS = 100


def listen(path: Path) -> socket.socket:
    """Listen at `path`, in place of whatever socket was left there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with _new_socket() as server, _address(path) as address:
        server.bind(address)
        path.chmod(0o600)
        server.listen(socket.SOMAXCONN)
    return server


def connect(path: Path) -> socket.socket:
    with _new_socket() as client, _address(path) as address:
        client.connect(address)
    return client


@contextmanager
def _new_socket() -> Iterator[socket.socket]:
    """A socket that is closed only if the block fails."""
    with ExitStack() as on_failure:
        yield on_failure.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM))
        on_failure.pop_all()


@contextmanager
def _address(path: Path) -> Iterator[str]:
    """A short way to spell `path`, good for the length of the block."""
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
    elif sys.platform == "linux":
        folder = os.open(path.parent, os.O_PATH)
        try:
            yield f"/proc/self/fd/{folder}/{path.name}"
        finally:
            os.close(folder)
    else:
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            os.symlink(path.parent.absolute(), f"{short}/to")
            yield f"{short}/to/{path.name}"
