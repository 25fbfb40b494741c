"""Finding a repository and its base branch, cheaply: by reading files where that will do."""

import os
from pathlib import Path

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import BRANCH_PART_BYTES, NAME_BYTES, check_size
from kanproof.model.text import did_you_mean

HEADS = "refs/heads/"


def repo_root(folder: Path) -> Path | None:
    """Return the top of the working tree that holds `folder`."""
    folder = folder.resolve()
    return next((top for top in (folder, *folder.parents) if is_repo(top)), None)


def is_repo(top: Path) -> bool:
    return bool(_read(git_dir(top) / "HEAD"))


def git_dir(top: Path) -> Path:
    """Return the folder with a working tree's HEAD and index. A linked tree's `.git` names it."""
    pointer = _read(top / ".git")
    return (top / pointer.removeprefix("gitdir: ")).resolve() if pointer else top / ".git"


def common_dir(top: Path) -> Path:
    """Return the folder with what all working trees share: objects, branches and config."""
    own = git_dir(top)
    return (own / _read(own / "commondir")).resolve()


def resolve_base(repo: Path, base: str | None) -> str:
    """Return the branch that work lands on: `base`, or else the one checked out."""
    if not is_repo(repo):
        raise InvalidInput(
            f"{repo} is not the top of a git repository. To make it one, run there: "
            "git init && git add -A && git commit -m 'First commit'"
        )
    if base is not None:
        check_branch_name(base)
    branch = base or _read(git_dir(repo) / "HEAD").partition(f"ref: {HEADS}")[2]
    if branch and stored_tip(repo, branch):
        return branch
    return _resolve_base_with_git(repo, base)


def check_branch_name(name: str) -> None:
    """Refuse a name that `git check-ref-format --branch` would refuse."""
    encoded = os.fsencode(name)
    check_size("A branch name", len(encoded), NAME_BYTES)
    check_size("A part of a branch name", max(map(len, encoded.split(b"/"))), BRANCH_PART_BYTES)
    if (
        name in ("HEAD", "@")
        or name.startswith("-")
        or name.endswith(".")
        or any(text in name for text in ("..", "@{", *" ~^:?*[\\\x7f"))
        or any(letter < " " for letter in name)
        or any(not part or part[0] == "." or part.endswith(".lock") for part in name.split("/"))
    ):
        raise InvalidInput(
            f"{name!r} is not a name that git allows for a branch. Use one such as fix/dates."
        )


def stored_tip(repo: Path, branch: str) -> str | None:
    """Return the branch's commit, if a plain file holds it."""
    try:
        return _read_stored_ref(common_dir(repo), HEADS + branch)
    except OSError:
        return None


def refs_of(base: str, remote: str | None) -> list[str]:
    """List the possible refs of the base, best first. A fresh clone may have only the remote's."""
    refs = [HEADS + base, f"refs/remotes/{remote or 'origin'}/{base}"]
    return refs[::-1] if remote else refs


def read_ref(repo: Path, ref: str) -> str | None:
    """Return a ref's commit, running git only if the refs are in a reftable."""
    if not ((common := common_dir(repo)) / "reftable").is_dir():
        return _read_stored_ref(common, ref)
    from kanproof.git.command import Git

    return Git(repo).text("rev-parse", "--verify", "--quiet", ref, accept=(0, 1)) or None


def _read_stored_ref(common: Path, ref: str) -> str | None:
    """Read the ref's own file and then the packed refs, since packing removes that file."""
    try:
        text = (common / ref).read_text("utf-8", "surrogateescape").strip()
        return (
            _read_stored_ref(common, text.removeprefix("ref: "))
            if text.startswith("ref: ")
            else text
        )
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        packed = common / "packed-refs"
        text = packed.read_text("utf-8", "surrogateescape") if packed.exists() else ""
        before, found, _ = f"{text}\n".partition(f" {ref}\n")
        return before.rpartition("\n")[2] if found else None


def _resolve_base_with_git(repo: Path, base: str | None) -> str:
    """Ask git, for when something is wrong or the branches are kept in a reftable."""
    from kanproof.git.command import Git

    git = Git(repo)
    branches = git.text("for-each-ref", "--format=%(refname:strip=2)", HEADS).splitlines()
    if not branches:
        raise InvalidInput(
            f"{repo} has no commits, so there is nothing to build on. Run there: "
            "git add -A && git commit --allow-empty -m 'First commit'"
        )
    branch = base or git.text("branch", "--show-current")
    if not branch:
        raise InvalidInput(
            f"No branch is checked out in {repo}. Switch to the one that work should land on, "
            "or name it as `base` under [landing] in kanproof.toml."
        )
    if branch not in branches:
        raise InvalidInput(
            f"{repo} has no branch '{branch}'.{did_you_mean(branch, branches)} Set `base` under "
            "[landing] in kanproof.toml, or for one card run `kanproof edit ID --base BRANCH`. "
            f"It has: {', '.join(branches[:10])}."
        )
    return branch


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape").strip()
    except OSError:
        return ""
