"""Reads what a test checks, in a form that is the same for a table, a loop and separate tests.

An *example* is one row of a test's table, or else one of its assertions with what leads up to it.
It keeps values, calls and comparisons, and leaves out titles, messages and the test's own names.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from msgspec import Struct

from kanproof.syntax.assertions import TestCode, assertions_in
from kanproof.syntax.base import ancestors, children, descendants, field, text_of
from kanproof.syntax.source import Source, Statement

if TYPE_CHECKING:
    from tree_sitter import Node

_COLLECTIONS = (
    *("array", "object", "list", "tuple", "dictionary"),
    *("literal_value", "array_expression", "token_tree"),
)
_VALUE = re.compile(
    r"((property_|field_)?identifier|(template_)?string|number|integer|float|regex"
    r"|\w*(string|int|integer|float|rune|char|boolean)_literal|true|false|none|nil|null|undefined|-)"
)
# These make or run tests, and are not what is tested.
_FRAME = re.compile(
    r"test|it|specify|describe|suite|context|each|for|forEach|Object|entries|keys|length|self"
    r"|pytest|mark|parametrize|param|subTest|items|enumerate|Run|Parallel|Helper|vec|(into_)?iter"
    r"|(Error|Fatal)f?"
)
_EQUALS = re.compile(r"(?i)tobe|(to|assert|strict)?equal|assert_eq|===")
_OPERATOR = re.compile(r"[=!<>]=+|[<>!]|\|\||&&|not|in|is|or|and|await")
_WITH_ITSELF = re.compile(
    r"(^|; |(expect|assert\w*|[eE]qual)( !)?( \()? )(?P<it>[A-Za-z][\w. ]*) "
    r"(\) \. \w+ \(|[=!]=+|,) (?P=it)( [),]|$)"
)
_MAY_SKIP = re.compile(
    r"if|else|while|break|continue|goto|return|yield|try|&&|\?\??|(?i:skip\w*)|xfail"
)
_FUNCTION = re.compile(r"(arrow_)?function(_\w+)?|func_literal|closure_expression|lambda")


class Example(Struct, frozen=True):
    words: Counter[str]  # its values and names, and the form of each assertion
    limits: Counter[str]  # whatever could keep an assertion from being reached
    row: tuple[str, ...] = ()  # the words that come from a table

    @property
    def keys(self) -> set[frozenset[str]]:
        """The words of what it may cover. A row may gain a title, but not another argument."""
        title = {word for word in self.row[:1] if word.startswith('"')}
        return {frozenset(self.words), frozenset(self.words) - title}

    def covers(self, old: Example) -> bool:
        is_one_column = 1 in (len(self.row), len(old.row))  # its value may be used many times
        has_words = frozenset(old.words) in self.keys and (is_one_column or old.words <= self.words)
        return has_words and self.limits <= old.limits


class Examples(Struct, frozen=True):
    """A case's examples."""

    each: list[Example]
    whole: Example | None  # all of them as one, for a case that has no table
    has_unseen_rows: bool  # it loops over something that its file does not spell out


class ExampleReader:
    def __init__(self, source: Source) -> None:
        assert source.language
        self._source, language = source, source.language
        self._labels = {n for label in source.find(language.labels) for n in descendants(label)}
        self._bindings = _by_line(source.find(language.bindings))
        self._iterated = _by_line(source.find(language.iterated))
        self._judged = {each[0]: each for each in assertions_in(source)}
        self._assertions = _by_line(self._judged)
        self._groups = [each for each in source.statements if each.kind == "group"]
        self._nodes = _by_line(
            node
            for node in (descendants(source.root) if source.root else ())
            if node not in self._labels
            and (node.type in _COLLECTIONS or not node.child_count or _VALUE.fullmatch(node.type))
        )

    def code_of(self, case: Statement) -> list[Statement]:
        """Return the case, the helpers and tables that it names, and the groups around it."""
        groups = (g for g in self._groups if g.first_line <= case.first_line <= g.last_line)
        return [*TestCode(self._source, [case]).statements, *groups]

    def read(self, case: Statement) -> Examples:
        lines = {
            each.first_line + number
            for each in self.code_of(case)
            for number in range(each.text.count("\n") + 1)
        }

        def ours(by_line: dict[int, list[Node]]) -> list[Node]:
            return [node for line in sorted(lines) for node in by_line.get(line, ())]

        nodes, asserted = ours(self._nodes), [self._judged[each] for each in ours(self._assertions)]
        own = {word for each in ours(self._bindings) for word in re.findall(r"\w+", text_of(each))}
        steps = [each for each in asserted if case.first_line <= _line(each[0]) <= case.last_line]
        looped = ours(self._iterated)
        iterated = {node for each in looped for node in descendants(each)}
        tables = _tables(nodes, iterated)
        in_tables = {node for table in tables for node in descendants(table)}
        rest = [node for node in nodes if node not in in_tables]
        limits = Counter(text for node in rest if _MAY_SKIP.fullmatch(text := text_of(node)))
        limits -= Counter("if" for each in asserted if field(each[-1].parent, "condition"))
        limits += self._words(iterated.intersection(rest), own)  # as in `rows.slice(1)`
        own_loops = [each for each in looped if case.first_line <= _line(each)]
        limits.update({flaw for step in steps for flaw in _flaws(step[-1], own_loops)})

        def example(part: Iterable[Node], judged: Iterable[list[Node]]) -> Example:
            return Example(self._words(part, own) + Counter(map(self._form, judged)), limits)

        whole = example(rest, asserted)
        rows = [self._row(row, own) for table in tables for row in children(table)]
        if tables:
            each = [Example(whole.words + row, limits, tuple(row.elements())) for row in rows]
            return Examples(each, None, False)
        in_helpers = [each for each in asserted if each not in steps]
        parts: list[list[Node]] = [[] for _ in steps]
        for node in rest if steps else ():
            is_shared = not case.first_line <= _line(node) <= case.last_line
            at = sum(step[-1].end_byte <= node.start_byte for step in steps[:-1])
            for part in parts if is_shared else [parts[at]]:
                part.append(node)
        each = [example(part, [step, *in_helpers]) for part, step in zip(parts, steps, strict=True)]
        return Examples(each or [example(rest, asserted)], whole, bool(iterated))

    def _words(self, nodes: Iterable[Node], own: set[str]) -> Counter[str]:
        words = Counter[str]()
        for node in nodes:
            if _VALUE.fullmatch(node.type) and node not in self._labels:
                text = self._source.tokens_of([node])[0]
                is_own = text in own and not _is_called(node)
                if not (is_own or _FRAME.fullmatch(text) or _EQUALS.fullmatch(text)):
                    words[text] += 1
        return words

    def _row(self, row: Node, own: set[str]) -> Counter[str]:
        words = self._words(descendants(row), own)
        if (key := field(row, "key")) and key.type == "property_identifier":  # an object's row
            words[f'"{text_of(key)}"'] += 1
        return words

    def _form(self, judged: list[Node]) -> str:
        """Spell an assertion by its calls and operators alone."""
        nodes = (node for each in judged for node in descendants(each) if node not in self._labels)
        parts = [
            "==" if _EQUALS.fullmatch(text) else text
            for node in nodes
            if not node.child_count
            and (_is_called(node) or _OPERATOR.fullmatch(node.type))
            and (text := text_of(node))
        ]
        is_idle = _WITH_ITSELF.search(" ".join(self._source.tokens_of(judged)))
        return f"<{' '.join(sorted(parts))}{' itself' if is_idle else ''}>"


def _tables(nodes: Sequence[Node], iterated: set[Node]) -> list[Node]:
    """Return the outermost collections that a loop runs over, in place or by their names."""
    names = {text_of(node) for node in iterated if node.type == "identifier"}
    tables: list[Node] = []
    for node in nodes:
        is_inside = tables and tables[-1].start_byte <= node.start_byte < tables[-1].end_byte
        if node.type in _COLLECTIONS and not is_inside:
            near = islice(ancestors(node), 3)
            targets = (field(each, name) for each in near for name in ("name", "left", "pattern"))
            if node in iterated or names.intersection(map(text_of, targets)):
                tables.append(node)
    return tables


def _flaws(assertion: Node, looped: Iterable[Node]) -> Iterator[str]:
    """Name what, by its place or its shape, may keep an assertion from judging every row."""
    loops = (each for rows in looped for each in islice(ancestors(rows), 3) if _is_loop(each))
    if any(loop.end_byte <= assertion.start_byte for loop in loops):
        yield "after a loop"
    inner = [each for each in ancestors(assertion) if _FUNCTION.fullmatch(each.type)][:-1]
    if any(each.parent and not each.parent.type.startswith("argument") for each in inner):
        yield "in a function that may not be called"
    if assertion.type == "assert_statement" and children(assertion)[0].type in _COLLECTIONS:
        yield "always true"


def _is_loop(node: Node) -> bool:
    return node.type.startswith("for_") or text_of(field(node, "function")).endswith(".forEach")


def _is_called(node: Node) -> bool:
    """Whether it is the last name before the arguments of a call or a macro."""
    ends_here = (each for each in (node, node.parent) if each and each.end_byte == node.end_byte)
    after = next(filter(None, (each.next_sibling for each in ends_here)), None)
    has_arguments = text_of(after).startswith("(") or text_of(after) == "!"
    return "identifier" in node.type and has_arguments and not field(node.parent, "parameters")


def _by_line(nodes: Iterable[Node]) -> dict[int, list[Node]]:
    found: dict[int, list[Node]] = {}
    for node in nodes:
        found.setdefault(_line(node), []).append(node)
    return found


def _line(node: Node) -> int:
    return node.start_point.row + 1
