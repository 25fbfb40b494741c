"""A command and all its descendants, owned as one thing."""

import os
import selectors
import sys
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from kanproof.system import posix
from kanproof.system.launch import KeeperLine
from kanproof.system.sweeps import sweep

if TYPE_CHECKING:
    from kanproof.system.commands import Command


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
        self._line: KeeperLine | None = None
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

    def _launch(self, command: "Command", sink: int, hold: Sequence[int]) -> KeeperLine:
        # A sandbox fails to build if a path vanishes under it. Nothing has run then, so try again.
        for _ in range(_LAUNCH_ATTEMPTS):
            line = KeeperLine(command, sink, hold, self.marker)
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

    def _outlive(self, line: KeeperLine) -> Exit:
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
            sweep(self.marker, session=None if "exit" in said else self.pid)
        if "error" in said:
            return Exit(error=said["error"])
        return Exit.of(int(said["exit"])) if "exit" in said else Exit(signal=int(posix.SIGKILL))
