"""The last resort for a tree whose keeper was killed: find it by a mark in its environment."""

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from kanproof.system import posix

if TYPE_CHECKING:
    from psutil import Process

MARKER = "KANPROOF_TREE"
_PATIENCE = 10.0  # a process stuck in the kernel dies when it comes out, and runs no more


def sweep(marker: str, *, session: int | None = None) -> int:
    """Kill each process with this very marker or in `session`, and their descendants.

    Returns how many there were, once they are dead.
    """
    import psutil

    killed: set[Process] = set()
    deadline = time.monotonic() + _PATIENCE
    while (found := _members(marker, session, killed)) and time.monotonic() < deadline:
        for process in found:
            with suppress(psutil.Error):
                process.kill()  # psutil refuses if the pid has been reused
        killed |= found
        time.sleep(0.005)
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
