"""The `.git` of a workspace or checkout: a shared clone, which borrows the user's objects.

It is put together here because `git clone --shared` stops sharing when the source is shallow,
fails on a partial one, and leaves a remote through which a worker could push to the user.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from kanproof.repo import excludes, lfs
from kanproof.repo.checkouts import Checkout
from kanproof.repo.commits import Merge, identity
from kanproof.repo.files import make_room, remove_path
from kanproof.repo.git import Git
from kanproof.repo.locate import HEADS, common_dir

LINE_ENDINGS = ("core.autocrlf", "core.eol")


def fill(checkout: Checkout, commit: str, *, copy: Sequence[str] = ()) -> None:
    """Make a fresh checkout of `commit`, with its submodules and the `copy` files."""
    checkout.write(commit)
    attach(checkout, commit)
    checkout.copy_originals(copy)


def attach(
    checkout: Checkout, commit: str, *, branch: str = "", others: Mapping[str, str] | None = None
) -> None:
    """Give written files a new `.git`, at `commit`, on `branch` if one is named."""
    own, users = checkout.folder / ".git", Git(checkout.repo)
    remove_path(own)
    Git(checkout.folder, variables={"GIT_DEFAULT_REF_FORMAT": "files"}).run(*init_like(commit))
    shared = common_dir(checkout.repo)
    _write(own / "objects/info/alternates", f"{shared / 'objects'}\n")
    if (shared / "shallow").exists():
        shutil.copy(shared / "shallow", own)
    shutil.copy2(checkout.index, own / "index")
    # Builds take their version from tags.
    tags = ("--format=%(objectname) %(refname)", f"--merged={commit}", "refs/tags")
    _write(own / "packed-refs", users.run("for-each-ref", *tags))
    for name, tip in {**(others or {}), **({branch: commit} if branch else {})}.items():
        _write(own / HEADS / name, f"{tip}\n")
    _write(own / "HEAD", f"ref: {HEADS}{branch}\n" if branch else f"{commit}\n")
    if branch:
        _configure(own / "config", users.config())
    for entry, inner in checkout.submodules():
        attach(inner, entry.object)


def exclude(checkout: Checkout, paths: Sequence[str]) -> None:
    """Have the worker's own `git status` and `git add` pass over what a hand-in would."""
    users = excludes.users_patterns(checkout.repo, Git(checkout.repo).config())
    make_room(checkout.folder, ".git/info/exclude").write_bytes(excludes.patterns(paths) + users)


def leave_conflicts(checkout: Checkout, merge: Merge, merging: Sequence[str]) -> None:
    """Make a newly attached clone look as `git merge` would have left it."""
    own = checkout.folder / ".git"
    removals = [f"0 {'0' * len(merge.tree)}\t{path}" for path in merge.conflicts]
    Checkout(checkout.repo, checkout.folder, own / "index").git.run(
        "update-index", "-z", "--index-info", stdin="\0".join([*removals, *merge.stages, ""])
    )
    for commit in merging:
        _write(own / "MERGE_HEAD", f"{commit}\n")
        _write(own / "MERGE_MSG", "Merge the base\n")


def init_like(commit: str) -> tuple[str, ...]:
    """Git's arguments for an empty repository, with no hooks, that could hold `commit`."""
    hashing = "sha256" if len(commit) == 64 else "sha1"
    return "init", "--quiet", "--template=", f"--object-format={hashing}"


def carried_over(users: Mapping[str, str]) -> dict[str, str]:
    """The user's settings that a copy of their repository must share."""
    return identity(users) | {key: users[key] for key in LINE_ENDINGS if key in users}


def _configure(file: Path, users: Mapping[str, str]) -> None:
    settings = {
        **carried_over(users),
        **lfs.settings(users),  # no other filter: its command may hold or need the user's key
        "commit.gpgsign": "false",  # only the host signs
        "tag.gpgsign": "false",
        "gc.auto": "0",
    }
    with file.open("ab") as config:
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            config.write(os.fsencode(f'[{section}]\n\t{name} = "{quoted}"\n'))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text))
