"""Commits as the lines that they add and remove, which a rebase or a squash leaves the same."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

from kanproof.repo.git import Git

# By the hash of a line and its file: how many copies were added, or below zero, removed.
# The deltas of a run of commits add up to the delta of their squash.
Delta = dict[int, int]

# A large file counts as binary, so git need not compare it line by line.
_SETTINGS = ("core.bigFileThreshold=1m", "i18n.logOutputEncoding=UTF-8")
_PATCHES = (
    *("--stdin", "--always", "--root", "--patch", "--unified=0", "--full-index", "--no-renames"),
    *("--diff-merges=first-parent", "--no-ext-diff", "--no-textconv", "--pretty=raw"),
)
_MODES = {b"new file mode": 1, b"new mode": 1, b"deleted file mode": -1, b"old mode": -1}


class Commit(Struct, frozen=True):
    id: str
    parents: tuple[str, ...]
    author: str  # with the time
    message: str
    delta: Delta  # against its first parent


def read(git: Git, ids: Iterable[str]) -> dict[str, Commit]:
    """In the order given. It takes one run of git, however many there are."""
    asked = "".join(f"{commit}\n" for commit in ids).encode()
    with tempfile.TemporaryFile() as patches:
        Git(git.folder, _SETTINGS).stream("diff-tree", *_PATCHES, source=asked, sink=patches)
        patches.seek(0)
        commits = map(_commit, _split(patches, b"commit "))
        return {commit.id: commit for commit in commits}


def total(deltas: Iterable[Delta]) -> Delta:
    counts: Counter[int] = Counter()
    for delta in deltas:
        counts.update(delta)
    return {line: count for line, count in counts.items() if count}


def _split(lines: Iterable[bytes], heading: bytes) -> Iterator[list[bytes]]:
    """Git indents messages and marks each line of a patch, so neither can pass for a heading."""
    part: list[bytes] = []
    for line in lines:
        if line.startswith(heading) and part:
            yield part
            part = []
        part.append(line.removesuffix(b"\n"))
    if part:
        yield part


def _commit(lines: list[bytes]) -> Commit:
    head, *files = _split(lines, b"diff --git ")
    text = list(map(os.fsdecode, head))

    def fields(name: str) -> list[str]:
        return [line.removeprefix(name) for line in text if line.startswith(name)]

    return Commit(
        id=text[0].split()[1],
        parents=tuple(fields("parent ")),
        author="".join(fields("author ")),
        message="\n".join(fields("    ")),
        delta=total(map(_delta_of_file, files)),
    )


def _delta_of_file(patch: list[bytes]) -> Delta:
    header, *hunks = _split(patch, b"@@ ")
    name, signs = header[0], {b"+": 1, b"-": -1}
    lines = total(
        {hash((name, line[1:])): signs[line[:1]]}
        for hunk in hunks
        for line in hunk
        if line[:1] in signs
    )
    parts = [lines]
    for line in header:
        what, _, mode = line.rpartition(b" ")
        if what in _MODES:
            parts.append({hash((name, "mode", mode)): _MODES[what]})
        elif line.startswith(b"index ") and not lines:  # binary, or only reordered
            old, new = line.split()[1].split(b"..")
            parts.append({hash((name, "blob", old)): -1, hash((name, "blob", new)): 1})
    return total(parts)
