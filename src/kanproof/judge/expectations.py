"""Showing a person what a test expected, beside what it expects now."""

import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from kanproof.judge import cases
from kanproof.model.text import visible

_WIDTH = 56
_ROWS = 40
_LINES_COMPARED = 2000  # difflib is quadratic at worst
_CONTEXT = 3


def for_test(test: str, old: str, new: str) -> str | None:
    """One case from two versions of its file. None if the case itself has not changed."""
    name = cases.case_name(test)
    before, after = ("\n".join(cases.read_cases(t).by_name.get(name, [])) for t in (old, new))
    return side_by_side(before, after) if before != after else None


def side_by_side(old: str, new: str) -> str:
    """Two columns, marked as `diff -y` marks them."""
    rows = list(islice(_rows(*_without_common_start(old, new)), _ROWS + 1))
    lines = [f"{left:{_WIDTH}} {mark} {right}".rstrip() for left, mark, right in rows[:_ROWS]]
    return "\n".join([f"{'before':{_WIDTH}}   after", *lines, *(["..."] if rows[_ROWS:] else [])])


def _without_common_start(old: str, new: str) -> tuple[list[str], list[str]]:
    before, after = (visible(text).expandtabs(4).splitlines() for text in (old, new))
    same = next((at for at, (a, b) in enumerate(zip_longest(before, after)) if a != b), 0)
    start = max(same - _CONTEXT, 0)
    return before[start : start + _LINES_COMPARED], after[start : start + _LINES_COMPARED]


def _rows(before: list[str], after: list[str]) -> Iterator[tuple[str, str, str]]:
    for group in SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT):
        for change, start, end, new_start, new_end in group:
            for left, right in zip_longest(before[start:end], after[new_start:new_end]):
                mark = ">" if left is None else "<" if right is None else "|"
                for pieces in zip_longest(_wrap(left), _wrap(right), fillvalue=""):
                    yield pieces[0], " " if change == "equal" else mark, pieces[1]


def _wrap(line: str | None) -> list[str]:
    start, rest = (line or "")[: 4 * _WIDTH], (line or "")[4 * _WIDTH :]
    return textwrap.wrap(f"{start}…" if rest else start, _WIDTH) or [""]
