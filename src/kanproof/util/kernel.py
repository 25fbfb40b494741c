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

# The audit architecture, and the numbers of the calls. Zeros where we do not know them.
_ARCHITECTURE, _SECCOMP, _SOCKET, BIND, _CONNECT = {
    "x86_64": (0xC000003E, 317, 41, 49, 42),
    "aarch64": (0xC00000B7, 277, 198, 200, 203),
}.get(os.uname().machine, (0, 0, 0, 0, 0))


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


def open_listeners(channel: int) -> None:
    """Listen, in this network, at the addresses that come over `channel`, and send each back."""
    import _socket
    import marshal

    for address in marshal.loads(os.read(channel, 1 << 16)):
        try:
            listener = _socket.socket(_socket.AF_INET6 if ":" in address[0] else _socket.AF_INET)
            listener.bind(address)
        except OSError:  # there is no IPv6, or the port is below 1024
            continue
        listener.listen(_socket.SOMAXCONN)
        _send_descriptor(channel, listener.detach())


def delegate_sockets(channel: int) -> None:
    """Have whoever is at the other end of `channel` answer each `bind` and `connect`, for good."""
    import _struct

    load, equals, give = 0x20, 0x15, 0x06
    allow, notify, no_such_protocol = 0x7FFF0000, 0x7FC00000, 0x50000 | 93
    steps = (  # each has how many to skip if equal, and if not
        *((load, 0, 0, 4), (equals, 0, 12, _ARCHITECTURE), (load, 0, 0, 0)),
        *((equals, 11, 0, BIND), (equals, 10, 0, _CONNECT), (equals, 0, 8, _SOCKET)),
        # Landlock does not govern the other protocols over IP, such as multipath TCP.
        *((load, 0, 0, 16), (equals, 1, 0, 2), (equals, 0, 5, 10), (load, 0, 0, 32)),
        *((equals, 3, 0, 0), (equals, 2, 0, 6), (equals, 1, 0, 17)),
        *((give, 0, 0, no_such_protocol), (give, 0, 0, allow), (give, 0, 0, notify)),
    )
    code = ctypes.create_string_buffer(b"".join(_struct.pack("HBBI", *step) for step in steps))
    program = _struct.pack("HP", len(steps), ctypes.addressof(code))
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    set_filter, new_listener, no_interruptions = 1, 1 << 3, 1 << 5
    listener = call("syscall", _SECCOMP, set_filter, new_listener | no_interruptions, program)
    _send_descriptor(channel, listener)


def _send_descriptor(channel: int, descriptor: int) -> None:
    import _socket

    sender = _socket.socket(fileno=channel)
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor.to_bytes(4, sys.byteorder))
    sender.sendmsg([b"."], [rights])
    sender.detach()
    os.close(descriptor)


def socket_protocol(path: str) -> bytes:
    """Such as `TCPv6`, for a descriptor's entry in /proc."""
    if sys.platform == "linux":
        return os.getxattr(path, "system.sockprotoname")
    return b""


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
