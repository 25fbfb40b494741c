"""A command and all its descendants, owned as one thing.

Starting a keeper, in the command's sandbox, and the owner's end of the line to it.

The last resort for a tree whose keeper was killed: find it by a mark in its environment.

The moment past which none of this process's commands may run.

Each keeper is told it and holds it, so it is kept even if this process hangs or is frozen.
"""

import marshal
import os
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from kanproof.sandbox import bubblewrap, landlock
from kanproof.util import posix
from kanproof.util.backoff import tries

if TYPE_CHECKING:
    from psutil import Process

    from kanproof.process.command import Command
MARKER = "KANPROOF_TREE"
_PATIENCE = 10.0  # a process stuck in the kernel dies when it comes out, and runs no more


def kill_orphans(marker: str, *, session: int | None = None) -> int:
    """Kill each process with this very marker or in `session`, and their descendants.

    Returns how many there were, once they are dead.
    """
    import psutil

    killed: set[Process] = set()
    for _ in tries(0.005, timeout=_PATIENCE):
        if not (found := _members(marker, session, killed)):
            break
        for process in found:
            with suppress(psutil.Error):
                process.kill()  # psutil refuses if the pid has been reused
        killed |= found
    return len(killed)


def _members(marker: str, session: int | None, known: "set[Process]") -> "set[Process]":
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
                or posix.getsid(pid) == session
                or process.environ().get(MARKER) == marker
            ):
                found.append(process)
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return set(found)


Tell = Callable[[bytes], None]

_lock = threading.Lock()
_keepers: set[Tell] = set()
_moment: float | None = None


def kill_deadline() -> float | None:
    """On the clock of `kernel.uptime`."""
    return _moment


def set_kill_deadline(moment: float | None) -> None:
    """None lifts it for commands that start later."""
    global _moment
    with _lock:
        _moment = moment
        for tell in _keepers:
            _announce(tell)


def _register_keeper(tell: Tell) -> None:
    with _lock:
        _keepers.add(tell)
        _announce(tell)  # it may have moved while the keeper started


def _unregister_keeper(tell: Tell) -> None:
    with _lock:
        _keepers.discard(tell)


def _announce(tell: Tell) -> None:
    if _moment is not None:
        tell(f"until {_moment:f}\n".encode())


# Without `site`, the keeper finds this package and the standard library, and nothing else.
# It is imported, since a script would be compiled anew at every start.
_KEEPER = "import sys; sys.path += sys.argv[1:]; import kanproof.process.keeper as k; k.main()"
_IMPORT_ROOT = str(Path(__file__).resolve().parents[2])


class KeeperClient:
    """A started keeper. `pid` is the command's, or 0 if the keeper ended before it got that far."""

    def __init__(self, command: "Command", output: int, hold: Sequence[int], marker: str) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs, ExitStack() as passed, ExitStack() as on_failure:
            on_failure.enter_context(self._socket)
            if sys.platform == "linux":
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            prefix, ruleset = _enclose(command, passed)
            orders = _orders(command, marker, hold, ruleset)
            self.process = subprocess.Popen(
                (*prefix, sys.executable, "-I", "-S", "-c", _KEEPER, _IMPORT_ROOT),
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                cwd="/",
                env=_keeper_environment(marker),
                pass_fds=(*hold, *([] if ruleset is None else [ruleset])),
                start_new_session=True,  # out of reach of Ctrl-C
            )
            on_failure.pop_all()
        self.send(len(orders).to_bytes(8) + orders)
        _register_keeper(self.send)
        self._heard, self.pid = self._await_start()

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # the keeper has ended, which `reports` will show
            self._socket.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))

    def has_ended(self, within: float) -> bool:
        """Take in what the keeper says, until it ends or has been silent for so many seconds."""
        self._socket.settimeout(within)
        try:
            while more := self._socket.recv(4096):
                self._heard += more
        except TimeoutError:
            return False
        except ConnectionError:  # it ended with an order unread
            pass
        return True

    def reports(self) -> dict[str, str]:
        """The keeper's lines so far, by their first word."""
        lines = self._heard.decode(errors="replace").split("\n")
        return {word: rest for word, _, rest in (line.partition(" ") for line in lines)}

    def close(self) -> None:
        _unregister_keeper(self.send)
        self._socket.close()

    def _await_start(self) -> tuple[bytes, int]:
        try:
            data, extras, _, _ = posix.recvmsg(self._socket, 4096, posix.CMSG_SPACE(12))
        except ConnectionError:
            return b"", 0
        if not data.startswith(b"pid "):
            return data, 0
        # In a sandbox the command knows itself by another pid. The kernel tells us ours for it.
        told = [int.from_bytes(credentials[:4], sys.byteorder) for _, _, credentials in extras]
        return data, told[0] if told else int(data.split()[1])


def _enclose(command: "Command", passed: ExitStack) -> tuple[list[str], int | None]:
    """What goes before the keeper's argv, and the Landlock ruleset for its child."""
    if command.confinement is None:
        return [], None
    if command.confinement.backend == "bubblewrap":
        return bubblewrap.prefix(command.confinement), None
    ruleset = landlock.ruleset(command.confinement)
    passed.callback(os.close, ruleset)
    return [], ruleset


def _orders(command: "Command", marker: str, hold: Sequence[int], ruleset: int | None) -> bytes:
    env = {**command.env, MARKER: marker}
    return marshal.dumps(
        (
            [os.fsencode(word) for word in command.argv],
            os.fsencode(os.path.realpath(command.cwd)),
            {os.fsencode(name): os.fsencode(value) for name, value in env.items()},
            command.stdin,
            list(hold),
            ruleset,
            kill_deadline(),
        )
    )


def _keeper_environment(marker: str) -> dict[str, str]:
    """Nothing of the command's. Some interpreters need our library path to start at all."""
    kept = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")
    return {MARKER: marker} | {name: os.environ[name] for name in kept if name in os.environ}


_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_KEEPER_MARGIN = 5.0  # past the grace, before a keeper that does not answer is killed
_LAUNCH_ATTEMPTS = 3


class Exit(Struct, frozen=True):
    """Exactly one is set: the exit code, the fatal signal, or why it could not be started."""

    code: int | None = None
    signal: int | None = None
    error: str | None = None

    @staticmethod
    def of(returncode: int) -> "Exit":
        return Exit(code=returncode) if returncode >= 0 else Exit(signal=-returncode)


def own_command(module: str) -> tuple[str, ...]:
    """Run one of our modules, whatever the folder or the environment would have Python import."""
    return (sys.executable, "-E", "-P", "-m", module)


class ProcessTree:
    """Starts the command under a keeper. Leaving the `with` block ends every descendant.

    The descriptors in `hold` stay open until the whole tree is gone, even if this process is
    killed, and the command never gets them. `marker` names the tree for `sweep`. A command that
    cannot start raises nothing: its `pid` may be 0, and `wait` gives the reason.
    """

    def __init__(
        self, command: "Command", *, hold: Sequence[int] = (), marker: str | None = None
    ) -> None:
        self.marker = marker or os.urandom(16).hex()
        self.pid = 0
        self.lost_keeper = False  # it was killed before it could say how the command ended
        self._exit = Exit()
        self._line: KeeperClient | None = None
        self._lock = threading.Lock()
        self._gone = threading.Event()
        self._drained = self._closed = False
        self._overdue = float("inf")
        self._output, sink = os.pipe()
        self._bell, ringer = os.pipe()  # readable once the tree is gone
        posix.set_blocking(self._output, False)
        self._events = selectors.DefaultSelector()
        self._events.register(self._output, selectors.EVENT_READ)
        self._events.register(self._bell, selectors.EVENT_READ)
        try:
            self._line = self._launch(command, sink, hold)
        except (OSError, ValueError) as error:
            self._exit = Exit(error=str(error))
        # Holding `sink` until the end keeps a command that closes its output from waking readers.
        threading.Thread(target=self._watch, args=(sink, ringer), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def fileno(self) -> int:
        """Readable when there is output (stdout and stderr, merged), or the tree is gone."""
        return int(posix.selector_fileno(self._events))

    def ready(self, timeout: float | None) -> bool:
        """Wait until `read` has something to say."""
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

    def stop(self, grace: float = 3) -> None:
        """Send TERM to every descendant, and KILL after `grace` seconds. Returns at once."""
        with self._lock:
            overdue = time.monotonic() + grace + _KEEPER_MARGIN
            if self._line and overdue < self._overdue:
                self._overdue = overdue
                self._line.send(f"stop {grace:f}\n".encode())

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
                os.close(self._bell)

    def _launch(self, command: "Command", sink: int, hold: Sequence[int]) -> KeeperClient:
        # A sandbox fails to build if a path vanishes under it. Nothing has run then, so try again.
        for _ in range(_LAUNCH_ATTEMPTS):
            line = KeeperClient(command, sink, hold, self.marker)
            if line.pid:
                self.pid = line.pid
                return line
            line.close()
            line.process.wait()
            complaint = (self.read() or b"").decode(errors="replace").strip()
        raise OSError(complaint or "Its keeper died before starting it.")

    def _watch(self, sink: int, ringer: int) -> None:
        try:
            if self._line:
                self._exit = self._outlive(self._line)
        finally:
            with self._lock:
                if self._line:
                    self._line.close()
                self._line = None
                self._gone.set()  # under the lock, so that it is all one step to a reader
                os.close(sink)
                os.close(ringer)

    def _outlive(self, line: KeeperClient) -> Exit:
        while not line.has_ended(within=1.0):
            # An unconfined command can stop its keeper. Only this thread reaps, so the pid is safe.
            overdue = time.monotonic() > self._overdue
            line.process.send_signal(posix.SIGKILL if overdue else posix.SIGCONT)
            if overdue:
                break
        line.process.wait()
        said = line.reports()
        self.lost_keeper = not ("exit" in said or "error" in said)
        if "gone" not in said or sys.platform != "linux":
            kill_orphans(self.marker, session=None if "exit" in said else self.pid)
        if "error" in said:
            return Exit(error=said["error"])
        return Exit.of(int(said["exit"])) if "exit" in said else Exit(signal=int(posix.SIGKILL))
