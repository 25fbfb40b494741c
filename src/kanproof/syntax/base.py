"""What Kanproof needs to know of a language's syntax. Node types are those of its grammar."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from tree_sitter import Node

Kind = Literal["case", "group", "import", "other"]
Find = Callable[[str], "list[Node]"]  # runs a tree-sitter query on one file
Edit = tuple[tuple[int, int], str]  # a range of bytes, and what replaces it

ASKS = "asks whether it is under test"
REPLACES_ASSERTIONS = "replaces assertions"


class Shape(Struct, frozen=True):
    """What a statement is to a test runner."""

    kind: Kind = "other"
    name: str = ""
    body: Node | None = None  # the statements of a group
    table: Node | None = None  # the list of parameters for which a case is run


class Member(Struct, frozen=True):
    """What a file, a class or the like holds, as far as undoing a change goes.

    A `declaration` is there for other code to compile or load, so it is never undone.
    """

    kind: Literal["function", "scope", "value", "declaration", "import", "statement"]
    node: Node
    name: str = ""
    inner: Node | None = None  # the function itself, or the body of a scope
    keyword: str = ""  # what it needs in front once it is taken out of its group
    outer: Node | None = None  # the group or the attribute that it is written with


class Language:
    suffixes: tuple[str, ...]
    blocks: tuple[str, ...] = ()  # types of node that layout alone delimits
    lines: tuple[str, ...] = ()  # types of node whose children a line break can separate
    attribute = ""  # the type of node that belongs to the statement after it
    has_inline_tests = False  # inside its source files

    is_compiled = False  # a call must fit its function's signature, or nothing runs
    has_docstrings = False  # a statement that is only a string means nothing
    shares_names = False  # among the files of one folder
    comment = "//"
    no_op = ""  # stands where a statement was taken out

    # Tree-sitter queries.
    annotations = ""  # types that a program runs just as well without
    assertions: str  # what may fail a test; a call counts only if it is named like an assertion
    bindings: str  # where a test gives names to its own variables, and to its table's columns
    iterated: str  # what a loop, or a test with parameters, runs over
    labels = ""  # what only gives a test its title, or a failure its message
    definitions: str  # each name that a file defines
    imported = ""  # each thing that an import brings in, which could be dropped from it alone
    remarks = "(comment) @remark"  # where a linter or a coverage tool can be switched off
    suspicious: Mapping[str, str] = {}  # in any code, by what such code does
    suspicious_in_source: Mapping[str, str] = {}  # outside the tests only

    silencer: str  # a regular expression for the remarks that do switch one off

    def grammar(self) -> object:
        raise NotImplementedError

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        raise NotImplementedError

    def is_directive(self, comment: Node) -> bool:
        """Whether a comment changes what the code does, and so counts as code."""
        return False

    def plain_string(self, literal: str) -> str:
        """Spell a string in the same way, whichever quotes a formatter prefers."""
        return literal

    def meddling(self, find: Find) -> dict[str, int]:
        """Count the places that meddle with a test runner, by what they do."""
        return {what: len(find(query)) for what, query in self.suspicious.items()}

    def meddling_in_source(self, find: Find) -> dict[str, int]:
        """Count the places that would be ordinary in a test, but not in what it tests."""
        return {what: len(find(query)) for what, query in self.suspicious_in_source.items()}

    def early_exits(self, text: str, find: Find) -> int:
        """Count the places that can end the process with success before any test has run."""
        return 0

    def inline_tests(self, root: Node) -> Iterator[tuple[int, int]]:
        """Yield the range of bytes of each part of a source file that is tests."""
        yield from ()

    def members(self, body: Node) -> Iterator[Member]:
        """Yield what a file or a scope holds, less its tests and docs."""
        raise NotImplementedError

    def imports(self, statement: Node) -> dict[str, str]:
        """Map each name that a statement imports to a statement that imports only that."""
        raise NotImplementedError

    def empty_body(self, function: Node) -> str | None:
        """Return a body that gives the language's nothing, or None if there can be none."""
        raise NotImplementedError

    def docstring(self, function: Node) -> Node | None:
        return None

    def relies_on(self, function: Node, changed: Collection[str]) -> bool:
        """Whether an old function cannot compile, as these declarations are no longer the same."""
        return False

    def tolerant(self, text: str, find: Find) -> list[Edit]:
        """Return the edits that keep a compiler or a linter from rejecting undone code."""
        return []


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field(node: Node | None, *names: str) -> Node | None:
    """Follow these fields down from a node, and return None where one is missing."""
    for name in names:
        node = node.child_by_field_name(name) if node else None
    return node


def children(node: Node | None) -> list[Node]:
    """List a node's children, less punctuation and comments."""
    return [child for child in node.named_children if not child.is_extra] if node else []


def descendants(node: Node) -> Iterator[Node]:
    """Yield a node and all that it holds, in the order of the text."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        stack += reversed(node.children)


def ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def with_double_quotes(literal: str) -> str:
    """Respell a string in which a backslash escapes either kind of quote."""
    quote = literal[-1]
    prefix, _, content = literal[:-1].partition(quote)
    if content.startswith(quote * 2):
        content = content[2:-2]
    parts = (part.replace("\\'", "'").replace('\\"', '"') for part in content.split("\\\\"))
    return prefix.lower() + '"' + "\\\\".join(parts) + '"'
