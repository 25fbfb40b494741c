"""Starting supervisors: a process imports their code once, and forks one for each run.

Importing is most of what a short run costs. The dispatcher cannot fork instead: it has threads
and an open board. The fork server has neither, and ends when its dispatcher does.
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
from kanproof.util.paths import BoardPaths, own_paths


class RunSpec(Struct, frozen=True):
    """All that a supervisor is told. It reads no config file, which may change under it.

    It holds secrets, so it goes by stdin or inside a call, and never into a log.
    """

    paths: BoardPaths
    config: Config
    run_id: int
    delegations: tuple[keys.Delegation, ...] = ()  # one for each node that may get this run
    lock: int | None = None  # the descriptor of the run's lock, where its starter took that for it
    dies_with: int | None = None  # the pid of a starter that it must not outlive

    @staticmethod
    def of(board: Board, run: Run) -> "RunSpec":
        return RunSpec(board.paths, RunSpec.settings(board), run.id)

    @staticmethod
    def settings(board: Board) -> Config:
        """Return the config without the secrets that no supervisor needs."""
        return replace(board.config, notify_urls=(), db=None)

    def here(self) -> "RunSpec":
        """Return a copy that uses this machine's state folder."""
        return replace(self, paths=own_paths(self.paths))

    def start_supervisor(self) -> "subprocess.Popen[bytes]":
        """Start a supervisor as our own child, for a cluster task that must watch it.

        It inherits the run's lock, so a slow start is never mistaken for a crash.
        """
        with Lock.acquire(self.paths.run_lock(self.run_id)) as lock:
            return spawn_detached(
                own_command("kanproof.supervisor"),
                stdin=msgspec.json.encode(replace(self, lock=lock.fileno())),
                stderr=self.paths.supervisors_log,
                pass_fds=[lock.fileno()],
            )


class ForkServer:
    """The local engine: the dispatcher's end of a fork server, started when first needed."""

    def __init__(self, paths: BoardPaths) -> None:
        self._paths = paths
        self._process: subprocess.Popen[bytes] | None = None
        self._socket: socket.socket | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()

    def start(self, spec: RunSpec) -> None:
        """The run's lock is sent with the spec, so it is held until a supervisor has both."""
        with (
            Lock.acquire(spec.paths.run_lock(spec.run_id)) as lock,
            tempfile.TemporaryFile(dir=self._paths.state) as spec_file,
        ):
            spec_file.write(msgspec.json.encode(spec))
            spec_file.seek(0)
            descriptors = [spec_file.fileno(), lock.fileno()]
            try:
                socket.send_fds(self._connect(), [b"!"], descriptors)
            except ConnectionError:  # it has been killed
                self._disconnect()
                socket.send_fds(self._connect(), [b"!"], descriptors)

    def warm_up(self) -> None:
        """Start the process ahead of need. A failure is left for `start` to report."""
        with suppress(OSError):
            self._connect()

    def reap(self) -> None:
        if self._process and self._process.poll() is not None:
            self._disconnect()

    def _connect(self) -> socket.socket:
        if self._socket is None:
            ours, theirs = socket.socketpair()
            with theirs, open(self._paths.supervisors_log, "ab") as log:
                self._process = subprocess.Popen(
                    own_command("kanproof.supervisor"),
                    stdin=theirs.fileno(),
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )
            self._socket = ours
        return self._socket

    def _disconnect(self) -> None:
        """Close the socket. The server exits once it has forked for every spec it was sent."""
        if self._socket:
            self._socket.close()
        self._socket = self._process = None


def fork_for_each(connection: socket.socket) -> RunSpec | None:
    """Returns a spec in each child, and None in the fork server once the socket closes."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps them
    _preload()
    for spec in _received(connection):
        if spec.paths.is_shared:
            import_module("kanproof.store.postgres")
        gc.freeze()  # or a child's collector would touch, and so copy, every page
        if os.fork() == 0:
            os.setsid()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with open(os.devnull) as nothing:
                os.dup2(nothing.fileno(), connection.detach())
            return spec
        assert spec.lock is not None
        os.close(spec.lock)
    return None


def _preload() -> None:
    """Load what each supervisor would otherwise load on first use."""
    from kanproof.board.tools import offered_to
    from kanproof.model.evidence import Evidence

    offered_to("worker", "work", has_codex=False)
    msgspec.json.Decoder(Evidence)
    import_module("cryptography.hazmat.primitives.asymmetric.ed25519")


def _received(connection: socket.socket) -> Iterator[RunSpec]:
    while descriptors := socket.recv_fds(connection, 1, 2)[1]:
        spec_file, lock = descriptors
        with open(spec_file, "rb") as file:
            spec = msgspec.json.decode(file.read(), type=RunSpec)
        yield replace(spec, lock=lock)
