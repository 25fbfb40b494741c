"""The file versions that some work adds to a repository, read without holding them in memory."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from kanproof.repo.git import Git

REGULAR = ("100644", "100755")


@contextmanager
def output(git: Git, *args: str, stdin: str = "") -> Iterator[IO[bytes]]:
    """What a command prints, as a temporary file."""
    with tempfile.TemporaryFile() as file:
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


def small(git: Git, blobs: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Each blob with its contents, for the price of one process."""
    if blobs:
        with output(git, "cat-file", "--batch", stdin="".join(f"{b}\n" for b in blobs)) as file:
            while header := file.readline().split():
                yield header[0].decode(), file.read(int(header[2]) + 1)[:-1]


def written(git: Git, base: str, tips: Sequence[str]) -> list[tuple[str, str]]:
    """The path and blob of each file that a commit since `base` adds or changes."""
    if not (commits := git.run("rev-list", *tips, f"^{base}")):
        return []
    options = ("--stdin", "--no-commit-id", "--root", "-c", "--raw", "-r", "-z")
    fields = git.run("diff-tree", *options, stdin=commits).split("\0")[:-1]
    found = []
    # A row has a mode for each parent and for the result, then their blobs, then a status.
    for facts, path in zip(map(str.split, fields[::2]), fields[1::2], strict=True):
        if facts[len(facts) // 2 - 1] in REGULAR:
            found.append((path, facts[-2]))
    return list(dict.fromkeys(found))
