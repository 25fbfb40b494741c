"""Finds a file's doctests and cases, and shows two versions of them side by side."""

import re
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from kanproof.model.text import visible
from kanproof.runners.registry import RUNNERS
from kanproof.syntax import rust
from kanproof.syntax.source import Source, Tokens, read

_WIDTH = 56
_ROWS = 40
_LINES_COMPARED = 2000  # difflib is quadratic at worst
_CONTEXT = 3


def case_name(test: str) -> str:
    """Return the name in the source of the case that a report calls `test`."""
    name = re.split(r"::| > ", re.sub(r"\[.*\]$| #\d+$", "", test))[-1]
    return name if " > " in test or " " in name else name.partition("/")[0]


def changed_examples(old: str, new: str) -> list[str]:
    """List the doctest examples that expected some output, and are gone or now expect another."""
    kept = set(_examples(new))
    return [source for source, output in _examples(old) if output and (source, output) not in kept]


def rust_doctests(path: str, text: str) -> dict[Tokens, str]:
    """Map the tokens of each doctest to its last statement, which is usually its assertion."""
    source = read(path, text)
    examples = {}
    for fence, code in rust.doctests(source.find):
        tokens = Source(source.language, f"fn main() {{\n{code}}}").tokens
        last = re.split(r"\n(?=[^\s)\]}])", textwrap.dedent(code).strip())[-1]
        examples[*fence, *tokens] = textwrap.shorten(last, 2 * _WIDTH, placeholder="…")
    return examples


def doctests(path: str, text: str) -> list[object]:
    """List a source file's doctests, in a form that is only good for comparing."""
    return [*rust_doctests(path, text)] if path.endswith(".rs") else [*_examples(text)]


def rust_examples(path: str, text: str, test: str) -> Source | None:
    """Return the doctests that name the item which `test` documents, as one function."""
    if not (item := re.search(r"(\w*)[^: ]* ?\(doctest \d", test.rpartition("::")[2])):
        return None
    source = read(path, text)
    found = [
        f"{' '.join(fence)};\n{code}"
        for fence, code in rust.doctests(source.find)
        if item[1] in code
    ]
    return Source(source.language, f"fn main() {{\n{''.join(found)}}}") if found else None


def for_test(test: str, path: str, old: str, new: str) -> str | None:
    """Show one case from two versions of its file, or return None if it has not changed."""
    name = case_name(test)
    before, after = (
        "\n".join(case.text for case in read(path, text).cases if case.name == name)
        for text in (old, new)
    )
    return side_by_side(before, after) if before != after else None


def side_by_side(old: str, new: str) -> str:
    """Show two texts in columns, marked as `diff -y` marks them."""
    rows = list(islice(_rows(*_without_common_start(old, new)), _ROWS + 1))
    lines = [f"{left:{_WIDTH}} {mark} {right}".rstrip() for left, mark, right in rows[:_ROWS]]
    return "\n".join([f"{'before':{_WIDTH}}   after", *lines, *(["..."] if rows[_ROWS:] else [])])


def _examples(text: str) -> list[tuple[str, str]]:
    return [example for runner in RUNNERS for example in runner.doctests(text)]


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
                for cells in zip_longest(_wrap(left), _wrap(right), fillvalue=""):
                    yield cells[0], " " if change == "equal" else mark, cells[1]


def _wrap(line: str | None) -> list[str]:
    start, rest = (line or "")[: 4 * _WIDTH], (line or "")[4 * _WIDTH :]
    return textwrap.wrap(f"{start}…" if rest else start, _WIDTH) or [""]
