"""Confinement by Landlock, which needs no privilege and no namespaces.

Landlock can only allow, and what it allows for a folder holds for all below it. So a folder
with something stricter inside is not allowed as a whole: its other entries are, one by one.
"""

import os
import stat
import struct
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from kanproof.sandbox import environment, hosts
from kanproof.sandbox.policy import SHARED_LIMITS, Access, Network, SandboxPolicy, Wrapper
from kanproof.util import kernel

_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION = _PATH_BENEATH = 1
_NET_PORT, _DNS_PORT = 2, 53
_TCP, _BIND_UDP, _SEND_UDP = 3, 4, 8
_WITH_TCP, _WITH_UDP = 4, 10

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_TRUNCATE, _DEVICE_IOCTL, _CONNECT = 1 << 14, 1 << 15, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL | _CONNECT
_RIGHTS: dict[Access, int] = {"hidden": 0, "read": _EXECUTE | _READ_FILE | _CONNECT, "write": -1}
_ABSTRACT_SOCKETS_AND_SIGNALS = 3

# The version that brought each feature. Before the first, files could not change folders.
_OLDEST, _WITH_TRUNCATE, _WITH_IOCTL, _WITH_SCOPES, _WITH_CONNECT = 2, 3, 5, 6, 9

# Root owns the disks' devices, and could read any file through them.
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")
_DEVICE_RULES: dict[str, Access] = {"/dev": "hidden", "/proc": "read"}
_DEVICE_RULES.update((f"/dev/{name}", "write") for name in _DEVICES)


@cache
def version() -> int:
    """The kernel's Landlock ABI, or 0."""
    if kernel.LINUX:
        with suppress(OSError):
            return kernel.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
    return 0


class Landlock:
    name = "landlock"
    platform = "linux"
    has_namespaces = False
    cure = "Landlock needs Linux 5.19 or newer, with `landlock` in its `lsm=` boot option."

    @property
    def limits(self) -> str:
        gaps = ["list hidden folders", "change files' modes and times", "use /dev/shm and /dev/pts"]
        for since, gap in (
            (_WITH_TRUNCATE, "truncate files"),
            (_WITH_TCP, "get past the proxy if they set out to"),
            (_WITH_UDP, "use UDP"),
            (_WITH_SCOPES, "signal your other processes"),
            (_WITH_CONNECT, "connect to any of your Unix sockets"),
        ):
            if version() < since:
                gaps.append(gap)
        return (
            f"{SHARED_LIMITS} Commands can still {', '.join(gaps)}, and see other processes' "
            "command lines. They have no /tmp, only $TMPDIR."
        )

    def unavailable_reason(self) -> str | None:
        if version() < _OLDEST:
            return "Landlock needs Linux 5.19 or newer, with it enabled"
        if not kernel.BIND:
            return "Landlock's private ports need an x86-64 or ARM64 processor"
        return None

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        ruleset = _create_ruleset(policy)
        after_start.callback(os.close, ruleset)
        return Wrapper(before_exec={kernel.enter_landlock.__name__: ruleset}, loopback="seccomp")


def _create_ruleset(policy: SandboxPolicy) -> int:
    handled = _known_rights()
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version() >= _WITH_SCOPES else 0
    ports = _TCP * (version() >= _WITH_TCP) + (_BIND_UDP | _SEND_UDP) * (version() >= _WITH_UDP)
    attributes = struct.pack("=QQQ", handled, ports if policy.network else 0, scopes)
    descriptor = kernel.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    if ports & _SEND_UDP and policy.network and _needs_dns(policy.network):
        for rule in (struct.pack("=QQ", _BIND_UDP, 0), struct.pack("=QQ", _SEND_UDP, _DNS_PORT)):
            kernel.call("syscall", _ADD_RULE, descriptor, _NET_PORT, rule, 0)
    given: dict[str, Access] = dict.fromkeys(environment.gpu_devices(), "write")
    whole = SandboxPolicy(_DEVICE_RULES | given | policy.rules)
    # Every folder can be listed, or nothing above a hidden path could be: not even `/`.
    for path, rights in (("/", _READ_DIR), *_grants(whole, Path("/"))):
        with suppress(OSError):  # what has gone, or cannot be reached, stays forbidden
            _allow(descriptor, path, rights & handled)
    return descriptor


def _needs_dns(network: Network) -> bool:
    """A client that knows nothing of proxies looks its host up itself."""
    names = {host.name for host in network.forwarded} - {hosts.LOCAL}
    return not all(map(hosts.as_address, names))


def _known_rights() -> int:
    later = ((_WITH_TRUNCATE, _TRUNCATE), (_WITH_IOCTL, _DEVICE_IOCTL), (_WITH_CONNECT, _CONNECT))
    return _TRUNCATE - 1 + sum(right for since, right in later if version() >= since)


def _grants(policy: SandboxPolicy, path: Path) -> Iterator[tuple[str, int]]:
    """The rights of `path` and everything below it."""
    own = shared = _RIGHTS[policy.access(path)]
    inside = os.path.join(path, "")
    branches = set()
    for ruled, access in policy.rules.items():
        if ruled.startswith(inside) and ruled != inside:
            branches.add(ruled.removeprefix(inside).partition("/")[0])
            if os.path.exists(ruled):
                shared &= _RIGHTS[access]
    if shared:
        yield str(path), shared
    if shared != own:
        with suppress(OSError):
            yield from ((inside + name, own) for name in os.listdir(path) if name not in branches)
    for name in branches:
        yield from _grants(policy, path / name)


def _allow(ruleset: int, path: str, rights: int) -> None:
    # Not followed: what a link points to has rules of its own.
    handle = os.open(path, kernel.NAME_ONLY)
    try:
        if not stat.S_ISDIR(os.fstat(handle).st_mode):
            rights &= _FOR_FILES
        rule = struct.pack("=Qi", rights, handle)
        kernel.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    finally:
        os.close(handle)
