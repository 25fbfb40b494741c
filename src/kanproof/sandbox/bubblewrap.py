"""Confinement by mounts: only what is open exists, and the process table is its own."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from kanproof.sandbox import environment, hosts
from kanproof.sandbox.policy import SHARED_LIMITS, Access, Network, SandboxPolicy, Wrapper, real

# The keeper is pid 1: it sees the true exit status, and the kernel ends the rest when it goes.
_ISOLATION = ("--unshare-pid", "--unshare-ipc", "--as-pid-1", "--cap-drop", "ALL")
_SCRATCH = ("/tmp", "/var/tmp")  # many programs ignore TMPDIR


class Bubblewrap:
    name = "bubblewrap"
    platform = "linux"
    has_namespaces = True

    @property
    def cure(self) -> str:
        if not shutil.which("bwrap"):
            return "Install bubblewrap, as with `apt install bubblewrap`."
        return (
            "Allow bwrap its namespaces: on Ubuntu, with `sudo sysctl "
            "kernel.apparmor_restrict_unprivileged_userns=0` or an AppArmor profile that grants it "
            "`userns`; in Docker, with `--security-opt` for each of seccomp=unconfined, "
            "apparmor=unconfined and systempaths=unconfined."
        )

    limits = SHARED_LIMITS

    def unavailable_reason(self) -> str | None:
        return None if shutil.which("bwrap") else "bwrap is not installed"

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        program = shutil.which("bwrap") or "bwrap"
        options, descriptors = _network_options(policy.network, after_start)
        prefix = (program, *_ISOLATION, *_mount_options(policy), *options, "--")
        return Wrapper(prefix=prefix, prefix_fds=descriptors, loopback="namespace")


def _network_options(
    network: Network | None, after_start: ExitStack
) -> tuple[list[str], tuple[int, ...]]:
    """There is no DNS inside, so a hosts file leads each forwarded name to its listener."""
    if network is None:
        return [], ()
    inside = hosts.loopback_addresses(network.forwarded).items()
    lines = [f"{at} {host.name}\n" for host, at in inside if host.name != hosts.LOCAL]
    if not lines:
        return ["--unshare-net"], ()
    original = real("/etc/hosts")
    file = after_start.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    # Without the name's own lines, which a resolver would try too.
    names = {host.name.encode() for host in network.forwarded} - {hosts.LOCAL.encode()}
    others = (
        line for line in original.read_bytes().splitlines() if not names & {*line.split()[1:2]}
    )
    file.write("".join(lines).encode() + b"\n".join(others) + b"\n")
    file.seek(0)
    return ["--unshare-net", "--ro-bind-data", str(file.fileno()), str(original)], (file.fileno(),)


def _mount_options(policy: SandboxPolicy) -> list[str]:
    steps = [(Path("/dev"), ["--dev", "/dev"]), (Path("/proc"), ["--proc", "/proc"])]
    steps += [(Path(it), ["--tmpfs", it]) for it in _SCRATCH if policy.access(it) == "hidden"]
    steps += [(Path(it), ["--dev-bind", it, it]) for it in environment.gpu_devices()]
    mounts = _mounts(policy)
    empty = [] if Path("/") in mounts else ["/"]
    for path, access in mounts.items():
        name = str(path)
        if access != "hidden":
            steps.append((path, ["--bind" if access == "write" else "--ro-bind", name, name]))
        elif path.is_dir():
            steps.append((path, ["--tmpfs", name]))
            empty.append(name)
        else:
            steps.append((path, ["--ro-bind", os.devnull, name]))  # without devices: unopenable
    if (home := real("~")).is_dir():
        steps.append((home, ["--dir", str(home)]))
    for link, target in policy.links.items():
        if policy.access(link) == "hidden" and not link.startswith(("/dev/", "/proc/")):
            steps.append((Path(link), ["--symlink", target, link]))
    steps.sort(key=lambda step: step[0].parts)
    # Last, once all that they hold is mounted in them.
    remounts = (word for name in empty for word in ("--remount-ro", name))
    return [*(word for _, words in steps for word in words), *remounts]


def _mounts(policy: SandboxPolicy) -> dict[Path, Access]:
    mounts: dict[Path, Access] = dict.fromkeys(policy.pinned_folders(), "write")
    for name, access in policy.rules.items():
        if not os.path.exists(name):
            continue
        if access != "hidden" or policy.access(os.path.dirname(name)) != "hidden":
            mounts[Path(name)] = access
        for scratch in (folder for folder in _SCRATCH if name.startswith(f"{folder}/")):
            # Otherwise a write beside a workspace in /tmp would succeed, and vanish.
            top = Path(scratch, Path(name).relative_to(scratch).parts[0])
            if policy.access(top) == "hidden" and top.is_dir():
                mounts[top] = "hidden"
    return mounts
