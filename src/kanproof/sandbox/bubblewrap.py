"""Confinement by mounts: a read-only view of the machine, and a process table of its own."""

import os
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

from kanproof.sandbox import environment
from kanproof.sandbox.policy import SHARED_LIMITS, Access, SandboxPolicy

# The keeper is pid 1: it sees the true exit status, and the kernel ends the rest when it goes.
_ISOLATION = (
    *("--unshare-pid", "--unshare-ipc", "--as-pid-1"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_TMP = Path("/tmp")
_MOST_TMP_ENTRIES = 128  # each is a mount, and bubblewrap's time grows with their square


def unavailable_reason() -> str | None:
    """Why bubblewrap cannot be used here, if it cannot."""
    program = shutil.which("bwrap")
    return _try_out(program) if program else "bwrap is not installed"


def limits() -> str:
    return SHARED_LIMITS


@cache
def _try_out(program: str) -> str | None:
    """Being installed is not enough: containers and AppArmor often forbid its namespaces."""
    argv = (program, *_ISOLATION, "/bin/sh", "-c", ":")
    try:
        trial = subprocess.run(argv, input=b"", capture_output=True, env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if trial.returncode == 0:
        return None
    return trial.stderr.decode(errors="replace").strip() or f"bwrap exited {trial.returncode}"


def prefix(confinement: SandboxPolicy) -> list[str]:
    """The arguments that go before a command to confine it."""
    argv = [shutil.which("bwrap") or "bwrap", *_ISOLATION, *_scratch_tmp(confinement)]
    for device in environment.gpu_devices():
        argv += ["--dev-bind", device, device]
    covers = []
    for path, access in sorted(_mounts(confinement).items()):
        if access != "hidden":
            argv += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
        elif path.is_dir():
            argv += ["--tmpfs", str(path)]
            covers += ["--remount-ro", str(path)]  # last, once what it re-opens is mounted in it
        else:
            argv += ["--ro-bind", os.devnull, str(path)]  # mounted without devices: unopenable
    for link, target in confinement.links.items():
        if confinement.access(Path(link)) == "hidden":
            argv += ["--symlink", target, link]
    return [*argv, *covers, "--"]


def _mounts(confinement: SandboxPolicy) -> dict[Path, Access]:
    mounts: dict[Path, Access] = {}
    for name, access in confinement.rules.items():
        path = Path(name)
        if not os.path.exists(path) or access == confinement.access(path.parent) == "hidden":
            continue
        mounts[path] = access
        if access != "write":
            # A mount cannot be renamed. Otherwise, moving a folder would carry what it guards
            # out from under the next run's rules.
            mounts |= {up: "write" for up in path.parents if confinement.access(up) == "write"}
    return mounts


def _scratch_tmp(confinement: SandboxPolicy) -> list[str]:
    """Many programs ignore TMPDIR. Give them a /tmp to write, with the real one's entries in it."""
    if _TMP.is_symlink() or not os.access(_TMP, os.R_OK) or confinement.access(_TMP) != "read":
        return []
    entries = list(_TMP.iterdir())
    if len(entries) > _MOST_TMP_ENTRIES:
        return []
    argv = ["--tmpfs", str(_TMP)]
    for entry in entries:
        with suppress(OSError):  # it has just been removed
            if entry.is_symlink():
                argv += ["--symlink", os.readlink(entry), str(entry)]
            elif str(entry) not in confinement.rules:
                argv += ["--ro-bind-try", str(entry), str(entry)]
    return argv
