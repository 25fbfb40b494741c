"""What goes wrong. Each `strike` says whether the fault really reached the product."""

import os
import random
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

ROLES = ("dispatcher", "lander", "nursery", "supervisor", "keeper", "worker")
FAULTS = (*ROLES, "full disk", "clock forward", "clock back")
_PAGE = 4096
_PATIENCE = 20  # seconds for the product to show that it has met a fault


class Faults:
    """They come in shuffled rounds. One that finds nothing to strike stays due."""

    def __init__(self, scene, seed):
        self.struck = Counter(dict.fromkeys(FAULTS, 0))
        self.killed = set()
        self._scene = scene
        self._dice = random.Random(seed)
        self._deck = random.Random(seed)
        self._dealt = []
        self._due = []
        self._offset = 0

    def catch_up(self, total):
        """Try each of the night's first `total` faults that has not struck yet."""
        while len(self._dealt) < total:
            self._dealt += self._deck.sample(FAULTS, len(FAULTS))
        self._due += self._dealt[len(self._due) + self.struck.total() : total]
        for fault in dict.fromkeys(self._due):
            if self._strike(fault):
                self._due.remove(fault)
                self.struck[fault] += 1

    def _strike(self, fault):
        if fault in ROLES:
            return self._kill(fault)
        if fault == "full disk":
            return self._fill_disk()
        return self._jump(1 if fault == "clock forward" else -1)

    def _kill(self, role):
        victims = [each for each in descendants() if role_of(each) == role]
        with suppress(IndexError, psutil.Error):
            victim = self._dice.choice(victims)
            victim.kill()  # by its id; psutil refuses one that has been reused
            self.killed.add(victim.pid)
            return True
        return False

    def _fill_disk(self):
        """The last pages go one by one, so that writes are torn as well as refused."""
        if self._dice.random() < 0.5:  # or the board would go on writing, in its log's old pages
            self._scene.query("PRAGMA wal_checkpoint(TRUNCATE)")
        ballast, refusals = self._scene.disk / "ballast", self._refusals()
        started, spare = time.monotonic(), self._dice.randrange(24)
        soonest = started + self._dice.uniform(0.3, 1.2)
        with ballast.open("wb") as file:
            while (now := time.monotonic()) < started + _PATIENCE:
                _take_space(file.fileno(), spare * _PAGE)
                spare = max(spare - 1, 0)
                if now > soonest and self._refusals() > refusals:
                    break
                time.sleep(0.02)
        ballast.unlink()
        return self._refusals() > refusals

    def _refusals(self):
        return sum(
            file.read_text().count("refused") for file in self._scene.journal.glob("writer*")
        )

    def _jump(self, direction):
        self._offset += direction * self._dice.choice((600, 3600, 86400, 30 * 86400))
        with self._scene.clock.open("r+b") as file:
            file.write(self._offset.to_bytes(8, sys.byteorder, signed=True))
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            [(stamp,)] = self._scene.query("SELECT created_at FROM events ORDER BY id DESC LIMIT 1")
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
            return "lander" if _holds(process, "locks/bench-*") else "dispatcher"
        if words[-1:] == ["kanproof.supervisor"]:
            return "supervisor" if _holds(process, "runs/*/lock") else "nursery"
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
