"""Splits a test file into its cases by indentation, and compares two versions of it."""

import operator
import re
import textwrap
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import islice, zip_longest

from msgspec import Struct

from kanproof.model.text import visible
from kanproof.runners.registry import RUNNERS, any_of
from kanproof.syntax import rust
from kanproof.syntax.source import Source, Tokens, read

_CASE = re.compile(rf"(?m)^\s*(?:{any_of(runner.test_case for runner in RUNNERS)})")
_GROUP = re.compile(any_of(runner.test_group for runner in RUNNERS))
_IMPORT = re.compile(any_of(runner.import_line for runner in RUNNERS))
# In some languages each of these characters ends a comment, so a line with one may hold code.
_COMMENT = re.compile(r"(#(?![\[!])|//(?!go:))[^\r\x85\u2028\u2029]*$")
_DECORATOR = ("@", "#[")
_CLOSER = (")", "]", "}")

_WIDTH = 56
_ROWS = 40
_LINES_COMPARED = 2000  # difflib is quadratic at worst
_CONTEXT = 3


class Cases(Struct):
    by_name: dict[str, list[str]] = {}
    imports: list[str] = []
    surroundings: list[str] = []  # helpers, fixtures, data: all else that a case may rely on

    @property
    def bodies(self) -> set[str]:
        return {body for bodies in self.by_name.values() for body in bodies}


def read_cases(text: str) -> Cases:
    cases = Cases()
    for statement in _statements(code_lines(text)):
        if _IMPORT.match(statement.lstrip()):
            cases.imports.append(statement)
        elif case := _CASE.search(statement):
            name = case[case.lastindex or 0]
            cases.by_name.setdefault(name, []).append(statement)
        else:
            cases.surroundings.append(statement)
    return cases


def code_lines(text: str) -> list[str]:
    lines = (line.rstrip() for line in text.split("\n"))
    return [line for line in lines if line and not _COMMENT.match(line.lstrip())]


def disturbed(old: str, new: str) -> set[str]:
    """Return the parts of a test file that may no longer mean what they did."""
    before, after = read_cases(old), read_cases(new)
    if before.surroundings != after.surroundings or _dropped_imports(before, after):
        return parts(old)
    return {
        body
        for name, bodies in before.by_name.items()
        if not _is_unchanged(bodies, after.by_name.get(name, []))
        for body in bodies
    }


def parts(text: str) -> set[str]:
    """Return a file's cases, or the whole of a file of helpers or data."""
    return read_cases(text).bodies or ({text} if text.strip() else set())


def case_name(test: str) -> str:
    """Return the name in the source of the case that a report calls `test`."""
    name = re.split(r"::| > ", re.sub(r"\[.*\]$| #\d+$", "", test))[-1]
    return name if " > " in test or " " in name else name.partition("/")[0]


def changed_examples(old: str, new: str) -> list[str]:
    """List the doctest examples that expected some output, and are gone or now expect another."""
    kept = set(_examples(new))
    return [source for source, output in _examples(old) if output and (source, output) not in kept]


def rust_doctests(path: str, text: str) -> dict[Tokens, str]:
    """Map the tokens of each doctest to its last line, which is usually its assertion."""
    source = read(path, text)
    examples = {}
    for fence, code in rust.doctests(source.find):
        tokens = Source(source.language, f"fn main() {{\n{code}}}").tokens
        examples[*fence, *tokens] = code.strip().rpartition("\n")[2]
    return examples


def for_test(test: str, old: str, new: str) -> str | None:
    """Show one case from two versions of its file, or return None if it has not changed."""
    name = case_name(test)
    before, after = ("\n".join(read_cases(t).by_name.get(name, [])) for t in (old, new))
    return side_by_side(before, after) if before != after else None


def side_by_side(old: str, new: str) -> str:
    """Show two texts in columns, marked as `diff -y` marks them."""
    rows = list(islice(_rows(*_without_common_start(old, new)), _ROWS + 1))
    lines = [f"{left:{_WIDTH}} {mark} {right}".rstrip() for left, mark, right in rows[:_ROWS]]
    return "\n".join([f"{'before':{_WIDTH}}   after", *lines, *(["..."] if rows[_ROWS:] else [])])


def _is_unchanged(old: list[str], new: list[str]) -> bool:
    """In Python, a second case of one name replaces the first."""
    return len(old) == len(new) and all(map(_at_most_gains_parameters, old, new))


def _at_most_gains_parameters(old: str, new: str) -> bool:
    (rows, code), (new_rows, new_code) = _split_at_def(old), _split_at_def(new)
    remaining = iter(new_rows)
    decorators = [[row for row in each if row.startswith("@")] for each in (rows, new_rows)]
    return code == new_code and operator.eq(*decorators) and all(row in remaining for row in rows)


def _split_at_def(body: str) -> tuple[list[str], str]:
    start = found.start() if (found := _CASE.search(body)) else 0
    return [line.strip() for line in body[:start].splitlines()], body[start:]


def _dropped_imports(before: Cases, after: Cases) -> list[str]:
    """An import that only gained a name is not dropped."""
    kept = [_words(statement) for statement in after.imports]
    return [old for old in before.imports if not any(_words(old) <= new for new in kept)]


def _words(statement: str) -> set[str]:
    return set(re.findall(r"\w+", statement))


def _statements(lines: list[str]) -> Iterator[str]:
    """Yield each statement with its decorators and body. A plain group of cases is opened up."""
    statement: list[str] = []
    depth, decorating = 0, False
    for line in lines:
        text = line.lstrip()
        indent = len(line) - len(text)
        if statement and (indent > depth or (indent == depth and text.startswith(_CLOSER))):
            statement.append(line)
            continue
        if statement and not decorating:
            yield "\n".join(statement)
            statement = []
        depth, decorating = indent, text.startswith(_DECORATOR)
        if not (_GROUP.match(text) or text.startswith(_CLOSER)):
            statement.append(line)
    if statement:
        yield "\n".join(statement)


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
