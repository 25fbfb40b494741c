"""Reads and moves the base branch, in a repository where a person may be at work."""

import os
import re
import signal
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import CompletedProcess

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git import boxes, commits, objects
from kanproof.git.command import Git, literally, lock_in_the_way, some_of
from kanproof.git.locate import HEADS, common_dir, git_dir, is_repo, resolve_base
from kanproof.model.errors import GitError, Refused

_THEN_RESUMES = "landing then goes on, under a daemon or the next `kanproof run`"
_MERGE_OPTIONS = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
_BLOCK_BYTES = 512  # a full disk or a kill cuts a write short at a multiple of this
_GAVE_UP = rb'"event":"(?:error|signal)"'

_Stamp = tuple[int, int, int] | None  # changes whenever a file is written; None if there is none

# Files in a git directory that name a branch which git will return to, or reset, when it is done.
_CLAIMS = {
    "rebase-merge/head-name": "rebase",
    "rebase-merge/update-refs": "rebase",
    "rebase-apply/head-name": "rebase",
    "BISECT_START": "bisect",
}
# Files whose presence means that the branch checked out there is in the middle of something.
_UNFINISHED = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "rebase-apply": "`git am`",
}


class Worktree(Struct, frozen=True):
    """A working tree that has the base checked out."""

    folder: Path
    head: str


class _EditedList(Struct, frozen=True):
    """A task list with uncommitted edits: its blob in the index and its file, before and after."""

    change: objects.Change
    staged: str
    to_stage: str
    on_disk: bytes
    to_write: bytes


def tracking_ref(remote: str, base: str) -> str:
    return f"refs/remotes/{remote}/{base}"


def tip(repo: Path, base: str, remote: str | None = None) -> str:
    """Return the base's commit: the `remote`'s as last fetched, or else the local branch's."""
    if remote:
        args = ("rev-parse", "--verify", "--quiet", tracking_ref(remote, base))
        if fetched := Git(repo).text(*args, accept=(0, 1)):
            return fetched
    try:
        return Git(repo).text("rev-parse", "--verify", HEADS + base)
    except GitError:
        resolve_base(repo, base)  # which knows the usual causes, and their fixes
        raise


def holds(repo: Path, base: str, commit: str) -> bool:
    return Git(repo).contains(HEADS + base, commit)


def move(repo: Path, base: str, old: str, new: str, *, hold: tuple[int, ...] = ()) -> None:
    """Take the base from `old` to `new`, and with it the files wherever it is checked out.

    If it cannot, nothing changes, and the error says why and what to do.
    """
    worktree = check_movable(repo, base)
    if worktree is None:
        Git(repo, hold=hold).run("update-ref", "-m", "kanproof: land", HEADS + base, new, old)
    elif worktree.head == old:
        _fast_forward(worktree.folder, base, old, new, hold)
    else:
        raise Refused(f"{base} has moved since it was tested.")


def check_movable(repo: Path, base: str) -> Worktree | None:
    """Refuse if no commit at all could land now. Return the working tree that has the base."""
    _refuse_if_claimed(repo, base)
    if not (worktrees := _worktrees_on(repo, base)):
        return None
    worktree, *others = worktrees
    if others:
        raise Refused(
            f"{base} is checked out in both {worktree.folder} and {others[0].folder}, and only "
            "one could follow it. Switch the other to another branch."
        )
    for name, activity in _UNFINISHED.items():
        if (git_dir(worktree.folder) / name).exists():
            raise _in_progress(activity, base, worktree.folder)
    return worktree


def _fast_forward(folder: Path, base: str, old: str, new: str, hold: tuple[int, ...]) -> None:
    """Fast-forward a person's checkout, and roll it back if git fails part of the way.

    Git writes the files, then the index, then the branch, and undoes nothing if it fails. What it
    left would look like the person's own edits and keep the card from landing. The rollback happens
    at once or never, because later those files cannot be told from new edits. A file that is
    already as it would land is left alone, whoever wrote it.
    """
    no_options = f"branch.{base}.mergeOptions="  # one such as --squash would change the outcome
    git = Git(folder, (no_options,), {"GIT_REFLOG_ACTION": "kanproof"}, hold)
    stamps = {change: _stamp(folder / change.path) for change in objects.changes(git, old, new)}
    lists = [each for change in stamps if (each := _edited_list(git, change))]
    # Git leaves a file alone, whatever is in it, if the index already has the new version.
    _stage(git, {each.change: each.change.new for each in lists})
    done = _merge(git, new)
    _stage(git, {each.change: each.staged if done.returncode else each.to_stage for each in lists})
    if done.returncode == 0:
        for each in lists:
            boxes.rewrite(folder / each.change.path, each.on_disk, each.to_write)
        return
    lines = done.stderr.decode(errors="replace").splitlines()
    if in_the_way := [line[1:] for line in lines if line.startswith("\t")]:
        unstaged = set(in_the_way) - _staged(git, old)
        same = [c for c in stamps if c.path in unstaged and _is_from(git, c.path, new, whole=True)]
        if len(same) == len(in_the_way):  # as after a rollback that was killed too
            _stage(git, {each: each.new for each in same})
            _fast_forward(folder, base, old, new, hold)
            return
        raise Refused(
            f"Landing would overwrite your uncommitted {some_of(in_the_way)} in {folder}. "
            f"Commit, stash or move what is yours; {_THEN_RESUMES}."
        )
    lock = lock_in_the_way(done)
    if not (lock and lock.name == "index.lock"):  # without that lock, git writes no file
        written = [each for each, stamp in stamps.items() if _stamp(folder / each.path) != stamp]
        existed = [each.path for each in written if stamps[each]]
        with suppress(GitError, OSError):  # report the first failure, not this one
            if written and git.text("rev-parse", "HEAD") == old:
                _roll_back(git, written, old, new, existed)
    raise git.failure("merge", done)


def _merge(git: Git, new: str) -> CompletedProcess[bytes]:
    """Run the merge. If it is killed with the index locked, remove its lock, but never another's.

    Git unpacks trees only once it has that lock, and gives it up only by replacing the index or on
    an error. Its trace shows how far it got.
    """
    index = git_dir(git.folder) / "index"
    before = _stamp(index)
    with tempfile.NamedTemporaryFile(prefix="kanproof-trace-") as trace:
        traced = replace(git, variables=git.variables | {"GIT_TRACE2_EVENT": trace.name})
        done = traced.once("merge", "--quiet", *_MERGE_OPTIONS, new)
        if done.returncode == -signal.SIGKILL and _stamp(index) == before:
            events = trace.read()
            is_whole = events.endswith(b"\n") and not re.search(_GAVE_UP, events)
            if is_whole and b'"label":"unpack_trees"' in events:
                index.with_suffix(".lock").unlink(missing_ok=True)
    return done


def _edited_list(git: Git, change: objects.Change) -> _EditedList | None:
    """Combine a person's edits to a file with a landing's, if one of the two only ticks boxes."""
    file, path = git.folder / change.path, change.path
    is_plain = change.old_mode == change.new_mode and file.is_file() and not file.is_symlink()
    if not (is_plain and boxes.is_markdown(path)):
        return None
    status = git.fields("status", "--porcelain=v2", "-z", "--no-renames", "--", literally(path))
    if len(status) != 1 or not status[0].startswith("1 "):  # unchanged, or in a conflict
        return None
    staged, on_disk = status[0].split()[7], file.read_bytes()
    if not (stored := commits.read_texts(git, change.old, change.new, staged)):
        return None
    old, new = (
        git.run("cat-file", "--filters", f"--path={path}", b) for b in (change.old, change.new)
    )
    to_stage, to_write = boxes.combine(*stored), boxes.combine(old, new, os.fsdecode(on_disk))
    if to_stage is None or to_write is None:
        return None
    blob = commits.write_text(git, to_stage)
    return _EditedList(change, staged, blob, on_disk, os.fsencode(to_write))


def _stage(git: Git, blobs: dict[objects.Change, str]) -> None:
    if entries := [f"{change.new_mode} {blob}\t{change.path}\0" for change, blob in blobs.items()]:
        git.run("update-index", "-z", "--index-info", stdin="".join(entries))
        git.once("update-index", "-q", "--refresh")


def _roll_back(
    git: Git, written: list[objects.Change], old: str, new: str, existed: list[str]
) -> None:
    """Restore what git wrote. If this fails too, each file is whole or missing, which is safe."""
    staged_by_git = _staged(git, old) - _staged(git, new)
    staged = [each for each in written if each.path in staged_by_git]
    if entries := [f"{each.old_mode} {each.old}\t{each.path}\0" for each in staged]:
        git.run("update-index", "-z", "--index-info", stdin="".join(entries))
    _remove_written(git, [each.path for each in written], new)
    missing = [path for path in existed if not os.path.lexists(git.folder / path)]
    listing = "".join(f"{path}\0" for path in missing)
    if git.once("checkout-index", "-z", "--stdin", stdin=listing).returncode:
        _remove_written(git, missing, old)


def _remove_written(git: Git, paths: list[str], commit: str) -> None:
    for path in paths:
        if _is_from(git, path, commit):
            (git.folder / path).unlink()
            with suppress(OSError):  # only empty folders go
                os.removedirs((git.folder / path).parent)


def _is_from(git: Git, path: str, commit: str, *, whole: bool = False) -> bool:
    """Whether the file matches that commit's version, or is a cut-off write of it."""
    file = git.folder / path
    if _stamp(file) is None:
        return False
    version = git.attempt("cat-file", "--filters", f"{commit}:{path}")
    content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
    is_cut_short = len(content) % _BLOCK_BYTES == 0 and version.stdout.startswith(content)
    return version.returncode == 0 and (content == version.stdout or (is_cut_short and not whole))


def _staged(git: Git, commit: str) -> set[str]:
    return set(git.fields("diff-index", "--cached", "--name-only", "-z", commit))


def _stamp(file: Path) -> _Stamp:
    with suppress(FileNotFoundError, NotADirectoryError):
        info = file.lstat()
        if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode):
            return info.st_ino, info.st_size, info.st_ctime_ns
    return None


def _refuse_if_claimed(repo: Path, base: str) -> None:
    shared = common_dir(repo)
    for own in (shared, *shared.glob("worktrees/*")):
        for name, activity in _CLAIMS.items():
            file = own / name
            named = file.read_text("utf-8", "surrogateescape").split() if file.is_file() else []
            if base in named or HEADS + base in named:
                raise _in_progress(activity, base, repo)


def _worktrees_on(repo: Path, base: str) -> list[Worktree]:
    worktrees = []
    for record in Git(repo).run("worktree", "list", "--porcelain", "-z").split("\0\0"):
        info = dict(line.partition(" ")[::2] for line in record.split("\0"))
        if info.get("branch") != HEADS + base:
            continue
        folder = Path(info["worktree"])
        # For a submodule, or a separate git directory, git lists that instead of the files.
        if folder.resolve() == git_dir(repo).resolve():
            folder = repo
        if is_repo(folder):
            worktrees.append(Worktree(folder, info["HEAD"]))
    return worktrees


def _in_progress(activity: str, base: str, folder: Path) -> Refused:
    return Refused(
        f"A {activity} of {base} is in progress in {folder}. Finish or abort it; {_THEN_RESUMES}."
    )
