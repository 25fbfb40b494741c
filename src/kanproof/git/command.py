"""The one way the host runs git: no hooks, prompts or background work, and nothing inherited."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from msgspec import Struct

from kanproof.model.errors import GitError
from kanproof.model.limits import WHOLE_FILE_BYTES
from kanproof.model.text import code_line, first_few, one_line

OLDEST_VERSION = (2, 38)  # the first that can merge without a working tree
TIMEOUT = 15 * 60
RETRY_PAUSES = (0.1, 0.5, 1.5)  # seconds before each new try of a git that was killed or locked out

_OWN_LOCKS = ("refs/kanproof/**/*.lock", "refs/notes/kanproof.lock")  # any other is the user's

_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    f"core.bigFileThreshold={WHOLE_FILE_BYTES}",  # past this, git streams a file
    "core.fsmonitor=false",
    "core.quotePath=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "submodule.recurse=false",
)
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LANGUAGE": "C",  # git names a lock only in its message, so that must be in English
}
# Of git's own variables, only those pass that say who the user is and how to reach a remote.
_INHERITED = (
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"),
    *("GIT_CONFIG_COUNT", "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_", "GIT_SSH", "GIT_SSL_"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
)


class Git(Struct, frozen=True):
    """Git in one folder. Output is decoded as file names are, so any name is preserved."""

    folder: Path
    settings: tuple[str, ...] = ()
    variables: dict[str, str] = {}
    hold: tuple[int, ...] = ()  # descriptors of locks that must last as long as git does

    def once(self, *args: str, stdin: str = "") -> subprocess.CompletedProcess[bytes]:
        """Run a command with no retry, where repeating it is unsafe or not worth it."""
        done = self._start(args, os.fsencode(stdin), None)
        if _is_busy(done):
            self._remove_own_stale_locks()
        return done

    def _remove_own_stale_locks(self) -> None:
        """A killed git's locks on Kanproof's refs would stop the user's `git gc`, too."""
        found = self._start(("rev-parse", "--path-format=absolute", "--git-common-dir"), b"", None)
        shared = Path(os.fsdecode(found.stdout).removesuffix("\n"))
        if found.returncode == 0 and (before := _own_locks(shared)):
            time.sleep(sum(RETRY_PAUSES))  # longer than a live git holds a ref
            for lock, _ in before & _own_locks(shared):
                with suppress(OSError):
                    lock.unlink()

    def attempt(self, *args: str, stdin: str = "") -> subprocess.CompletedProcess[bytes]:
        """Run a command and accept any exit status. Retry if git is killed or locked out."""
        done = self.once(*args, stdin=stdin)
        for pause in RETRY_PAUSES:
            if not _is_busy(done):
                break
            if done.returncode < 0 and (own_index := self.variables.get("GIT_INDEX_FILE")):
                Path(f"{own_index}.lock").unlink(missing_ok=True)
            time.sleep(pause)
            done = self.once(*args, stdin=stdin)
        if _is_busy(done):
            raise self.failure(args[0], done)
        return done

    def stream(self, *args: str, source: bytes | IO[bytes], sink: IO[bytes] | None = None) -> None:
        """Run a command whose input or output is too big to hold in memory."""
        if (done := self._start(args, source, sink)).returncode:
            raise self.failure(args[0], done)

    def _start(
        self, args: tuple[str, ...], source: bytes | IO[bytes], sink: IO[bytes] | None
    ) -> subprocess.CompletedProcess[bytes]:
        settings = [word for pair in (*_SETTINGS, *self.settings) for word in ("-c", pair)]
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_INHERITED)
        }
        try:
            return subprocess.run(
                ["git", "--no-pager", "-C", self.folder, *settings, *args],
                input=source if isinstance(source, bytes) else None,
                stdin=None if isinstance(source, bytes) else source,
                stdout=sink or subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=inherited | _VARIABLES | self.variables,
                timeout=TIMEOUT,
                pass_fds=self.hold,
                start_new_session=True,  # Ctrl-C must not stop it halfway through a checkout
            )
        except FileNotFoundError:
            raise GitError("git is not on PATH. Install it, and try again.") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"git {args[0]} did not finish in {self.folder}.") from None

    def run(self, *args: str, stdin: str = "", accept: tuple[int, ...] = (0,)) -> str:
        done = self.attempt(*args, stdin=stdin)
        if done.returncode not in accept:  # it may have been short of memory or processes
            done = self.attempt(*args, stdin=stdin)
        if done.returncode not in accept:
            raise self.failure(args[0], done)
        return os.fsdecode(done.stdout)

    def text(self, *args: str, stdin: str = "", accept: tuple[int, ...] = (0,)) -> str:
        return self.run(*args, stdin=stdin, accept=accept).strip()

    def fields(self, *args: str, accept: tuple[int, ...] = (0,)) -> list[str]:
        """Run a command that was given `-z`, and split its output."""
        return self.run(*args, accept=accept).split("\0")[:-1]

    def failure(self, verb: str, done: subprocess.CompletedProcess[bytes]) -> GitError:
        if lock := lock_in_the_way(done):
            cause = f"{readable(str(lock))} exists. If no git is running there, delete it."
        elif done.returncode < 0:
            cause = f"it was killed by signal {-done.returncode}."
        else:
            words = one_line((done.stderr or done.stdout or b"").decode(errors="replace"), 600)
            cause = words or f"it exited with status {done.returncode}."
        return GitError(f"git {verb} failed in {self.folder}: {cause}", busy=_is_busy(done))

    def config(self) -> dict[str, str]:
        """Return every setting in force, by its name in lower case."""
        pairs = (entry.partition("\n") for entry in self.fields("config", "--list", "-z"))
        return {name: value if has_value else "true" for name, has_value, value in pairs}

    def merge_base(self, one: str, other: str) -> str | None:
        return self.text("merge-base", one, other, accept=(0, 1)) or None

    def contains(self, commit: str, ancestor: str) -> bool:
        return commit == ancestor or self.merge_base(commit, ancestor) == ancestor

    def tree_of(self, commit: str) -> str:
        """Return a commit's tree. The answer is cached, so give an id and not a branch's name."""
        return _tree_of(self.folder, commit)


def lock_in_the_way(done: subprocess.CompletedProcess[bytes]) -> Path | None:
    found = re.search(rb"Unable to create '(.+\.lock)': File exists", done.stderr)
    return Path(os.fsdecode(found[1])) if found and done.returncode else None


def literally(path: str) -> str:
    """Return a pathspec that matches only this path, whatever characters it holds."""
    return f":(literal){path}"


def readable(path: str) -> str:
    """Return a file name as text that can be stored and shown, even if it is not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def some_of(paths: Sequence[str], most: int = 5) -> str:
    return first_few(paths, most, lambda path: code_line(readable(path), 120))


def check_version() -> None:
    found = Git(Path(os.sep)).text("version").split()[2]
    if tuple(map(int, found.split(".")[:2])) < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise GitError(f"Landing needs git {oldest} or newer, and this is {found}. Upgrade it.")


def _own_locks(git_dir: Path) -> set[tuple[Path, int]]:
    """Each with the time that it was made, which tells it from a later one."""
    found = set()
    for pattern in _OWN_LOCKS:
        with suppress(OSError):  # one has gone meanwhile
            found |= {(lock, lock.lstat().st_ctime_ns) for lock in git_dir.glob(pattern)}
    return found


def _is_busy(done: subprocess.CompletedProcess[bytes]) -> bool:
    return done.returncode < 0 or lock_in_the_way(done) is not None


@lru_cache(maxsize=64)
def _tree_of(repo: Path, commit: str) -> str:
    return Git(repo).text("rev-parse", "--verify", f"{commit}^{{tree}}")
