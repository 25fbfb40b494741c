"""Lets all the runs that judge one candidate share a checkout, so that set-up runs once.

Each run still finds what a fresh checkout would give it. Where that cannot be arranged, set-up
runs again.
"""

import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from kanproof.checks.execution import CheckContext, fresh_checkout
from kanproof.checks.results import CheckRun
from kanproof.git.command import Git
from kanproof.model.errors import KanproofError
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check
from kanproof.runners.base import RunOptions
from kanproof.sandbox import tmpdirs
from kanproof.util.untrusted_folders import make_room, remove_path

_CLOCK_TICK = 0.02  # file times move in steps of up to 10 ms
_GIT_OBJECTS = ".git/objects/info/alternates"  # git reads this to find any commit or file


class SharedCheckouts:
    """A `CheckExecutor` that keeps its checkouts until the end of its `with` block."""

    def __init__(
        self, candidate: str | None, await_turn: Callable[[], None] = lambda: None
    ) -> None:
        """`await_turn` is called after set-up, and returns once checks may run."""
        self._await_turn = await_turn
        self._candidate = candidate
        self._open: dict[tuple[str, bool], _PreparedCheckout] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for prepared in self._open.values():
            prepared.close()

    def __call__(
        self, context: CheckContext, commit: str, checks: Sequence[Check], options: RunOptions
    ) -> list[CheckRun]:
        names = {check.name for check in checks}
        origin = self._origin(context, commit)
        # Other cards reuse the base's runs, so a card's own command gets another checkout of it.
        key = origin, origin != self._candidate and OWN_CHECK in names
        prepared = self._open.pop(key, None)
        if prepared and not prepared.reset(commit):
            prepared.close()
            prepared = None
        # A hidden check may leave its files anywhere, for a later run or a worker to find.
        save_caches = commit == self._candidate and not context.hidden_check
        with ExitStack() as unless_kept:
            prepared = prepared or _PreparedCheckout(context, commit, save_caches)
            unless_kept.callback(prepared.close)
            if failure := prepared.set_up():
                return [failure]
            self._await_turn()
            runs = prepared.run(checks, options)
            if prepared.commit == origin and HIDDEN_CHECK not in names:
                self._open[key] = prepared
                unless_kept.pop_all()
        return runs

    def _origin(self, context: CheckContext, commit: str) -> str:
        """Return the commit whose checkout `commit` can use: the candidate, for its variants."""
        prepared = self._open.get((self._candidate or "", False))
        git = Git(Path(context.landing.repo))
        if prepared and git.contains(commit, prepared.commit) and prepared.suits(commit):
            return prepared.commit
        return commit


class _PreparedCheckout:
    """A checkout of one commit, and a record of how set-up left it."""

    def __init__(self, context: CheckContext, commit: str, save_caches: bool) -> None:
        self.commit = commit
        self._is_set_up = False
        self._cleanup = ExitStack()
        self._checkout, self._runner = self._cleanup.enter_context(
            fresh_checkout(context, commit, save_caches=save_caches)
        )
        self._tracked: set[str] = set()
        self._unread: set[str] = set()  # tracked files that set-up is known not to have opened
        self._made: dict[str, object] = {}
        self._temporary: set[Path] = set()

    def run(self, checks: Sequence[Check], options: RunOptions) -> list[CheckRun]:
        runs: list[CheckRun] = []
        for check in checks:
            if runs:  # the check before may have edited tracked files
                self._checkout.write(str(self._runner.commit))
            runs.append(self._runner.check(check, options))
        return runs

    def suits(self, variant: str) -> bool:
        """Whether set-up would do the same on `variant`, as it read no file that differs."""
        if not self._runner.context.landing.setup:
            return True
        git = Git(self._checkout.repo)
        changed = git.fields("diff-tree", "-r", "-z", "--name-only", self.commit, variant)
        return self._unread.issuperset(changed)

    def reset(self, commit: str) -> bool:
        """Undo what checks did, and switch to `commit`. Return False if that cannot be done."""
        checkout = self._checkout
        try:
            checkout.write(self.commit)
            found = dict(_untracked(checkout.folder, self._tracked))
            if not self._made.items() <= found.items():
                return False
            for name in sorted(found.keys() - self._made.keys(), reverse=True):
                remove_path(checkout.folder / name)
            for path in self._temporary_files() - self._temporary:
                remove_path(path)
            if commit != self.commit:
                checkout.write(commit)
            make_room(checkout.folder, ".git/HEAD").write_text(f"{commit}\n")
            shutil.copy2(checkout.index, make_room(checkout.folder, ".git/index"))
        except (KanproofError, OSError):
            return False
        self._runner = replace(self._runner, commit=commit)
        return True

    def close(self) -> None:
        self._cleanup.close()

    def set_up(self) -> CheckRun | None:
        """Run set-up, unless it has run already. Return its run if it failed."""
        if self._is_set_up:
            return None
        checkout, runner = self._checkout, self._runner
        self._tracked = {entry.path for entry in checkout.entries()}
        if runner.context.landing.setup:
            watched = {*self._tracked, _GIT_OBJECTS}
            before = set(_unread(checkout.folder, watched))
            can_tell = _records_reads(runner.private)
            if failure := runner.set_up():
                return CheckRun(failure)
            after = _unread(checkout.folder, watched) if can_tell else ()
            unread = {name for name, _ in before.intersection(after)}
            self._unread = unread if _GIT_OBJECTS in unread else set()
            checkout.write(self.commit)  # set-up may have edited tracked files
        self._made = dict(_untracked(checkout.folder, self._tracked))
        self._temporary = self._temporary_files()
        self._is_set_up = True
        return None

    def _temporary_files(self) -> set[Path]:
        """List what is in the folders besides the checkout where tests may leave files."""
        private = self._runner.private
        folders = (tmpdirs.belonging_to(private), private / "caches" / "xdg_cache_home")
        return {path for each in folders if not each.is_symlink() for path in each.glob("*")}


def _records_reads(folder: Path) -> bool:
    """Whether reading a new file here moves its access time. A `noatime` mount does not."""
    probe = folder / "probe"
    probe.write_text("probe")
    time.sleep(_CLOCK_TICK)
    probe.read_text()
    return probe.stat().st_atime_ns > probe.stat().st_mtime_ns


def _unread(folder: Path, names: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each plain file that nothing has read since it was written, with its ctime.

    The ctime shows whether anything has put the access time back.
    """
    for name in names:
        with suppress(OSError):
            status = os.lstat(folder / name)
            if stat.S_ISREG(status.st_mode) and status.st_atime_ns <= status.st_mtime_ns:
                yield name, status.st_ctime_ns


def _untracked(
    folder: Path, tracked: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """Yield each folder and untracked file, with a value that changes when the file does."""
    for entry in list(os.scandir(folder / prefix)):
        name = prefix + entry.name
        if entry.name == ".git" or _is_cargo_target(entry):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield name, None
            yield from _untracked(folder, tracked, f"{name}/")
        elif name not in tracked:
            status = entry.stat(follow_symlinks=False)
            # An installer that links to the same file from elsewhere moves its ctime.
            yield name, status.st_ctime_ns if status.st_nlink == 1 else status.st_mtime_ns


def _is_cargo_target(entry: os.DirEntry[str]) -> bool:
    """Cargo itself notices what has changed, so its build folder stays from run to run."""
    return entry.name == "target" and os.path.exists(Path(entry, ".rustc_info.json"))
