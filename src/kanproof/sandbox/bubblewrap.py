"""Confinement by mounts: a read-only view of the machine, and a process table of its own."""

import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

from kanproof.sandbox import environment
from kanproof.sandbox.policy import SHARED_LIMITS, Access, SandboxPolicy, Wrapper

# The keeper is pid 1: it sees the true exit status, and the kernel ends the rest when it goes.
_ISOLATION = (
    *("--unshare-pid", "--unshare-ipc", "--as-pid-1"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_TMP = Path("/tmp")
_MOST_TMP_ENTRIES = 128  # each is a mount, and bubblewrap's time grows with their square


class Bubblewrap:
    name = "bubblewrap"
    limits = SHARED_LIMITS

    def unavailable_reason(self) -> str | None:
        program = shutil.which("bwrap")
        return _probe(program) if program else "bwrap is not installed"

    def wrap(self, policy: SandboxPolicy, after_start: ExitStack) -> Wrapper:
        program = shutil.which("bwrap") or "bwrap"
        return Wrapper(prefix=(program, *_ISOLATION, *_mount_options(policy), "--"))


@cache
def _probe(program: str) -> str | None:
    """Being installed is not enough: containers and AppArmor often forbid its namespaces."""
    argv = (program, *_ISOLATION, "/bin/sh", "-c", ":")
    try:
        trial = subprocess.run(argv, input=b"", capture_output=True, env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip() or f"bwrap exited {trial.returncode}"


def _mount_options(policy: SandboxPolicy) -> list[str]:
    argv = _scratch_tmp(policy)
    for device in environment.gpu_devices():
        argv += ["--dev-bind", device, device]
    remounts = []
    for path, access in sorted(_mounts(policy).items()):
        if access != "hidden":
            argv += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
        elif path.is_dir():
            argv += ["--tmpfs", str(path)]
            remounts += ["--remount-ro", str(path)]  # last, once what it re-opens is mounted in it
        else:
            argv += ["--ro-bind", os.devnull, str(path)]  # mounted without devices: unopenable
    for link, target in policy.links.items():
        if policy.access(Path(link)) == "hidden":
            argv += ["--symlink", target, link]
    return [*argv, *remounts]


def _mounts(policy: SandboxPolicy) -> dict[Path, Access]:
    mounts: dict[Path, Access] = {}
    for name, access in policy.rules.items():
        path = Path(name)
        if not os.path.exists(path) or access == policy.access(path.parent) == "hidden":
            continue
        mounts[path] = access
        if access != "write":
            # A mount cannot be renamed. Otherwise, moving a folder would carry what it guards
            # out from under the next run's rules.
            mounts |= {up: "write" for up in path.parents if policy.access(up) == "write"}
    return mounts


def _scratch_tmp(policy: SandboxPolicy) -> list[str]:
    """Many programs ignore TMPDIR. Give them a /tmp to write, with the real one's entries in it."""
    if _TMP.is_symlink() or not os.access(_TMP, os.R_OK) or policy.access(_TMP) != "read":
        return []
    entries = list(_TMP.iterdir())
    if len(entries) > _MOST_TMP_ENTRIES:
        return []
    argv = ["--tmpfs", str(_TMP)]
    for entry in entries:
        with suppress(OSError):  # it has just been removed
            if entry.is_symlink():
                argv += ["--symlink", os.readlink(entry), str(entry)]
            elif str(entry) not in policy.rules:
                argv += ["--ro-bind-try", str(entry), str(entry)]
    return argv
