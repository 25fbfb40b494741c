"""A process that has imported a supervisor's code once, and forks one for each run.

Importing is most of what a short run costs. The dispatcher cannot fork instead: it has threads,
and an open board. A nursery has neither, keeps nothing, and ends when its dispatcher does.
"""

import gc
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Self

import msgspec
from msgspec.structs import replace

from kanproof.system import posix
from kanproof.system.locks import Lock
from kanproof.system.places import Places
from kanproof.system.trees import own_command
from kanproof.worker.orders import Orders


class Nursery:
    """The dispatcher's end, which is an engine. The process starts when it is first needed."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._process: subprocess.Popen[bytes] | None = None
        self._line: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()

    def start(self, orders: Orders) -> None:
        """The run's lock travels with its orders, so it is held until a supervisor has both."""
        with (
            Lock.acquire(orders.places.run_lock(orders.run_id)) as lock,
            tempfile.TemporaryFile(dir=self._places.state) as letter,
        ):
            letter.write(msgspec.json.encode(orders))
            letter.seek(0)
            enclosures = [letter.fileno(), lock.fileno()]
            try:
                posix.send_fds(self._open(), [b"!"], enclosures)
            except ConnectionError:  # it has been killed
                self._hang_up()
                posix.send_fds(self._open(), [b"!"], enclosures)

    def warm_up(self) -> None:
        """Start the process ahead of need. If that fails, so will `start`, which can tell."""
        with suppress(OSError):
            self._open()

    def reap(self) -> None:
        if self._process and self._process.poll() is not None:
            self._hang_up()

    def _open(self) -> socket.socket:
        if self._line is None:
            ours, theirs = socket.socketpair()
            with theirs, open(self._places.supervisors_log, "ab") as log:
                self._process = subprocess.Popen(
                    own_command("kanproof.worker"),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )
            self._line = ours
        return self._line

    def _hang_up(self) -> None:
        """It ends by itself, once it has forked for all that it was sent."""
        if self._line:
            self._line.close()
        self._line = self._process = None


def fork_for_each(line: socket.socket) -> Orders | None:
    """Returns in each child, with its orders; and at last in the nursery, with none."""
    signal.signal(posix.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps them
    _load_ahead()
    for orders in _received(line):
        if orders.places.is_shared:
            import_module("kanproof.store.postgres")
        gc.freeze()  # or a child's collector would touch, and so copy, every page
        if posix.fork() == 0:
            posix.setsid()
            signal.signal(posix.SIGCHLD, signal.SIG_DFL)
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), line.detach())
            return orders
        assert orders.lock is not None
        os.close(orders.lock)
    return None


def _load_ahead() -> None:
    """What each supervisor would otherwise load on first use."""
    from kanproof.board.tools import offered_to
    from kanproof.model.evidence import Evidence

    offered_to("worker", "work", has_codex=False)
    msgspec.json.Decoder(Evidence)
    import_module("cryptography.hazmat.primitives.asymmetric.ed25519")


def _received(line: socket.socket) -> Iterator[Orders]:
    while enclosures := posix.recv_fds(line, 1, 2)[1]:
        letter, lock = enclosures
        with open(letter, "rb") as file:
            orders = msgspec.json.decode(file.read(), type=Orders)
        yield replace(orders, lock=lock)
