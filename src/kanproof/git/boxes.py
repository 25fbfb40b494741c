"""Treats the boxes of a Markdown task list apart from its text.

To git, ticks on neighbouring lines conflict. Here a tick goes with its line, wherever that is.
"""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

# Kiro and others mark a task that is under way with -, ~ or /.
_BOX = re.compile(r"((?:[^\w\[]|\d)*+\[)(\s*+[-~/xX]?\s*+)\]")
# Its heading if that matters, its text, and how many like it came before.
_Line = tuple[str, str, int]


def is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".markdown"))


def tick(text: str, numbers: Collection[int]) -> str:
    """Tick the first open box on each of these lines, counted from 1, and change nothing else."""
    lines = _lines(text)
    for number in numbers:
        lines[number - 1] = re.sub(r"\[\s*+[-~/]?\s*+\]", "[x]", lines[number - 1], count=1)
    return "".join(lines)


def clear(text: str, numbers: Collection[int]) -> str:
    """Take the tick off each of these lines, counted from 1."""
    lines = _lines(text)
    for number in numbers:
        if (box := _BOX.match(lines[number - 1])) and "x" in box[2].lower():
            lines[number - 1] = _with_mark(lines[number - 1], " ")
    return "".join(lines)


def unticked(text: str) -> str:
    return "".join(_with_mark(line, " ") for line in _lines(text))


def carry(old: str, new: str, target: str) -> str:
    """Give `target` the ticks that came or went between `old` and `new`."""
    before = {key: mark for _, key, mark in _boxes(_lines(old))}
    changed = {
        key: mark
        for _, key, mark in _boxes(_lines(new))
        if key in before and mark.strip().lower() != before[key].strip().lower()
    }
    lines = _lines(target)
    for at, key, _ in list(_boxes(lines)):
        if key in changed:
            lines[at] = _with_mark(lines[at], changed[key])
    return "".join(lines)


def combine(old: str, one: str, other: str) -> str | None:
    """Merge two versions, if one of them differs from `old` only in its ticks."""
    if unticked(one) == unticked(old):
        return carry(old, one, other)
    return carry(old, other, one) if unticked(other) == unticked(old) else None


def rewrite(file: Path, before: bytes, after: bytes) -> bool:
    """Write a person's file in place, with its mode and links, unless they have just saved it."""
    with file.open("r+b") as opened:
        if opened.read() != before:
            return False
        opened.seek(0)
        opened.write(after)
        opened.truncate()
    return True


def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline="").readlines()


def _with_mark(line: str, mark: str) -> str:
    box = _BOX.match(line)
    return f"{box[1]}{mark}]{line[box.end() :]}" if box else line


def _boxes(lines: list[str]) -> Iterator[tuple[int, _Line, str]]:
    heading, seen = "", Counter[tuple[str, str]]()
    found = [_BOX.match(line) for line in lines]
    uses = Counter(box.string[box.end() :].strip() for box in found if box)
    for at, (line, box) in enumerate(zip(lines, found, strict=True)):
        if box:
            text = line[box.end() :].strip()
            name = heading if uses[text] > 1 else "", text
            yield at, (*name, seen[name]), box[2]
            seen[name] += 1
        elif line.lstrip("\ufeff").startswith("#"):
            heading = line.strip("\ufeff# \r\n")
