"""Running a command to its end, with a deadline and a capped log.

Starting a process that outlives its starter.
"""

import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from kanproof.model.limits import KIB
from kanproof.model.text import printable
from kanproof.process.process_tree import Exit, ProcessTree
from kanproof.sandbox.policy import SandboxPolicy
from kanproof.util.logs import CappedLog, read_log
from kanproof.util.secrets import Masker, mask

TAIL_BYTES = 16 * KIB
_CANCEL_POLL = 0.1


class Command(Struct, frozen=True):
    """`env` is the whole environment. `secrets` are masked in what is kept of the output."""

    argv: tuple[str, ...]
    cwd: Path
    env: dict[str, str]
    stdin: bytes = b""
    confinement: SandboxPolicy | None = None
    secrets: tuple[str, ...] = ()


class Finished(Struct, frozen=True):
    exit: Exit
    timed_out: bool
    cancelled: bool
    tail: str  # the end of the output, masked and printable
    log_digest: str  # SHA-256 of the stored log; of no bytes where none was asked for
    seconds: float
    lost_keeper: bool = False  # it was killed, so nothing is known of how the command would end

    @property
    def succeeded(self) -> bool:
        """A command that was told to stop can still exit 0, which is no success."""
        return self.exit.code == 0 and not self.timed_out and not self.cancelled


def shell(line: str) -> tuple[str, ...]:
    return ("/bin/sh", "-c", line)


def run(
    command: Command,
    *,
    timeout: float,
    log: Path | None = None,
    cancelled: Callable[[], bool] | None = None,
    hold: Sequence[int] = (),
) -> Finished:
    """Returns once the command and all its descendants are gone. `log` is written afresh."""
    started = time.monotonic()
    watch = _Watch(started + timeout, cancelled)
    tail = b""
    with ExitStack() as stack:
        stored = stack.enter_context(CappedLog(log)) if log else None
        tree = stack.enter_context(ProcessTree(command, hold=hold))
        for chunk in _output(tree, watch, Masker(command.secrets)):
            tail = (tail + chunk)[-TAIL_BYTES:]
            if stored:
                stored.write(chunk)
    return Finished(
        exit=tree.wait(),
        timed_out=watch.timed_out,
        cancelled=watch.cancelled,
        # Dropping colour codes can join the halves of a secret, so mask once more.
        tail=mask(printable(tail.decode(errors="replace")), command.secrets),
        log_digest=hashlib.sha256(read_log(log) if log else b"").hexdigest(),
        seconds=time.monotonic() - started,
        lost_keeper=tree.lost_keeper and not (watch.timed_out or watch.cancelled),
    )


class _Watch:
    """Remembers the first reason to stop."""

    def __init__(self, deadline: float, cancel: Callable[[], bool] | None) -> None:
        self._deadline = deadline
        self._cancel = cancel
        self._next_look = 0.0
        self.timed_out = self.cancelled = False

    def says_stop(self) -> bool:
        now = time.monotonic()
        if not (self.timed_out or self.cancelled) and now >= self._next_look:
            self._next_look = now + _CANCEL_POLL / 2  # however fast the output comes
            self.cancelled = bool(self._cancel and self._cancel())
            self.timed_out = not self.cancelled and now >= self._deadline
        return self.timed_out or self.cancelled


def _output(tree: ProcessTree, watch: _Watch, masker: Masker) -> Iterator[bytes]:
    while (chunk := tree.read()) is not None:
        yield masker.feed(chunk)
        if watch.says_stop():
            tree.stop()
        tree.ready(_CANCEL_POLL)
    if error := tree.wait().error:
        yield masker.feed(f"Could not start: {error}\n".encode())
    yield masker.finish()


def spawn_detached(
    argv: Sequence[str],
    *,
    stdin: bytes,
    stderr: Path,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """Start it in a session of its own, holding none of the caller's pipes or its terminal.

    Its input is a nameless file, not a pipe: it gets all of it even if the caller dies at once,
    and the caller never waits for it to read. Poll the result, or it will linger as a zombie.
    """
    stderr.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=stderr.parent) as source, stderr.open("ab") as errors:
        source.write(stdin)
        source.seek(0, os.SEEK_SET)
        return subprocess.Popen(
            argv,
            stdin=source,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
