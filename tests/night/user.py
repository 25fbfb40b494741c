"""The person whose checkout the cards land in. Each commit of theirs gets a line in the journal."""

import re
import time
from contextlib import suppress
from pathlib import Path

_PATIENCE_SECONDS = 30
_LOCK = re.compile(r"/[^\s']+\.(?:lock|new)")


class User:
    def __init__(self, env):
        self.deleted = set()
        self._env = env
        self._suspects = {}
        self._commits = 0

    def commit(self):
        self._commits += 1
        name = f"diary-{self._commits}.txt"
        (self._env.repo / name).write_text("Mine\n")
        self._commit(name, "Keep a diary", "-")

    def revert(self, card, commit):
        self._git("revert", "--no-commit", "--mainline=1", commit)
        self._commit(f"parts/{card}.txt", f"Revert\n\nThis reverts commit {commit}.", card)
        # If packed-refs is locked, git commits and exits 0, but stays in the middle of the revert.
        self._git("update-ref", "-d", "REVERT_HEAD")

    def prune(self):
        """Git's manual warns that to prune the newest objects, too, can corrupt a repository."""
        self._git("reflog", "expire", "--expire=now", "--all")
        self._git("gc", "--quiet", "--prune=10.seconds.ago")

    def suspect_locks(self):
        """Call it once a git has died. A lock that a live git holds will go by itself."""
        folder = self._env.repo / ".git"
        for lock in (
            *folder.glob("*.lock"),
            folder / "packed-refs.new",
            *folder.glob("refs/heads/*.lock"),
        ):
            if stamp := _stamp(lock):
                self._suspects[lock] = stamp

    def follow_advice(self):
        """Delete a stale lock only once a card's reason names it, and never on Kanproof's refs."""
        if self._suspects:
            for lock in self.named_locks():
                self._delete_if_stale(lock)

    def named_locks(self):
        reasons = self._env.query("SELECT reason FROM cards WHERE waits_for = 'git'")
        return {Path(lock) for (reason,) in reasons for lock in _LOCK.findall(reason or "")}

    def tidy(self):
        """In the morning, for the stale locks that were in nobody's way."""
        for lock in list(self._suspects):
            self._delete_if_stale(lock)

    def _delete_if_stale(self, lock):
        if lock not in self._suspects:
            return
        time.sleep(0.5)  # for a live git to let go
        if self._suspects.pop(lock) == _stamp(lock):
            lock.unlink()
            self.deleted.add(lock)

    def _commit(self, name, message, reverted):
        # A merge reads the index before it locks it, and so can drop an `add` of the same instant.
        add_and_commit = 'git update-index --add --remove "$0" && git commit -qm "$1" -- "$0"'
        self._retry("sh", "-c", add_and_commit, name, message)
        commit = self._env.git("rev-list", "-1", "--first-parent", "main", "--", name)
        self._env.note("user", "commit", reverted, commit)

    def _git(self, *words):
        self._retry("git", *words)

    def _retry(self, *command):
        """Try until it works, since a landing may hold the same locks."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (done := self._env.run(*command, faulty=False)).returncode:
            assert time.monotonic() < deadline, f"The user's {command} fails: {done.stderr}"
            if any(self._env.kills.glob("*.done")):  # a git has died meanwhile
                self.suspect_locks()
            for lock in _LOCK.findall(done.stderr):
                self._delete_if_stale(Path(lock).resolve())
            time.sleep(0.1)


def _stamp(lock):
    with suppress(FileNotFoundError):
        info = lock.stat()
        return info.st_ino, info.st_ctime_ns
    return None
