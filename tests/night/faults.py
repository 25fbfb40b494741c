"""Injecting faults. A fault counts only if it really reached the product."""

import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

ROLES = ("dispatcher", "merge queue", "fork server", "supervisor", "keeper", "worker")
FAULTS = (*ROLES, "full disk", "clock forward", "clock back")
_PAGE = 4096
_TIMEOUT_SECONDS = 20  # seconds for the product to show that it has met a fault


class Faults:
    """Injects faults in a shuffled order. One that finds no target is tried again later."""

    def __init__(self, env, seed):
        self.injected = Counter(dict.fromkeys(FAULTS, 0))
        self.killed = set()
        self._env = env
        self._rng = random.Random(seed)
        self._order_rng = random.Random(seed)
        self._schedule = []
        self._due = []
        self._offset = 0

    def catch_up(self, total):
        """Try each of the night's first `total` faults that is not injected yet."""
        while len(self._schedule) < total:
            self._schedule += self._order_rng.sample(FAULTS, len(FAULTS))
        self._due += self._schedule[len(self._due) + self.injected.total() : total]
        for fault in dict.fromkeys(self._due):
            if self._inject(fault):
                self._due.remove(fault)
                self.injected[fault] += 1

    def _inject(self, fault):
        if fault in ROLES:
            return self._kill(fault)
        if fault == "full disk":
            return self._fill_disk()
        return self._jump(1 if fault == "clock forward" else -1)

    def _kill(self, role):
        victims = [each for each in descendants() if role_of(each) == role]
        with suppress(IndexError, psutil.Error):
            victim = self._rng.choice(victims)
            victim.kill()  # by its id; psutil refuses one that has been reused
            self.killed.add(victim.pid)
            return True
        return False

    def _fill_disk(self):
        """The last pages go one by one, so that writes are torn as well as refused."""
        if self._rng.random() < 0.5:  # or the board would go on writing, in its log's old pages
            self._env.query("PRAGMA wal_checkpoint(TRUNCATE)")
        ballast, refusals = self._env.disk / "ballast", self._refusals()
        started, spare = time.monotonic(), self._rng.randrange(24)
        soonest = started + self._rng.uniform(0.3, 1.2)
        with ballast.open("wb") as file:
            while (now := time.monotonic()) < started + _TIMEOUT_SECONDS:
                _take_space(file.fileno(), spare * _PAGE)
                spare = max(spare - 1, 0)
                if now > soonest and self._refusals() > refusals:
                    break
                time.sleep(0.02)
        ballast.unlink()
        return self._refusals() > refusals

    def _refusals(self):
        return sum(file.read_text().count("refused") for file in self._env.journal.glob("writer*"))

    def _jump(self, direction):
        self._offset += direction * self._rng.choice((600, 3600, 86400, 30 * 86400))
        with self._env.clock.open("r+b") as file:
            file.write(self._offset.to_bytes(8, sys.byteorder, signed=True))
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            [(stamp,)] = self._env.query("SELECT created_at FROM events ORDER BY id DESC LIMIT 1")
            if abs(stamp - time.time() - self._offset) < 60:
                return True
            time.sleep(0.05)
        return False


def descendants():
    return psutil.Process().children(recursive=True)


def role_of(process):
    try:
        words = process.cmdline()
        if words[1:4] == ["-m", "kanproof", "daemon"] and process.ppid() == os.getpid():
            return "merge queue" if _holds(process, "locks/bench-*") else "dispatcher"
        if words[-1:] == ["kanproof.supervisor"]:
            return "supervisor" if _holds(process, "runs/*/lock") else "fork server"
        if words == psutil.Process(process.ppid()).cmdline():  # a fork, soon to be something else
            return None
    except (psutil.Error, OSError):
        return None
    if words[1:4] == ["-I", "-S", "-c"]:
        return "keeper"
    return "worker" if words[1:] and Path(words[1]).name == "worker.sh" else None


def _holds(process, lock):
    return any(Path(file.path).match(lock) for file in process.open_files())


def _take_space(descriptor, spare):
    disk = os.fstatvfs(descriptor)
    if (free := disk.f_bavail * disk.f_frsize - spare) > 0:
        with suppress(OSError):  # someone took a page meanwhile
            os.posix_fallocate(descriptor, os.fstat(descriptor).st_size, free)
