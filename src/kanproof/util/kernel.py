"""What the keeper needs from the kernel beyond POSIX. Linux has it all; elsewhere it degrades.

Every keeper imports this, so it imports next to nothing.
"""

import ctypes
import os
import sys
import time

LINUX = sys.platform == "linux"

if sys.platform == "linux":
    NAME_ONLY = os.O_PATH | os.O_NOFOLLOW  # needs no access, and drops no lock when closed
else:
    NAME_ONLY = os.O_RDONLY

_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
_SIGKILL = 9
_PIDFD_SEND_SIGNAL, _LANDLOCK_RESTRICT_SELF = 424, 446
_CAPABILITY_VERSION_3 = 0x20080522


def call(function: str, *arguments: int | bytes | None) -> int:
    """Call the C library, and raise its failure as an OSError."""
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent dies, so that none gets away."""
    if LINUX:
        call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with(parent: int) -> None:
    """Be killed when the thread of `parent` that started this process ends, as it may have."""
    if LINUX:
        call("prctl", _PR_SET_PDEATHSIG, _SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)


def uptime() -> float:
    """A clock that nobody sets, that all processes share, and that runs on during a suspend."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


def refuse_inspection() -> None:
    """Keep other processes of this user out of our memory and descriptors."""
    if LINUX:
        call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)


def enter_landlock(ruleset: int) -> None:
    """Give up root's capabilities, and all that the ruleset does not allow, for good."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", _CAPABILITY_VERSION_3.to_bytes(4, sys.byteorder) + bytes(4), bytes(24))
    call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)


def descendants() -> list[tuple[int, int, bytes]]:
    """The pid, parent and start time of each process below this one, parents first."""
    children: dict[int, list[tuple[int, int, bytes]]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            parent, started = _read_stat(f"/proc/{pid}/stat")
        except OSError:
            continue
        children.setdefault(parent, []).append((pid, parent, started))
    found = children.pop(os.getpid(), [])
    for pid, _, _ in found:
        found.extend(children.pop(pid, ()))
    return found


def signal_exactly(pid: int, started: bytes, number: int) -> None:
    """Signal the process that started then, and never a later one that was given its pid."""
    handle = os.open(f"/proc/{pid}", os.O_RDONLY)
    try:
        if _read_stat("stat", handle)[1] == started:
            # Not signal.pidfd_send_signal: portable builds of Python lack it.
            call("syscall", _PIDFD_SEND_SIGNAL, handle, number, None, 0)
    finally:
        os.close(handle)


def _read_stat(path: str, folder: int | None = None) -> tuple[int, bytes]:
    handle = os.open(path, os.O_RDONLY, dir_fd=folder)
    try:
        fields = os.read(handle, 4096).rpartition(b")")[2].split()  # the name may hold anything
    finally:
        os.close(handle)
    return int(fields[1]), fields[19]
