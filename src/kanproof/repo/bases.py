"""Moving the base branch, in a repository where a person may be at work."""

from pathlib import Path

from msgspec import Struct

from kanproof.model.errors import GitError, Refused
from kanproof.repo.fast_forwards import WAY_ON, forward
from kanproof.repo.git import Git
from kanproof.repo.locate import HEADS, common_dir, git_dir, is_repo, resolve_base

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
