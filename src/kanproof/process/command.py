"""Running a command: to its end with a deadline and a capped log, or detached."""

import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kanproof.model.limits import KIB
from kanproof.model.text import printable
from kanproof.process.process_tree import POLL_SECONDS, Command, Exit, ProcessTree
from kanproof.process.resources import Overrun
from kanproof.util.logs import CappedLog, read_log
from kanproof.util.secrets import Masker, mask

__all__ = ["TAIL_BYTES", "Command", "Finished", "run", "shell", "spawn_detached"]

TAIL_BYTES = 16 * KIB


class Finished(Struct, frozen=True):
    exit: Exit
    timed_out: bool
    cancelled: bool
    tail: str  # the end of the output, masked and printable
    log_digest: str  # SHA-256 of the stored log; of no bytes where none was asked for
    seconds: float
    lost_keeper: bool = False  # it was killed, so nothing is known of how the command would end
    refused_hosts: tuple[str, ...] = ()
    overrun: Overrun | None = None

    @property
    def succeeded(self) -> bool:
        """A command that was told to stop can still exit 0, which is no success."""
        return self.exit.code == 0 and not (self.timed_out or self.cancelled or self.overrun)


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
    masker, tail, next_check = Masker(command.secrets), b"", 0.0

    def keep(masked: bytes) -> None:
        nonlocal tail
        tail = (tail + masked)[-TAIL_BYTES:]
        if stored:
            stored.write(masked)

    def stop_reason() -> Literal["cancelled", "timed_out"] | None:
        nonlocal next_check
        if (now := time.monotonic()) < next_check:  # `cancelled` may be slow, and output fast
            return None
        next_check = now + POLL_SECONDS / 2
        if cancelled and cancelled():
            return "cancelled"
        return "timed_out" if now >= started + timeout else None

    with (
        CappedLog(log) if log else nullcontext() as stored,
        ProcessTree(command, hold=hold) as tree,
    ):
        stop = tree.relay(lambda output: keep(masker.feed(output)), stop_reason)
        if error := tree.wait().error:
            keep(masker.feed(f"Could not start: {error}\n".encode()))
        keep(masker.finish())
    return Finished(
        exit=tree.wait(),
        timed_out=stop == "timed_out",
        cancelled=stop == "cancelled",
        # Dropping colour codes can join the halves of a secret, so mask once more.
        tail=mask(printable(tail.decode(errors="replace")), command.secrets),
        log_digest=hashlib.sha256(read_log(log) if log else b"").hexdigest(),
        seconds=time.monotonic() - started,
        refused_hosts=tuple(mask(host, command.secrets) for host in tree.refused_hosts),
        lost_keeper=tree.lost_keeper and not (stop or tree.overrun),
        overrun=tree.overrun,
    )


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
