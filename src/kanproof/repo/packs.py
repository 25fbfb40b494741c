"""Commits as a file, to be carried to a repository that shares no disk with this one."""

from collections.abc import Collection
from typing import IO

from kanproof.repo.git import Git


def present(git: Git, objects: Collection[str]) -> set[str]:
    if not objects:
        return set()
    asked = "".join(f"{name}\n" for name in objects)
    answers = git.run("cat-file", "--batch-check=%(objectname)", stdin=asked).splitlines()
    return set(answers).intersection(objects)


def write(git: Git, file: IO[bytes], tips: Collection[str], known: Collection[str]) -> None:
    """All that `tips` hold, less what a receiver that has `known` has."""
    wanted = "".join([*(f"{n}\n" for n in tips), *(f"^{n}\n" for n in present(git, known))])
    options = ("--quiet", "--revs", "--delta-base-offset", "--stdout")
    git.stream("pack-objects", *options, source=wanted.encode(), sink=file)


def read(git: Git, file: IO[bytes], *, strict: bool = True) -> None:
    """`strict` refuses a malformed object, and one that points at what is not here."""
    git.stream("index-pack", "--stdin", *(["--strict"] if strict else []), source=file)
