"""The change between two commits: as a patch for git, and as text for a reader."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import IO

from kanproof.git import objects
from kanproof.git.command import Git, literally
from kanproof.model.limits import KIB, PATCH_BYTES, WHOLE_FILE_BYTES, check_size
from kanproof.model.text import clip

_OPTIONS = ("--find-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_DIFF = ("diff-tree", *_OPTIONS)
_HUNK = r"(?m)^@@ -(\d+),?(\d*) \+\d+,?(\d*) @@"
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 64 * KIB
_NOT_TEXT = r"[\x00-\x08\x0e-\x1f\ufffd]"


def as_patch(repo: Path, old: str, new: str) -> bytes:
    """Return exactly what git prints, so that `git apply` makes `new` from `old`."""
    with objects.output(Git(repo), *_DIFF, "--patch", "--binary", old, new) as output:
        patch = output.read(PATCH_BYTES + 1)
    check_size(f"The patch, which `git diff --binary {old} {new}` gives,", len(patch), PATCH_BYTES)
    return patch


def as_text(repo: Path, old: str, new: str, *, limit: int) -> str:
    """Return a summary and a patch, cut to `limit` bytes. Control characters are not escaped.

    Git calls a file binary for one NUL or for a line in .gitattributes, and either would hide code.
    Only a file that is too big to hold in memory is shown as binary whatever it is.
    """
    git = Git(repo)
    text = bytearray(os.fsencode(git.run(*_DIFF, "--stat", old, new)) + b"\n")
    if big := _big_files(git, old, new):
        text += os.fsencode(git.run(*_DIFF, "--patch", old, new, "--", *map(literally, big)))
    others = (f":(exclude,literal){path}" for path in big)
    with objects.output(git, *_DIFF, "--patch", "--text", old, new, "--", *others) as output:
        size = len(text)
        for chunk in _without_binary_hunks(output):
            size += len(chunk)
            if len(text) <= limit:
                text += chunk
    return clip(text.decode(errors="backslashreplace"), limit, whole=size)


def count_lines(git: Git, old: str, new: str) -> tuple[int, int]:
    """Return how many lines were added, and how many removed. A binary file has none."""
    rows = re.findall(r"(?m)^(\d+)\t(\d+)\t", git.run(*_DIFF, "-r", "--numstat", old, new))
    return sum(int(added) for added, _ in rows), sum(int(removed) for _, removed in rows)


def lines_in(git: Git, old: str, new: str, path: str, lines: Iterable[int]) -> list[int]:
    """Return where these lines of a file in `old` are in `new`, leaving out any that changed."""
    patch = git.run(*_DIFF, "--unified=0", "--text", old, new, "--", literally(path))
    moved = list(lines)
    for start, gone, come in reversed(re.findall(_HUNK, patch)):
        removed, added = int(gone or 1), int(come or 1)
        first = int(start) + (not removed)  # an insertion names the line before it
        kept = (line for line in moved if not first <= line < first + removed)
        moved = [line + added - removed if line >= first else line for line in kept]
    return moved


def _big_files(git: Git, old: str, new: str) -> list[str]:
    changes = objects.changes(git, old, new)
    sizes = objects.sizes(git, [blob for change in changes for blob in (change.old, change.new)])
    big = {blob for blob, size in sizes.items() if size > WHOLE_FILE_BYTES}
    return [change.path for change in changes if big & {change.old, change.new}]


def _without_binary_hunks(diff: IO[bytes]) -> Iterator[bytes]:
    files_seen = 0

    def file_number(line: bytes) -> int:
        nonlocal files_seen
        files_seen += line.startswith(b"diff --git ")
        return files_seen

    for _, lines in groupby(diff, file_number):
        start = b"".join(islice(lines, _SAMPLE_LINES))
        header, _, hunks = start[:_SAMPLE_BYTES].partition(b"\n@@")
        if _is_binary(hunks):
            yield header + b"\nBinary files differ\n"
        else:
            yield start
            yield from lines  # noqa: B031 (the rest of them)


def _is_binary(sample: bytes) -> bool:
    """Whether the sample has a NUL, and over a tenth of it is not text."""
    if b"\0" not in sample:
        return False
    return len(re.findall(_NOT_TEXT, sample.decode(errors="replace"))) > len(sample) / 10
