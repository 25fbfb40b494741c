"""Measuring what a process tree uses, from outside it and with no privilege."""

import ctypes
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from kanproof.util import kernel

_FOOTPRINT, _RUSAGE_WORDS = 9, 12  # in macOS's rusage_info_v0, read as 64-bit words


@cache
def machine_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the limit of our container or service where that is less."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in _read(root / "proc/self/cgroup").splitlines():
        group = Path(line.split(":", 2)[2])
        if line.startswith("0::") or "memory" in line.split(":")[1]:
            for up in (group, *group.parents):  # a container sees its own group as the top
                for file in (f"{up}/memory.max", f"memory/{up}/memory.limit_in_bytes"):
                    size = _read(Path(f"{root}/sys/fs/cgroup/{file}")).strip()
                    sizes += [int(size)] if size.isdigit() else []
    return min(sizes)


def members(keeper: int, session: int) -> list[int]:
    """The processes below `keeper`. Off Linux, orphans are known only by their session."""
    if os.path.exists("/proc/thread-self/children"):  # costs nothing for others' processes
        found = [keeper]
        for pid in found:
            for thread in _entries(f"/proc/{pid}/task"):
                found += map(int, _read(f"{thread}/children").split())
        return list(dict.fromkeys(found[1:]))
    import psutil

    below: set[int] = set()
    with suppress(psutil.Error):
        below = {child.pid for child in psutil.Process(keeper).children(recursive=True)}
    for pid in psutil.pids():
        with suppress(OSError):
            below.update([pid] if pid and os.getsid(pid) == session else [])
    return list(below)


def memory(pid: int, *, exact: bool = False) -> tuple[int, int]:
    """Its private and its shared bytes in use: neither address space nor mapped files count.

    Unless `exact`, which is slow, a page counts in full for each process that has it.
    """
    if sys.platform == "darwin":  # the resident size would leave out what is compressed
        info = (ctypes.c_uint64 * _RUSAGE_WORDS)()
        with suppress(OSError):
            kernel.call("proc_pid_rusage", pid, 0, ctypes.addressof(info))
        return info[_FOOTPRINT], 0
    sizes = _numbers(f"/proc/{pid}/smaps_rollup") if exact else {}
    names = ("Pss_Anon", "SwapPss", "Pss_Shmem")
    if names[0] not in sizes:
        sizes, names = _numbers(f"/proc/{pid}/status"), ("RssAnon", "VmSwap", "RssShmem")
    private, swapped, shared = (sizes.get(name, 0) * 1024 for name in names)
    return private + swapped, shared


def written_to_memory(pid: int) -> int:
    """What it and its ended children have written that was not bound for a disk."""
    counts = _numbers(f"/proc/{pid}/io")
    return counts.get("wchar", 0) - counts.get("write_bytes", 0)


def is_in_memory(device: int) -> bool:
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = _read("/proc/self/mountinfo").splitlines()
    return any(line.split()[2] == number and " - tmpfs " in line for line in mounts)


def file_bytes(device: int, since: float, folders: Iterable[Path], pids: Iterable[int]) -> int:
    """The size of the files changed since then, in these folders or open for writing."""
    sizes = {}
    for path, is_open in (*_open_for_writing(pids), *_files_in(folders)):
        with suppress(OSError):
            found = os.stat(path, follow_symlinks=is_open)
            if found.st_dev == device and found.st_ctime >= since:
                sizes[found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())


def _open_for_writing(pids: Iterable[int]) -> Iterator[tuple[str, bool]]:
    for pid in pids:
        for link in _entries(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.lstat(link).st_mode & 0o200:
                    yield link, True


def _files_in(folders: Iterable[Path]) -> Iterator[tuple[str, bool]]:
    pending = list(map(str, folders))  # os.walk recurses, and a runaway's folders may be deep
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                pending += [entry.path] if entry.is_dir(follow_symlinks=False) else []
                yield entry.path, False


def _entries(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []


def _numbers(path: str) -> dict[str, int]:
    rows = (line.split() for line in _read(path).split("\n"))
    return {row[0][:-1]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def _read(path: Path | str) -> str:
    """Empty where the process has gone, or this system has no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
