"""The file versions that some work adds to a repository, read without holding them in memory."""

import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from msgspec import Struct

from kanproof.model.limits import MIB
from kanproof.repo.git import Git
from kanproof.repo.locate import common_dir

_PIECE_BYTES = MIB


class Edit(Struct, frozen=True):
    path: str
    old: tuple[str, ...]  # its object in each parent
    new: str | None


@contextmanager
def output(git: Git, *args: str, stdin: str = "") -> Iterator[IO[bytes]]:
    """What a command prints, as a temporary file. That is beside the objects: /tmp may be RAM."""
    with tempfile.TemporaryFile(dir=common_dir(git.folder)) as file:
        git.stream(*args, source=stdin.encode(), sink=file)
        file.seek(0)
        yield file


def sizes(git: Git, objects: Collection[str]) -> dict[str, int]:
    """Of those objects that are blobs."""
    if not objects:
        return {}
    listing = git.run("cat-file", "--batch-check", stdin="".join(f"{o}\n" for o in objects))
    rows = map(str.split, listing.splitlines())
    return {row[0]: int(row[2]) for row in rows if row[1] == "blob"}


def added(git: Git, base: str, tips: Sequence[str]) -> dict[str, int]:
    """The size of each blob that these commits or trees hold, and `base` does not."""
    span = (*tips, f"^{base}", f"^{base}^{{tree}}")
    return sizes(git, git.text("rev-list", "--objects", "--no-object-names", *span).split())


def read(git: Git, blobs: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each blob, with its contents in pieces, which must be taken before the next blob."""
    if blobs:
        with output(git, "cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs)) as file:
            while header := file.readline().split():
                end = file.tell() + int(header[2])
                yield header[0].decode(), pieces(file, end)
                file.seek(end + 1)


def pieces(file: IO[bytes], end: int = sys.maxsize) -> Iterator[bytes]:
    while piece := file.read(min(end - file.tell(), _PIECE_BYTES)):
        yield piece


def edits(git: Git, base: str, tips: Sequence[str]) -> list[Edit]:
    """What each commit since `base` does to each file, oldest first."""
    if not (commits := git.run("rev-list", "--reverse", *tips, f"^{base}")):
        return []
    options = ("--stdin", "--no-commit-id", "--root", "-c", "--raw", "-r", "-z")
    fields = git.run("diff-tree", *options, stdin=commits).split("\0")[:-1]
    found = []
    for facts, path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
        # A mode for each parent and for the result, then their objects, then a status.
        *old, new = facts[len(facts) // 2 : -1]
        found.append(Edit(path, tuple(old), new if new.strip("0") else None))
    return found
