"""The change between two commits: as a patch for git, and as text for a reader."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import IO

from kanproof.model.limits import KIB, PATCH_BYTES, check_size
from kanproof.model.text import clip
from kanproof.repo.git import Git

_OPTIONS = ("--find-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 64 * KIB
_NOT_TEXT = r"[\x00-\x08\x0e-\x1f\ufffd]"


def as_patch(repo: Path, old: str, new: str) -> bytes:
    """Exactly what git prints, so that `git apply` makes `new` from `old`."""
    with _diff(repo, old, new, "--binary") as output:
        patch = output.read(PATCH_BYTES + 1)
    check_size(f"The patch, which `git diff --binary {old} {new}` gives,", len(patch), PATCH_BYTES)
    return patch


def as_text(repo: Path, old: str, new: str, *, limit: int) -> str:
    """A summary and a patch, cut to `limit` bytes. Control characters are left as they are.

    Git calls a file binary for one NUL or for a line in .gitattributes, and either would hide code.
    """
    with _diff(repo, old, new, "--stat", "--text") as output:
        text = b"".join(_without_binary_hunks(output))
    return clip(text.decode(errors="backslashreplace"), limit)


@contextmanager
def _diff(repo: Path, old: str, new: str, *options: str) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as output:
        arguments = ("diff-tree", "--patch", *_OPTIONS, *options, old, new)
        Git(repo).stream(*arguments, source=b"", sink=output)
        output.seek(0)
        yield output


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
    """It has a NUL, and over a tenth of it is not text."""
    if b"\0" not in sample:
        return False
    return len(re.findall(_NOT_TEXT, sample.decode(errors="replace"))) > len(sample) / 10
