"""Commits and merges made by the host, in the user's repository, without touching a file."""

import os
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from kanproof.repo.git import Git, check_version

_STAND_IN = {"user.name": "Kanproof", "user.email": "kanproof@localhost"}


class Merge(Struct, frozen=True, kw_only=True):
    tree: str  # with markers in it, where there are conflicts
    replayed: bool = False  # the work's own history must stay off the base
    stages: tuple[str, ...] = ()  # the conflicts, as `git update-index --index-info` takes them

    @property
    def conflicts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stage.partition("\t")[2] for stage in self.stages))


def identity(config: Mapping[str, str]) -> dict[str, str]:
    """The user's name and address, with a stand-in for whichever they have not set."""
    return {key: config.get(key) or value for key, value in _STAND_IN.items()}


def commit_tree(
    git: Git, tree: str, parents: Sequence[str], message: str, *, may_sign: bool = False
) -> str:
    config = git.config()
    author = replace(git, settings=tuple(map("=".join, identity(config).items())))
    wants_signing = config.get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1")
    options = [word for parent in parents for word in ("-p", parent)]
    options.append("--gpg-sign" if may_sign and wants_signing else "--no-gpg-sign")
    return author.text("commit-tree", *options, tree, stdin=message.strip() + "\n")


def merge(git: Git, work: str, tip: str, *, built_on: str) -> Merge:
    """Combine `work`, which started from `built_on`, with the base as it is at `tip`."""
    replayed = not git.contains(tip, built_on)
    if replayed:
        # The base was rewritten. A plain merge would bring back what its owner took out, so
        # merge with a stand-in that has the new base's files and the old one's history.
        tip = commit_tree(git, f"{tip}^{{tree}}", [built_on], "The rewritten base")
    done = git.attempt("merge-tree", "--write-tree", "--no-messages", "-z", work, tip)
    if done.returncode not in (0, 1) or not done.stdout:
        check_version()
        raise git.failure("merge-tree", done)
    tree, *stages = filter(None, os.fsdecode(done.stdout).split("\0"))
    return Merge(tree=tree, replayed=replayed, stages=tuple(stages))
