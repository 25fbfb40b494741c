"""A command and all its descendants, started and ended as one.

This is the owner's side. The other is `keeper.py`, the process that is the command's parent.
"""

import marshal
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from kanproof.process.resources import SAMPLE_SECONDS, Limits, Meter, Overrun
from kanproof.sandbox.backends import UNCONFINED, Sandbox
from kanproof.sandbox.gateway import Gateway
from kanproof.sandbox.toolchains import library_paths
from kanproof.util.backoff import tries

if TYPE_CHECKING:
    from psutil import Process

Reason = TypeVar("Reason")

MARKER = "KANPROOF_TREE"
POLL_SECONDS = 0.1
_KILL_SECONDS = 10.0  # a process stuck in the kernel dies when it comes out, and runs no more
_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_KEEPER_MARGIN = 5.0  # past the grace, before a keeper that does not answer is killed
_LAUNCH_ATTEMPTS = 3

# Without `site`, the keeper finds this package and the standard library, and nothing else.
# It is imported, since a script would be compiled anew at every start.
_KEEPER = "import sys; sys.path += sys.argv[1:]; import kanproof.process.keeper as k; k.main()"
_IMPORT_ROOT = str(Path(__file__).resolve().parents[2])


class Command(Struct, frozen=True):
    """`env` is the whole environment. `secrets` are masked in what is kept of the output."""

    argv: tuple[str, ...]
    cwd: Path
    env: dict[str, str]
    stdin: bytes = b""
    sandbox: Sandbox = UNCONFINED
    secrets: tuple[str, ...] = ()
    limits: Limits | None = None


class Exit(Struct, frozen=True):
    """Exactly one is set: the exit code, the fatal signal, or why it could not be started."""

    code: int | None = None
    signal: int | None = None
    error: str | None = None

    @staticmethod
    def of(returncode: int) -> "Exit":
        return Exit(code=returncode) if returncode >= 0 else Exit(signal=-returncode)


def kill_orphans(marker: str, *, session: int | None = None) -> int:
    """Kill each process with this very marker or in `session`, and their descendants.

    This is the last resort for a tree whose keeper was killed. Returns how many there were,
    once they are dead.
    """
    import psutil

    killed: set[Process] = set()
    for _ in tries(0.005, timeout=_KILL_SECONDS):
        if not (found := _find_members(marker, session, killed)):
            break
        for process in found:
            with suppress(psutil.Error):
                process.kill()  # psutil refuses if the pid has been reused
        killed |= found
    return len(killed)


def _find_members(marker: str, session: int | None, known: "set[Process]") -> "set[Process]":
    import psutil

    found: list[Process] = []
    children: dict[int, list[Process]] = {}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1:
                continue
            children.setdefault(process.ppid(), []).append(process)
            if (
                process in known
                or os.getsid(pid) == session
                or process.environ().get(MARKER) == marker
            ):
                found.append(process)
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return set(found)


_lock = threading.Lock()
_keepers: "set[KeeperClient]" = set()
_kill_deadline: float | None = None


def kill_deadline() -> float | None:
    """The time, by `kernel.uptime`, past which none of this process's commands may run."""
    return _kill_deadline


def set_kill_deadline(moment: float | None) -> None:
    """Each keeper enforces it, even if this process hangs. None lifts it for later commands."""
    global _kill_deadline
    with _lock:
        _kill_deadline = moment
        for keeper in _keepers:
            keeper.send_kill_deadline()


class KeeperClient:
    """A started keeper. `pid` is the command's, or 0 if the keeper ended before it got that far."""

    def __init__(self, command: Command, output: int, hold: Sequence[int], marker: str) -> None:
        policy, self.gateway = command.sandbox.policy, None
        self._socket, theirs = socket.socketpair()
        with theirs, ExitStack() as after_start, ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            if sys.platform == "linux":
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            if policy.network:
                self.gateway = on_failure.enter_context(closing(Gateway(policy.network)))
                policy = replace(policy, network=self.gateway.network)
                command = replace(command, env=self.gateway.environment(command.env))
            wrapper = command.sandbox.backend.wrap(policy, after_start)
            before_exec = self.gateway.open(wrapper.loopback, after_start) if self.gateway else {}
            before_exec |= wrapper.before_exec
            request = _start_request(command, marker, hold, before_exec)
            self.process = subprocess.Popen(
                (*wrapper.prefix, sys.executable, "-I", "-S", "-c", _KEEPER, _IMPORT_ROOT),
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd="/",
                env=_keeper_environment(marker),
                pass_fds=(*hold, *before_exec.values(), *wrapper.prefix_fds),
                start_new_session=True,  # out of reach of Ctrl-C
            )
            on_failure.pop_all()
        self.send(len(request).to_bytes(8) + request)
        with _lock:
            _keepers.add(self)
            self.send_kill_deadline()  # it may have moved while the keeper started
        self._received, self.pid = self._await_start()

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # the keeper has ended, which `reports` will show
            self._socket.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))

    def send_kill_deadline(self) -> None:
        if _kill_deadline is not None:
            self.send(f"until {_kill_deadline:f}\n".encode())

    def has_ended(self, within: float) -> bool:
        """Read the keeper's reports until it ends or has been silent for so many seconds."""
        self._socket.settimeout(within)
        try:
            while more := self._socket.recv(4096):
                self._received += more
        except TimeoutError:
            return False
        except ConnectionError:  # it ended with a message unread
            pass
        return True

    def reports(self) -> dict[str, str]:
        """The keeper's lines so far, by their first word."""
        lines = self._received.decode(errors="replace").split("\n")
        return {word: rest for word, _, rest in (line.partition(" ") for line in lines)}

    def close(self) -> None:
        with _lock:
            _keepers.discard(self)
        if self.gateway:
            self.gateway.close()
        self._socket.close()

    def _await_start(self) -> tuple[bytes, int]:
        try:
            data, extras, _, _ = self._socket.recvmsg(4096, socket.CMSG_SPACE(12))
        except ConnectionError:
            return b"", 0
        if not data.startswith(b"pid "):
            return data, 0
        # In a sandbox the command knows itself by another pid. The kernel tells us ours for it.
        pids = [int.from_bytes(credentials[:4], sys.byteorder) for _, _, credentials in extras]
        return data, pids[0] if pids else int(data.split()[1])


def _start_request(
    command: Command, marker: str, hold: Sequence[int], before_exec: dict[str, int]
) -> bytes:
    env = {**command.env, MARKER: marker}
    return marshal.dumps(
        (
            [os.fsencode(word) for word in command.argv],
            os.fsencode(os.path.realpath(command.cwd)),
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            command.stdin,
            list(hold),
            before_exec,
            kill_deadline(),
        )
    )


def _keeper_environment(marker: str) -> dict[str, str]:
    """Nothing of the command's."""
    return {MARKER: marker} | library_paths()


def own_command(module: str) -> tuple[str, ...]:
    """Run one of our modules, whatever the folder or the environment would have Python import."""
    return (sys.executable, "-E", "-P", "-m", module)


class ProcessTree:
    """Starts the command under a keeper. Leaving the `with` block ends every descendant.

    The descriptors in `hold` stay open until the whole tree is gone, even if this process is
    killed, and the command never gets them. `marker` names the tree for `kill_orphans`. A command
    that cannot start raises nothing: its `pid` may be 0, and `wait` gives the reason.
    """

    def __init__(
        self, command: Command, *, hold: Sequence[int] = (), marker: str | None = None
    ) -> None:
        self.marker = marker or os.urandom(16).hex()
        self.pid = 0
        self.lost_keeper = False  # it was killed before it could say how the command ended
        self.refused_hosts: list[str] = []  # as entries of `network` that would allow them
        self.unreachable_hosts: set[str] = set()
        self.overrun: Overrun | None = None  # the limit at which it was killed
        self._meter = Meter(command.limits, command.sandbox) if command.limits else None
        self._exit = Exit()
        self._keeper: KeeperClient | None = None
        self._lock = threading.Lock()
        self._gone = threading.Event()
        self._drained = self._closed = False
        self._overdue = float("inf")
        self._output, sink = os.pipe()
        self._gone_reader, gone_writer = os.pipe()  # readable once the tree is gone
        os.set_blocking(self._output, False)
        self._events = selectors.DefaultSelector()
        self._events.register(self._output, selectors.EVENT_READ)
        self._events.register(self._gone_reader, selectors.EVENT_READ)
        try:
            self._keeper = self._launch(command, sink, hold)
        except (OSError, ValueError) as error:
            self._exit = Exit(error=str(error))
        # Holding `sink` until the end keeps a command that closes its output from waking readers.
        threading.Thread(target=self._watch, args=(sink, gone_writer), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        """Readable when there is output (stdout and stderr, merged), or the tree is gone."""
        return self._events.fileno()

    def ready(self, timeout: float | None = POLL_SECONDS) -> bool:
        """Wait until there is output, or the tree is gone."""
        return bool(self._events.select(timeout))

    def read(self) -> bytes | None:
        """What output there is, without waiting. None once the tree is gone and all is read."""
        with self._lock:
            if self._drained:
                return None
            self._drained = self._gone.is_set()
            try:
                data = os.read(self._output, _PIPE_BYTES)
            except BlockingIOError:
                data = b""
            return None if self._drained and not data else data

    def relay(
        self,
        on_output: Callable[[bytes], object],
        stop_reason: Callable[[], Reason | None],
        wait: "Callable[[ProcessTree], object]" = ready,
        notice: float = 0,
    ) -> Reason | None:
        """Pass on the output until the tree is gone. Stop it for the first reason, and return that.

        `wait` is called between reads. It must return when `fileno` is readable. With `notice`, the
        command gets TERM so many seconds before its descendants, to end them in its own way.
        """
        reason, stop_at = None, float("inf")
        while (output := self.read()) is not None:
            on_output(output)
            if not reason and (reason := stop_reason()):
                stop_at = time.monotonic() + notice
                with self._lock:
                    if notice and self._keeper:
                        self._keeper.send(f"signal {signal.SIGTERM:d}\n".encode())
            if time.monotonic() >= stop_at:
                self.stop()
            wait(self)
        return reason

    def stop(self, grace: float = 3) -> None:
        """Send TERM to every descendant, and KILL after `grace` seconds. Returns at once."""
        with self._lock:
            overdue = time.monotonic() + grace + _KEEPER_MARGIN
            if self._keeper and overdue < self._overdue:
                self._overdue = overdue
                self._keeper.send(f"stop {grace:f}\n".encode())

    def wait(self) -> Exit:
        """How the command ended, once every descendant is gone. Someone must `read` meanwhile."""
        self._gone.wait()
        return self._exit

    def close(self) -> None:
        self.stop()
        self.wait()
        with self._lock:
            if not self._closed:
                self._closed = self._drained = True
                self._events.close()
                os.close(self._output)
                os.close(self._gone_reader)

    def _launch(self, command: Command, sink: int, hold: Sequence[int]) -> KeeperClient:
        # A sandbox fails to build if a path vanishes under it. Nothing has run then, so try again.
        for _ in range(_LAUNCH_ATTEMPTS):
            keeper = KeeperClient(command, sink, hold, self.marker)
            if keeper.pid:
                self.pid = keeper.pid
                if gateway := keeper.gateway:
                    self.refused_hosts = gateway.refused
                    self.unreachable_hosts = gateway.unreachable
                return keeper
            keeper.close()
            keeper.process.wait()
            error = (self.read() or b"").decode(errors="replace").strip()
        raise OSError(error or "Its keeper died before starting it.")

    def _watch(self, sink: int, gone_writer: int) -> None:
        try:
            if self._keeper:
                self._exit = self._await_keeper(self._keeper)
        finally:
            with self._lock:
                if self._keeper:
                    self._keeper.close()
                self._keeper = None
                self._gone.set()  # under the lock, so that it is all one step to a reader
                os.close(sink)
                os.close(gone_writer)

    def _await_keeper(self, keeper: KeeperClient) -> Exit:
        while not keeper.has_ended(within=SAMPLE_SECONDS if self._meter else 1.0):
            if self._meter and not self.overrun:
                self.overrun = self._meter.overrun(keeper.process.pid, self.pid)
                if self.overrun:
                    self.stop(grace=0)
            # An unconfined command can stop its keeper. Only this thread reaps, so the pid is safe.
            overdue = time.monotonic() > self._overdue
            keeper.process.send_signal(signal.SIGKILL if overdue else signal.SIGCONT)
            if overdue:
                break
        keeper.process.wait()
        reports = keeper.reports()
        self.lost_keeper = not ("exit" in reports or "error" in reports)
        if "gone" not in reports or sys.platform != "linux":
            kill_orphans(self.marker, session=None if "exit" in reports else self.pid)
        if "error" in reports:
            return Exit(error=reports["error"])
        return Exit.of(int(reports.get("exit", -signal.SIGKILL)))
