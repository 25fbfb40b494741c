"""Confinement on macOS, by a profile for `sandbox-exec`. In a profile, the last rule wins."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from kanproof.model.text import as_toml
from kanproof.sandbox.policy import Network, SandboxPolicy, Wrapper

_PROGRAM = "/usr/bin/sandbox-exec"  # never one from PATH

# No service here holds the keychain or the clipboard, or starts a program outside the sandbox.
_BASE = r"""(version 1)
(deny default)
(allow process-exec process-fork sysctl-read ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-read-metadata)
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd")
  (global-name "com.apple.trustd.agent")
  (global-name "com.apple.PowerManagement.control"))
(allow file-read* file-write-data file-ioctl
  (regex #"^/dev/(null|zero|u?random|tty|ptmx|dtracehelper|fd(/[0-9]+)?)$"))
(allow file-read* file-write-data file-ioctl
  (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow system-socket (socket-domain AF_UNIX))"""
_OPEN_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.DNSConfiguration")
  (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.networkd"))"""


class Seatbelt:
    name = "seatbelt"
    platform = "darwin"
    has_namespaces = False
    cure = "Seatbelt cannot start inside another sandbox, so run Kanproof from a plain terminal."
    limits = (
        "Commands can still see which files exist, and signal their keeper. They have no /tmp, "
        "and listen only on the localhost ports in `network`, which they share with other cards."
    )

    def unavailable_reason(self) -> str | None:
        return None if os.path.exists(_PROGRAM) else f"{_PROGRAM} is missing"

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        return Wrapper(prefix=(_PROGRAM, "-p", profile(policy)))


def profile(policy: SandboxPolicy) -> str:
    return "\n".join((_BASE, *_file_rules(policy), *_network_rules(policy.network)))


def _file_rules(policy: SandboxPolicy) -> Iterator[str]:
    """Each rule names the same operations, since a wildcard does not undo a narrower rule."""
    above: set[Path] = set()
    for path, access in sorted((Path(name), access) for name, access in policy.rules.items()):
        below = f"(subpath {as_toml(str(path))})"
        reading = "deny" if access == "hidden" else "allow"
        writing = "allow" if access == "write" else "deny"
        yield f"({reading} file-read-data file-read-xattr file-map-executable {below})"
        yield f"({reading} network-outbound (remote unix-socket {below}))"
        yield f"({writing} file-write* {below})"
        yield f"({writing} network-bind network-inbound (local unix-socket {below}))"
        above.update(path.parents if access != "hidden" else ())
    for folder in sorted(above):  # `getcwd` and Python's imports list these
        yield f"(allow file-read-data (literal {as_toml(str(folder))}))"
    for folder in sorted(policy.pinned_folders()):
        yield f"(deny file-write-unlink (literal {as_toml(str(folder))}))"


def _network_rules(network: Network | None) -> Iterator[str]:
    """The loopback is the host's, so a command uses only the ports that it is given."""
    if network is None:
        yield _OPEN_NETWORK
        return
    forwarded = [host.port for host in network.forwarded if host.name == "localhost"]
    for port in forwarded:
        yield f'(allow network-bind network-inbound (local ip "localhost:{port}"))'
    for port in filter(None, (network.proxy_port, *forwarded)):
        yield f'(allow network-outbound (remote ip "localhost:{port}"))'
