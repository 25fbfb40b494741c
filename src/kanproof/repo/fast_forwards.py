"""Bringing a person's checkout up to a landing, and taking back one that broke off.

Git writes the files, then the index, then the branch, and undoes nothing if the disk fills on
the way. What it left would look like the person's own edits, and keep the card from landing.
"""

import os
from contextlib import suppress
from pathlib import Path

from kanproof.model.errors import GitError, Refused
from kanproof.repo.git import Git, some_of
from kanproof.repo.locate import git_dir

WAY_ON = "landing then goes on, under a daemon or the next `kanproof run`"
_OPTIONS = ("--ff-only", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
_MARK = "kanproof-forward"  # an empty file, so that a full disk takes it; its name is the record
_FILE_MODES = ("100644", "100755", "120000", "000000")  # the last is no file at all


def forward(folder: Path, base: str, old: str, new: str, hold: tuple[int, ...]) -> None:
    no_options = f"branch.{base}.mergeOptions="  # one such as --squash would change the outcome
    git = Git(folder, (no_options,), {"GIT_REFLOG_ACTION": "kanproof"}, hold)
    _take_back(git)
    mark = git_dir(folder) / f"{_MARK}-{old}-{new}"
    mark.touch()
    done = git.attempt("merge", "--quiet", *_OPTIONS, new)
    lines = done.stderr.decode(errors="replace").splitlines()
    in_the_way = [line[1:] for line in lines if line.startswith("\t")]
    if done.returncode and not in_the_way:
        with suppress(GitError, OSError):  # the mark then stays, for the next try
            _take_back(git)
        raise git.failure("merge", done)
    mark.unlink()
    if done.returncode:
        raise Refused(
            f"Landing would overwrite your uncommitted {some_of(in_the_way)} in {folder}. "
            f"Commit, stash or move what is yours; {WAY_ON}."
        )


def _take_back(git: Git) -> None:
    """Undo what is left of any fast-forward that did not reach the branch."""
    for mark in git_dir(git.folder).glob(f"{_MARK}-*"):
        old, new = mark.name.split("-")[-2:]
        is_known = git.attempt("cat-file", "-e", new).returncode == 0  # or it was pruned since
        if is_known and git.text("rev-parse", "HEAD") == old:
            _restore(git, old, new, mark.stat().st_ctime_ns)
        mark.unlink()


def _restore(git: Git, old: str, new: str, since: int) -> None:
    """This can break off too, and is then done again."""
    theirs = _staged(git, old) & _staged(git, new)
    fields = git.fields("diff-tree", "-r", "-z", "--no-renames", old, new)
    entries, torn, tracked = [], [], []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, *_ = facts[1:].split()
        if path in theirs or old_mode not in _FILE_MODES or new_mode not in _FILE_MODES:
            continue
        entries.append(f"{old_mode} {old_blob}\t{path}\0")
        if _is_half_written(git, path, since, (old, new)):
            torn.append(git.folder / path)
        if int(old_mode):
            tracked.append(path)
    git.run("update-index", "-z", "--index-info", stdin="".join(entries))
    for file in torn:
        file.unlink()
    missing = (f"{path}\0" for path in tracked if not os.path.lexists(git.folder / path))
    git.run("checkout-index", "-z", "--stdin", stdin="".join(missing))
    git.run("update-index", "-q", "--refresh", accept=(0, 1))


def _staged(git: Git, commit: str) -> set[str]:
    return set(git.fields("diff-index", "--cached", "--name-only", "-z", commit))


def _is_half_written(git: Git, path: str, since: int, commits: tuple[str, ...]) -> bool:
    """Written since the mark, and all or the start of a version that git has: none is lost."""
    file = git.folder / path
    if not (file.is_symlink() or file.is_file()) or file.lstat().st_ctime_ns < since:
        return False
    content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
    versions = (git.attempt("cat-file", "--filters", f"{commit}:{path}") for commit in commits)
    return any(each.returncode == 0 and each.stdout.startswith(content) for each in versions)
