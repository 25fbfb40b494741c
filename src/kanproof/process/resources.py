"""When a command has taken too much memory or disk, or started too many processes.

Its owner samples the tree. Rlimits would count address space, one process or the whole user, and
cgroups are not to be had under cron, in most containers or on macOS.
"""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kanproof.model.limits import MIB, format_size
from kanproof.process import usage
from kanproof.sandbox.backends import Sandbox

SAMPLE_SECONDS = 0.25
_LARGEST_RESERVE = 2048 * MIB
_SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")


class Limits(Struct, frozen=True):
    max_memory: int | None  # None stands for half of this machine's
    max_processes: int
    table: str  # where the config sets them, such as `[landing]`
    folders: tuple[Path, ...]  # which no other command writes to


class Overrun(Struct, frozen=True):
    phrase: str  # follows "was stopped"
    filled_disk: bool = False


class _Disk:
    """A file system that a command shares with others."""

    def __init__(self, path: str, device: int) -> None:
        self.path, self.device, self.in_memory = path, device, usage.is_in_memory(device)
        total, _, self.free = shutil.disk_usage(path)
        self.reserve = min(_LARGEST_RESERVE, total // 10)
        self.most_free = self.free
        self.charged = 0  # the command's share, if it is in memory
        self._free_when_counted = float("inf")
        self._first_count: int | None = None

    def sample(self, written_to_memory: int) -> None:
        before = self.free
        with suppress(OSError):
            self.free = shutil.disk_usage(self.path).free
        self.most_free = max(self.most_free, self.free)
        if self.in_memory:  # files name no process, so take what it wrote as the room went
            self.charged = max(self.charged + min(before - self.free, written_to_memory), 0)

    def is_filled_by(self, since: float, folders: Sequence[Path], pids: Sequence[int]) -> bool:
        """Whether the disk is low, and the command took most of the room or is still writing."""
        lost = self.most_free - self.free
        if not self.free < self.reserve <= lost:
            self._first_count, self._free_when_counted = None, float("inf")
            return False
        if self.free > self._free_when_counted - self.reserve / 16:  # counting is slow
            return False
        self._free_when_counted = self.free
        own = max(self.charged, usage.file_bytes(self.device, since, folders, pids))
        if self._first_count is None:
            self._first_count = own
        keeps_on = own - self._first_count >= self.reserve / 8
        return own >= self.reserve and (keeps_on or own >= lost * 3 / 4)


class Meter:
    """Measures one command. Make it before that starts, so it knows how full the disks were."""

    def __init__(self, limits: Limits, sandbox: Sandbox) -> None:
        self._limits, self._written = limits, 0
        self._since = time.time() - 0.02  # files get their times from a coarser clock
        policy = sandbox.policy
        has_own = sandbox.backend.has_namespaces
        self._own_scratch = [it for it in _SCRATCH if has_own and policy.access(it) == "hidden"]
        shared = [it for it in _SCRATCH if it not in self._own_scratch]
        writable = [name for name, access in policy.rules.items() if access == "write"]
        self._disks: dict[int, _Disk] = {}
        for path in (*map(str, limits.folders), *writable, *shared):
            with suppress(OSError):
                if (device := os.stat(path).st_dev) not in self._disks:
                    self._disks[device] = _Disk(path, device)

    def overrun(self, keeper: int, command: int) -> Overrun | None:
        limits, pids = self._limits, usage.members(keeper, command)
        if len(pids) > limits.max_processes + bool(self._own_scratch):  # bwrap adds one
            return self._past("max_processes", f"{limits.max_processes:,} processes")
        before, self._written = self._written, sum(map(usage.written_to_memory, pids))
        for disk in self._disks.values():
            disk.sample(max(self._written - before, 0))
        files = sum(disk.charged for disk in self._disks.values()) + self._scratch_bytes(command)
        most = limits.max_memory or usage.machine_memory() // 2
        if all(_memory(pids, files, exact) > most for exact in (False, True)):
            where = ", files in memory included" if files > most / 10 else ""
            return self._past("max_memory", f"{format_size(most)} of memory{where}")
        for disk in self._disks.values():
            if disk.is_filled_by(self._since, limits.folders, pids):
                phrase = (
                    f"for filling the disk of {disk.path}, where {format_size(disk.reserve)} "
                    "must stay free"
                )
                return Overrun(phrase, filled_disk=True)
        return None

    def _past(self, setting: str, amount: str) -> Overrun:
        return Overrun(f"for using over {amount} (`{setting}` under {self._limits.table})")

    def _scratch_bytes(self, command: int) -> int:
        used = 0
        for path in self._own_scratch:
            with suppress(OSError):
                inside = f"/proc/{command}/root{path}"
                if os.stat(inside).st_dev not in self._disks:
                    used += shutil.disk_usage(inside).used
        return used


def _memory(pids: Sequence[int], files: int, exact: bool) -> int:
    sizes = [usage.memory(pid, exact=exact) for pid in pids]
    # Shared memory is often one of those files, mapped.
    return sum(private for private, _ in sizes) + max(files, sum(shared for _, shared in sizes))
