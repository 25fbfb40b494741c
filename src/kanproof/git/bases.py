"""Moving the base branch, in a repository where a person may be at work.

Bringing a person's checkout up to a landing, and taking back one that broke off.

Git writes the files, then the index, then the branch, and undoes nothing if it fails on the way.
What it left would look like the person's own edits, and keep the card from landing. It is taken
back at once or never: later, nothing could tell it from what the person has done since.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from kanproof.git.command import Git, lock_in_the_way, some_of
from kanproof.git.locate import HEADS, common_dir, git_dir, is_repo, resolve_base
from kanproof.model.errors import GitError, Refused

WAY_ON = "landing then goes on, under a daemon or the next `kanproof run`"
_OPTIONS = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
_BLOCK = 512  # a full disk or a kill cuts a write short at a multiple of this

_Stamp = tuple[int, int, int] | None  # changes whenever a file is written; None if there is none


class _Change(Struct, frozen=True):
    """A path that the landing changes."""

    path: str
    old_entry: str  # as `git update-index --index-info` takes it
    stamp: _Stamp  # from just before git began


def forward(folder: Path, base: str, old: str, new: str, hold: tuple[int, ...]) -> None:
    no_options = f"branch.{base}.mergeOptions="  # one such as --squash would change the outcome
    git = Git(folder, (no_options,), {"GIT_REFLOG_ACTION": "kanproof"}, hold)
    changes = _changes(git, old, new)
    done = git.once("merge", "--quiet", *_OPTIONS, new)
    if done.returncode == 0:
        return
    lines = done.stderr.decode(errors="replace").splitlines()
    if in_the_way := [line[1:] for line in lines if line.startswith("\t")]:
        raise Refused(
            f"Landing would overwrite your uncommitted {some_of(in_the_way)} in {folder}. "
            f"Commit, stash or move what is yours; {WAY_ON}."
        )
    lock = lock_in_the_way(done)
    if not (lock and lock.name == "index.lock"):  # without that lock, git writes no file
        written = [each for each in changes if _stamp(folder / each.path) != each.stamp]
        with suppress(GitError, OSError):  # the first failure is the one to tell of
            if written and git.text("rev-parse", "HEAD") == old:
                _take_back(git, written, old, new)
    raise git.failure("merge", done)


def _changes(git: Git, old: str, new: str) -> list[_Change]:
    fields = git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
    changes = []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, _, old_blob, *_ = facts[1:].split()
        changes.append(_Change(path, f"{old_mode} {old_blob}\t{path}\0", _stamp(git.folder / path)))
    return changes


def _take_back(git: Git, written: list[_Change], old: str, new: str) -> None:
    """If this breaks off too, each file is left whole or missing, which stops no later try."""
    staged_by_git = _staged(git, old) - _staged(git, new)
    if entries := [each.old_entry for each in written if each.path in staged_by_git]:
        git.run("update-index", "-z", "--index-info", stdin="".join(entries))
    _remove_written(git, [each.path for each in written], new)
    missing = [e.path for e in written if e.stamp and not os.path.lexists(git.folder / e.path)]
    listing = "".join(f"{path}\0" for path in missing)
    if git.once("checkout-index", "-z", "--stdin", stdin=listing).returncode:
        _remove_written(git, missing, old)


def _remove_written(git: Git, paths: list[str], commit: str) -> None:
    for path in paths:
        if _is_from(git, path, commit):
            (git.folder / path).unlink()
            with suppress(OSError):  # only empty folders go
                os.removedirs((git.folder / path).parent)


def _is_from(git: Git, path: str, commit: str) -> bool:
    """Whether the file is as that commit has it, or is so up to where a write was cut short."""
    file = git.folder / path
    if _stamp(file) is None:
        return False
    version = git.attempt("cat-file", "--filters", f"{commit}:{path}")
    content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
    is_cut_short = len(content) % _BLOCK == 0 and version.stdout.startswith(content)
    return version.returncode == 0 and (content == version.stdout or is_cut_short)


def _staged(git: Git, commit: str) -> set[str]:
    return set(git.fields("diff-index", "--cached", "--name-only", "-z", commit))


def _stamp(file: Path) -> _Stamp:
    with suppress(FileNotFoundError, NotADirectoryError):
        facts = file.lstat()
        if stat.S_ISREG(facts.st_mode) or stat.S_ISLNK(facts.st_mode):
            return facts.st_ino, facts.st_size, facts.st_ctime_ns
    return None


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


class Holder(Struct, frozen=True):
    """A working tree that has the base checked out."""

    folder: Path
    head: str


def tracking_ref(remote: str, base: str) -> str:
    return f"refs/remotes/{remote}/{base}"


def tip(repo: Path, base: str, remote: str | None = None) -> str:
    """With a `remote`, its branch as last fetched, or the local one if it never has been."""
    if remote:
        asking = ("rev-parse", "--verify", "--quiet", tracking_ref(remote, base))
        if fetched := Git(repo).text(*asking, accept=(0, 1)):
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
    holder = check_movable(repo, base)
    if holder is None:
        Git(repo, hold=hold).run("update-ref", "-m", "kanproof: land", HEADS + base, new, old)
    elif holder.head == old:
        forward(holder.folder, base, old, new, hold)
    else:
        raise Refused(f"{base} has moved since it was tested.")


def check_movable(repo: Path, base: str) -> Holder | None:
    """Refuse while no commit at all could land. Gives the working tree that would follow."""
    _refuse_if_claimed(repo, base)
    if not (holders := _holders(repo, base)):
        return None
    holder, *others = holders
    if others:
        raise Refused(
            f"{base} is checked out in both {holder.folder} and {others[0].folder}, and only "
            "one could follow it. Switch the other to another branch."
        )
    for name, activity in _UNFINISHED.items():
        if (git_dir(holder.folder) / name).exists():
            raise _in_progress(activity, base, holder.folder)
    return holder


def _refuse_if_claimed(repo: Path, base: str) -> None:
    shared = common_dir(repo)
    for own in (shared, *shared.glob("worktrees/*")):
        for name, activity in _CLAIMS.items():
            file = own / name
            named = file.read_text("utf-8", "surrogateescape").split() if file.is_file() else []
            if base in named or HEADS + base in named:
                raise _in_progress(activity, base, repo)


def _holders(repo: Path, base: str) -> list[Holder]:
    holders = []
    for record in Git(repo).run("worktree", "list", "--porcelain", "-z").split("\0\0"):
        facts = dict(line.partition(" ")[::2] for line in record.split("\0"))
        if facts.get("branch") != HEADS + base:
            continue
        folder = Path(facts["worktree"])
        # For a submodule, or a separate git directory, git lists that instead of the files.
        if folder.resolve() == git_dir(repo).resolve():
            folder = repo
        if is_repo(folder):
            holders.append(Holder(folder, facts["HEAD"]))
    return holders


def _in_progress(activity: str, base: str, folder: Path) -> Refused:
    return Refused(
        f"A {activity} of {base} is in progress in {folder}. Finish or abort it; {WAY_ON}."
    )
