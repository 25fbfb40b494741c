"""Injecting faults. A fault counts only if it really reached the product."""

import fcntl
import os
import random
import sys
import termios
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.night.user import User

ROLES = ("dispatcher", "merge queue", "fork server", "supervisor", "keeper", "worker", "git")
# The lock that git holds as it is killed.
MIDWAY = {
    "git in the checkout": "*/repo/.git/index.lock",
    "git at the base": "*/repo/.git/refs/heads/main.lock",
    "git at a pin": "*/repo/.git/refs/kanproof/*.lock",
    "git at a note": "*/repo/.git/refs/notes/kanproof.lock",
    "git in a workspace": "*/state/*/workspaces/*.lock",
}
_OF_THE_USER = ("stale lock", "user's commit", "user's revert", "user's prune")
FAULTS = (*ROLES, *MIDWAY, *_OF_THE_USER, "full disk", "clock forward", "clock back")
OUTAGE, FLAKY, RESTART = "outage", "flaky test", "server restart"
_USERS_LOCKS = ("index.lock", "HEAD.lock", "ORIG_HEAD.lock", "refs/heads/main.lock")
_LUCK = b"\n\n\n\n<failure/>\n"  # five runs of the flaky test
_CARDS_FOR_OUTAGE = 6  # still to come in its lane, as it takes several to tell an outage
_JUMPS = (600, 3600, 86400, 30 * 86400)
_PAGE = 4096
_TIMEOUT_SECONDS = 20  # seconds for the product to show that it has met a fault


def kinds(env):
    return (OUTAGE, FLAKY, *FAULTS, *([RESTART] if env.server else []))


class Faults:
    """Injects faults in rounds, each in a shuffled order. One that finds no target waits for one.

    A fault is a generator, which yields until it has struck, so that faults overlap.
    """

    def __init__(self, env, seed, writing_cards):
        self.injected = Counter(dict.fromkeys(kinds(env), 0))
        self.user = User(env)
        self.killed = set()
        self._env = env
        self._rng = random.Random(seed)
        self._order_rng = random.Random(seed)
        self._schedule = []
        self._begun = 0
        self._due = Counter()
        self._under_way = {}
        self._offset = 0
        self._writing_cards = writing_cards
        self._luck, self._luck_given = os.open(env.luck, os.O_RDWR), 0

    def catch_up(self, rounds):
        """Go on with each fault that is due in the night's first `rounds`, a fraction."""
        shuffled = [kind for kind in self.injected if kind not in (OUTAGE, FLAKY)]
        total = int(rounds * (len(shuffled) + 1))
        while len(self._schedule) < total:  # an outage needs cards to come, so it goes first
            self._schedule += [OUTAGE, *self._order_rng.sample(shuffled, len(shuffled))]
        self._due.update(self._schedule[self._begun : total])
        self._begun = total
        self._deal_luck()
        for fault in +self._due:
            if fault not in self._under_way:
                self._under_way[fault] = self._inject(fault)
            if next(self._under_way[fault], "struck") == "struck":
                del self._under_way[fault]
                self._due[fault] -= 1
                self.injected[fault] += 1
        self.user.follow_advice()

    def stop(self):
        for fault in self._under_way.values():
            fault.close()
        self.user.tidy()

    def _inject(self, fault):
        if fault in MIDWAY:
            return self._kill_midway(fault)
        if fault == "stale lock":
            return self._leave_lock()
        if fault == OUTAGE:
            return self._cut_off_provider()
        if fault in ROLES:
            return _until(lambda: self._kill(fault))
        attempts = {
            "full disk": self._fill_disk,
            "clock forward": lambda: self._jump(self._rng.choice(_JUMPS)),
            "clock back": lambda: self._jump(-self._rng.choice(_JUMPS)),
            "user's commit": lambda: self._as_user(self.user.commit),
            "user's prune": lambda: self._as_user(self.user.prune),
            "user's revert": self._revert,
            RESTART: self._restart_server,
        }
        return _until(attempts[fault])

    def _kill(self, role):
        victims = [each for each in descendants() if role_of(each) == role]
        with suppress(IndexError, psutil.Error):
            victim = self._rng.choice(victims)
            if role == "git":
                victim.suspend()  # so that it cannot finish first
                if not _has_stopped(victim):
                    return False
                self.user.suspect_locks()
            victim.kill()  # by its id; psutil refuses one that has been reused
            self.killed.add(victim.pid)
            return True
        return False

    def _kill_midway(self, fault):
        """preload.c does it, in the next git that is about to let go of such a lock."""
        due = self._env.kills / str(list(MIDWAY).index(fault))
        due.symlink_to(MIDWAY[fault])
        try:
            yield from _until(due.with_suffix(".done").is_symlink)
        finally:
            due.unlink(missing_ok=True)
            due.with_suffix(".done").unlink(missing_ok=True)
            self.user.suspect_locks()

    def _leave_lock(self):
        """As an editor that crashed. It stays until a card's reason names it."""
        lock = self._env.repo / ".git" / self._rng.choice(_USERS_LOCKS)
        while True:
            yield from _until(lambda: _create(lock))
            self.user.deleted.discard(lock)
            self.user.suspect_locks()
            while lock not in self.user.deleted and lock.exists():
                if lock in self.user.named_locks():
                    return
                yield
            if lock not in self.user.deleted:
                self._env.note("problems", f"The user's {lock.name} was deleted.")

    def _cut_off_provider(self):
        """Its lane's workers fail at once, until it is paused. Then the clock jumps an hour.

        Either way, that must end the pause.
        """
        begun = "SELECT count(*) FROM cards WHERE assignee = 'writes' AND status != 'ready'"
        while self._writing_cards - self._env.query(begun)[0][0] < _CARDS_FOR_OUTAGE:
            yield
        pauses = (
            "SELECT count(*) FROM events"
            " WHERE kind = 'lane_paused' AND json_extract(payload, '$.lane') = 'writes'"
        )
        before, flag = self._env.query(pauses), self._env.journal / "outage"
        flag.touch()
        yield from _until(lambda: self._env.query(pauses) > before)
        flag.unlink()
        # A run that met the outage and ended after the jump would rightly pause the lane again.
        [(last,)] = self._env.query("SELECT max(id) FROM runs")
        under_way = (
            f"SELECT 1 FROM runs WHERE lane = 'writes' AND ended_at IS NULL AND id <= {last}"
        )
        yield from _until(lambda: not self._env.query(under_way))
        yield from _until(lambda: self._jump(self._rng.choice((3600, -3600))))

    def _deal_luck(self):
        waiting = int.from_bytes(fcntl.ioctl(self._luck, termios.FIONREAD, bytes(4)), sys.byteorder)
        self.injected[FLAKY] = (self._luck_given - waiting) // len(_LUCK)
        if waiting < _PAGE:
            self._luck_given += os.write(self._luck, _LUCK * 200)

    def _as_user(self, act, *arguments):
        """Once there is landed work to disturb."""
        if not self._env.query("SELECT 1 FROM cards WHERE verified = 1 LIMIT 1"):
            return False
        act(*arguments)
        return True

    def _revert(self):
        landed = self._env.query(
            "SELECT id, landed_commit FROM cards"
            " WHERE verified = 1 AND assignee IN ('adds', 'commits', 'lingers') ORDER BY id"
        )
        reverted = {card for _, card, _ in self._env.notes("user")}
        landed = [each for each in landed if each[0] not in reverted]
        return bool(landed) and self._as_user(self.user.revert, *self._rng.choice(landed))

    def _restart_server(self):
        """Under a live run. Half the time it crashes, and recovers from its log."""
        if not self._env.query("SELECT 1 FROM runs WHERE live = 1"):
            return False
        self._env.server.stop(crash=self.injected[RESTART] % 2 == 0)
        time.sleep(self._rng.uniform(0.5, 3))
        self._env.server.start()
        return True

    def _fill_disk(self):
        """The last pages go one by one, so that writes are torn as well as refused."""
        # Or the board would go on writing, in its log's old pages.
        if not self._env.server and self._rng.random() < 0.5:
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

    def _jump(self, seconds):
        self._offset += seconds
        with self._env.clock.open("r+b") as file:
            file.write(self._offset.to_bytes(8, sys.byteorder, signed=True))
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            [(stamp,)] = self._env.query("SELECT created_at FROM events ORDER BY id DESC LIMIT 1")
            if abs(stamp - time.time() - self._offset) < 60:
                return True
            time.sleep(0.05)
        return False


def _until(attempt):
    while not attempt():
        yield


def _create(file):
    with suppress(FileExistsError):
        file.touch(exist_ok=False)
        return True
    return False


def _has_stopped(process):
    while (status := process.status()) not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
        time.sleep(0.005)
    return status == psutil.STATUS_STOPPED


def descendants():
    """All but the database's server."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [] if process.name() == "postgres" else [process]
    return found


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
    if words[:2] == ["git", "--no-pager"]:  # the product's, not a worker's
        return "git"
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
