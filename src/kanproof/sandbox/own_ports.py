"""A private loopback where there are no namespaces.

Landlock forbids the command every TCP `bind` and `connect`, and seccomp passes those calls to us.
We make them in its stead, on loopback addresses that are this command's alone. A call that we let
go on meets Landlock, so changing its arguments after we have read them gains nothing.
"""

import errno
import fcntl
import os
import select
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kanproof.sandbox import hosts
from kanproof.sandbox.policy import Network
from kanproof.util import kernel

_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103  # see seccomp_unotify(2)
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_GO_ON = _AT_THIS_NUMBER = 1
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_FAMILIES = {b"TCP\0": socket.AF_INET, b"TCPv6\0": socket.AF_INET6}


class OwnPorts:
    def __init__(self, network: Network, on_refusal: Callable[[str], None]) -> None:
        self._network, self._on_refusal = network, on_refusal
        prefix = "127.{}.{}.".format(*(1 + byte % 254 for byte in os.urandom(2)))
        last = 2 + 2 * (os.urandom(1)[0] % 126)
        self.addresses = (f"{prefix}{last}", f"{prefix}{last + 1}")  # for IPv4, and for IPv6
        self._bound: set[tuple[str, int]] = set()

    def answer_next(self, notifications: int) -> bool:
        """Take one call, if there is one. False once the command's processes are all gone."""
        waiting = select.poll()
        waiting.register(notifications, select.POLLIN)
        events = sum(event for _, event in waiting.poll(0))
        if events & select.POLLIN:
            call = bytearray(_NOTIFICATION.size)
            fcntl.ioctl(notifications, _RECEIVE, call)
            arguments = (os.dup(notifications), *_NOTIFICATION.unpack(call))
            threading.Thread(target=self._answer, args=arguments, daemon=True).start()
        return not events & select.POLLHUP

    def _answer(self, notifications: int, key: int, thread: int, *call: int) -> None:
        _, number, _, _, descriptor, pointer, *_ = call
        descriptor &= 0xFFFFFFFF
        failure, flags = 0, _GO_ON
        with suppress(OSError, LookupError, ValueError):  # it is not TCP, or not to be read
            path = f"/proc/{thread}/fd/{descriptor}"
            family = _FAMILIES[kernel.socket_protocol(path)]
            address, port = _read_address(thread, pointer, family)
            with _borrow(thread, descriptor) or _replace(
                notifications, key, thread, descriptor, family
            ) as theirs:
                flags = 0
                act = self._bind if number == kernel.BIND else self._connect
                try:
                    act(theirs, address, port)
                except OSError as error:
                    failure = error.errno or errno.EIO
        with suppress(OSError):  # it has been killed
            fcntl.ioctl(notifications, _SEND, struct.pack("=QqiI", key, 0, -failure, flags))
        os.close(notifications)

    def _bind(self, theirs: socket.socket, address: str, port: int) -> None:
        if not _is_loopback(address):
            raise OSError(errno.EADDRNOTAVAIL, address)
        own = self.addresses[theirs.family == socket.AF_INET6]
        theirs.bind((_spelled_for(theirs, own), port))
        self._bound.add((own, theirs.getsockname()[1]))

    def _connect(self, theirs: socket.socket, address: str, port: int) -> None:
        target = _spelled_for(theirs, self._destination(address, port))
        if failure := theirs.connect_ex((target, port)):
            raise OSError(failure, address)

    def _destination(self, address: str, port: int) -> str:
        if _is_loopback(address):
            for own in self.addresses[:: -1 if ":" in address else 1]:
                if (own, port) in self._bound:
                    return own
            if port == self._network.proxy_port:
                return "127.0.0.1"
        address = "127.0.0.1" if address == "0.0.0.0" else address
        for host in self._network.forwarded:
            with suppress(socket.gaierror):
                is_wanted = host.port == port and hosts.may_dial(host, address)
                if is_wanted and address in hosts.resolve(host.name):
                    return address
        if _is_loopback(address):
            raise OSError(errno.ECONNREFUSED, address)
        self._on_refusal(hosts.written(address, port))
        raise OSError(errno.ENETUNREACH, address)


def _is_loopback(name: str) -> bool:
    address = hosts.as_address(name)
    return address is not None and (address.is_loopback or address.is_unspecified)


def _spelled_for(theirs: socket.socket, address: str) -> str:
    if theirs.family == socket.AF_INET or ":" in address:
        return address
    with suppress(OSError):  # it is bound already
        theirs.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
    return f"::ffff:{address}"


def _read_address(thread: int, pointer: int, family: int) -> tuple[str, int]:
    start, end = (4, 8) if family == socket.AF_INET else (8, 24)
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        memory.seek(pointer)
        raw = memory.read(end)
    if raw[:2] != struct.pack("=H", family):
        raise ValueError(raw)
    return str(hosts.as_address(socket.inet_ntop(family, raw[start:]))), int.from_bytes(raw[2:4])


def _borrow(thread: int, descriptor: int) -> socket.socket | None:
    """Duplicate the command's socket. None where that is forbidden, as by default in Docker."""
    with suppress(OSError):
        process = kernel.call("syscall", _PIDFD_OPEN, int(_field(f"{thread}/status", "Tgid")), 0)
        try:
            return socket.socket(
                fileno=kernel.call("syscall", _PIDFD_GETFD, process, descriptor, 0)
            )
        finally:
            os.close(process)
    return None


def _replace(
    notifications: int, key: int, thread: int, descriptor: int, family: int
) -> socket.socket:
    """Give the command a new socket in place of its own. Options that it had set are lost."""
    flags = int(_field(f"{thread}/fdinfo/{descriptor}", "flags"), 8)
    new = socket.socket(family)
    new.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    os.set_blocking(new.fileno(), not flags & os.O_NONBLOCK)
    request = (key, _AT_THIS_NUMBER, new.fileno(), descriptor, flags & os.O_CLOEXEC)
    fcntl.ioctl(notifications, _ADD_DESCRIPTOR, struct.pack("=QIIII", *request))
    return new


def _field(file: str, name: str) -> bytes:
    return Path("/proc", file).read_bytes().partition(f"\n{name}:".encode())[2].split()[0]
