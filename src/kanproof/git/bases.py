"""Reads and moves the base branch, in a repository where a person may be at work."""

from pathlib import Path

from msgspec import Struct

from kanproof.git.command import Git
from kanproof.git.fast_forwards import THEN_RESUMES, fast_forward
from kanproof.git.locate import HEADS, common_dir, git_dir, is_repo, resolve_base
from kanproof.model.errors import GitError, Refused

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
        fast_forward(worktree.folder, base, old, new, hold)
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
        f"A {activity} of {base} is in progress in {folder}. Finish or abort it; {THEN_RESUMES}."
    )
