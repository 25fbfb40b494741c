"""A process that has imported a supervisor's code once, and forks one for each run.

Importing is most of what a short run costs. The dispatcher cannot fork instead: it has threads,
and an open board. A nursery has neither, keeps nothing, and ends when its dispatcher does.

All that a supervisor is told. It reads no config file, which may change under it.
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
from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.runs import Run
from kanproof.model.settings import Config
from kanproof.process.command import spawn_detached
from kanproof.process.locks import Lock
from kanproof.process.process_tree import own_command
from kanproof.store import keys
from kanproof.util import posix
from kanproof.util.paths import BoardPaths, own_paths


class RunSpec(Struct, frozen=True):
    """They hold secrets, so they go by stdin or inside a call, and never into a log."""

    places: BoardPaths
    config: Config
    run_id: int
    deputy: keys.DelegatedKey | None = None  # a key for this run alone, for a node to seal with
    lock: int | None = None  # the descriptor of the run's lock, where its starter took that for it
    dies_with: int | None = None  # the pid of a starter that it must not outlive

    @staticmethod
    def of(board: Board, run: Run) -> "RunSpec":
        deputy = None
        if board.config.engine == "ray":
            role = board.config.lanes[str(run.lane)].role
            deputy = keys.delegate(run.card_id, may_review=role == "orchestrator")
        return RunSpec(board.places, RunSpec.settings(board), run.id, deputy)

    @staticmethod
    def settings(board: Board) -> Config:
        """Without the secrets that no supervisor needs."""
        return replace(board.config, notify_urls=(), db=None)

    def here(self) -> "RunSpec":
        """As a node carries them out: in its own state folder."""
        return replace(self, places=own_paths(self.places))

    def start_supervisor(self) -> "subprocess.Popen[bytes]":
        """It holds the run's lock from birth, so a slow start is never taken for a death."""
        with Lock.acquire(self.places.run_lock(self.run_id)) as lock:
            return spawn_detached(
                own_command("kanproof.supervisor"),
                stdin=msgspec.json.encode(replace(self, lock=lock.fileno())),
                stderr=self.places.supervisors_log,
                pass_fds=[lock.fileno()],
            )


class ForkServer:
    """The dispatcher's end, which is an engine. The process starts when it is first needed."""

    def __init__(self, places: BoardPaths) -> None:
        self._places = places
        self._process: subprocess.Popen[bytes] | None = None
        self._line: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hang_up()

    def start(self, orders: RunSpec) -> None:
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
                    own_command("kanproof.supervisor"),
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


def fork_for_each(line: socket.socket) -> RunSpec | None:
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


def _received(line: socket.socket) -> Iterator[RunSpec]:
    while enclosures := posix.recv_fds(line, 1, 2)[1]:
        letter, lock = enclosures
        with open(letter, "rb") as file:
            orders = msgspec.json.decode(file.read(), type=RunSpec)
        yield replace(orders, lock=lock)
