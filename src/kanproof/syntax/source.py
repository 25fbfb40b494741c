"""Reads one file: its tokens, its statements and test cases, and the names that it defines."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from kanproof.syntax.base import Kind, Language, children, descendants, text_of
from kanproof.syntax.go import Go
from kanproof.syntax.javascript import JavaScript, Tsx, TypeScript
from kanproof.syntax.python import Python
from kanproof.syntax.rust import Rust

if TYPE_CHECKING:
    import tree_sitter
    from tree_sitter import Node

LANGUAGES: tuple[Language, ...] = (Python(), JavaScript(), TypeScript(), Tsx(), Go(), Rust())

# Some texts take a parser quadratic time, so it is fed in pieces and can be stopped between them.
_PARSE_SECONDS = 5
_PIECE_BYTES = 4096
_DEEPEST = 500  # the time that a query takes grows much faster than the depth of the tree

_COMMENTS = ("comment", "line_comment", "block_comment")
_STRINGS = ("string", "template_string", "interpreted_string_literal", "raw_string_literal")
_ATOMS = (*_COMMENTS, *_STRINGS, "string_literal", "ERROR")
_TUPLES = ("tuple", "tuple_pattern", "tuple_expression", "tuple_type", "subscript", "token_tree")
# Parentheses around a whole child of these change nothing, and formatters add them freely.
_TAKES_ANY_EXPRESSION = (
    *("assert_statement", "return_statement", "assignment", "keyword_argument", "pair"),
    *("variable_declarator", "argument_list"),
)
_COMMENT_LINE = re.compile(r"\s*(#(?![\[!])|//)[^\r\x85\u2028\u2029]*$")

Tokens = tuple[str, ...]


class Statement(Struct, frozen=True):
    """A statement of a file or of a group of cases, with its decorators or attributes."""

    kind: Kind
    name: str
    groups: tuple[str, ...]  # the names of the groups around it, outermost first; a loop has none
    first_line: int  # counted from 1
    last_line: int
    text: str
    tokens: Tokens  # led by those that open its groups, and less its `rows`
    own_tokens: Tokens  # the same without its groups'
    rows: tuple[Tokens, ...] = ()  # the parameters for which a case is run


class Source:
    """A file's text. Where no grammar can read it, each line is one token, and it has no cases."""

    def __init__(self, language: Language | None, text: str) -> None:
        self.language = language
        self.text = text
        self.data = text.encode(errors="replace")
        self.root = _parse(language, self.data) if language else None

    @property
    def parses(self) -> bool:
        """Where this is false, all that is read from the file is only a guess."""
        return self.root is not None and not self.root.has_error

    @cached_property
    def tokens(self) -> Tokens:
        """The code without comments or layout: a formatter leaves it the same."""
        if self.root:
            return self.tokens_of([self.root])
        lines = (line.rstrip() for line in self.text.split("\n"))
        return tuple(line for line in lines if line and not _COMMENT_LINE.match(line))

    @cached_property
    def statements(self) -> list[Statement]:
        """The file's statements. A group is listed as its opening, and then what it holds."""
        if self.root:
            return list(self._statements(self.root, (), ()))
        tokens = self.tokens
        whole = Statement("other", "", (), 1, self.text.count("\n") + 1, self.text, tokens, tokens)
        return [whole] if tokens else []

    @property
    def cases(self) -> list[Statement]:
        return [statement for statement in self.statements if statement.kind == "case"]

    @cached_property
    def defined_names(self) -> set[str]:
        """The names of its functions, methods and types, and of its outermost variables."""
        return {*map(text_of, self.find(self.language.definitions))} if self.language else set()

    @cached_property
    def unparsed(self) -> set[str]:
        """The pieces of code that its grammar cannot read."""
        if not self.root:
            return {self.text} if self.language else set()
        pieces, stack = set(), [self.root]
        while stack:
            node = stack.pop()
            inner = [child for child in node.children if child.has_error and not child.is_missing]
            if node.is_error or (node.has_error and not inner):
                pieces.add(text_of(node))
            else:
                stack += inner
        return pieces

    @cached_property
    def lines(self) -> list[str]:
        """Each line of the text, without its comments and its indentation."""
        if not self.root:
            lines = self.text.split("\n")
            return ["" if _COMMENT_LINE.match(line) else line.strip() for line in lines]
        comments = (n for n in descendants(self.root) if n.type in _COMMENTS and self._is_layout(n))
        text = self._with((node.byte_range, "\n" * text_of(node).count("\n")) for node in comments)
        return [line.strip() for line in text.split("\n")]

    @property
    def inline_tests(self) -> str:
        return "\n".join(self.data[start:end].decode() for start, end in self._inline_ranges)

    @property
    def without_inline_tests(self) -> str:
        return self._with((each, "") for each in self._inline_ranges)

    @property
    def _inline_ranges(self) -> Iterable[tuple[int, int]]:
        return self.language.inline_tests(self.root) if self.language and self.root else ()

    def renamed(self, names: Mapping[str, str]) -> str:
        return self._with(
            (node.byte_range, names[text_of(node)])
            for node in (descendants(self.root) if self.root and self.parses else ())
            if "identifier" in node.type and not node.child_count and text_of(node) in names
        )

    def _with(self, replacements: Iterable[tuple[tuple[int, int], str]]) -> str:
        """Return the text with these ranges of bytes, which come in order, replaced."""
        pieces, done = [], 0
        for (start, end), replacement in replacements:
            pieces += [self.data[done:start], replacement.encode()]
            done = end
        return b"".join([*pieces, self.data[done:]]).decode()

    def find(self, query: str) -> list[Node]:
        """Return the nodes that a tree-sitter query captures, unless as `@_name`, in order."""
        if not (self.root and self.language and query):
            return []
        import tree_sitter

        captures = tree_sitter.QueryCursor(_query(self.language, query)).captures(self.root)
        found = {node for name, nodes in captures.items() if name[0] != "_" for node in nodes}
        return sorted(found, key=lambda node: node.byte_range)

    def tokens_of(self, nodes: Sequence[Node], without: Node | None = None) -> Tokens:
        assert self.language
        tokens: list[str] = []
        stack: list[Node | str] = [*reversed(nodes)]
        while stack:
            node = stack.pop()
            if isinstance(node, str):
                tokens.append(node)
            elif node == without or self._is_layout(node):
                continue
            elif node.type in _STRINGS:
                tokens.append(self.language.plain_string(text_of(node)))
            elif node.type in _ATOMS or not node.child_count:
                tokens.append(text_of(node))
            else:
                stack += reversed(self._parts(node))
        return tuple(tokens)

    def _is_layout(self, node: Node) -> bool:
        assert self.language
        if node.type in _COMMENTS:
            return not self.language.is_directive(node)
        return node.type == "line_continuation" or node.start_byte == node.end_byte

    def _parts(self, node: Node) -> list[Node | str]:
        """List a node's children, with the punctuation that is a matter of style made uniform."""
        assert self.language
        nodes = [child for child in node.children if not self._is_layout(child)]
        parts: list[Node | str] = []
        for child in _without_optional_punctuation(node, nodes):
            if child.type == "parenthesized_expression" and _are_needless(child, node):
                parts += children(child)
            elif not (child.type == ";" and self._ends_a_statement(node, child)):
                parts.append(child)
            if node.type in self.language.lines and child.is_named:
                parts.append(";")
        return ["{", *parts, "}"] if node.type in self.language.blocks else parts

    def _ends_a_statement(self, parent: Node, semicolon: Node) -> bool:
        """Whether a line break would do as well as this semicolon."""
        assert self.language
        is_last = semicolon.end_byte == parent.end_byte and parent.child_count > 1
        is_optional = parent.type in self.language.lines or (
            is_last and parent.type != "for_clause"
        )
        return is_optional and bool(self.language.lines)

    def _statements(
        self, body: Node, groups: tuple[str, ...], opening: Tokens
    ) -> Iterator[Statement]:
        assert self.language
        attributes: list[Node] = []
        for node in body.named_children:
            if node.type == self.language.attribute:
                attributes.append(node)
            elif not self._is_layout(node):
                shape = self.language.shape(node, attributes)
                inner = shape.body
                first, last = [*attributes, node][0], inner or node
                end = inner.start_byte if inner else node.end_byte
                tokens = self.tokens_of([*attributes, node], inner or shape.table)
                yield Statement(
                    shape.kind,
                    shape.name,
                    groups,
                    first_line=first.start_point.row + 1,
                    last_line=last.end_point.row + 1,
                    text=self._indented(first, end),
                    tokens=opening + tokens,
                    own_tokens=tokens,
                    rows=tuple(self.tokens_of([row]) for row in children(shape.table)),
                )
                if inner:
                    yield from self._statements(inner, (*groups, shape.name), opening + tokens)
                attributes = []

    def _indented(self, first: Node, end: int) -> str:
        start = first.start_byte
        while start and self.data[start - 1] in b" \t":
            start -= 1
        return self.data[start:end].decode(errors="replace").rstrip()


def language_of(path: str) -> Language | None:
    return next((each for each in LANGUAGES if path.lower().endswith(each.suffixes)), None)


@lru_cache(maxsize=4)  # the rules ask about the two versions of a file several times in a row
def read(path: str, text: str) -> Source:
    return Source(language_of(path), text)


def rename(path: str, text: str, names: Mapping[str, str]) -> str:
    """Replace whole identifiers, but nothing in strings or comments.

    A file that does not parse is returned as it is.
    """
    return read(path, text).renamed(names)


def _without_optional_punctuation(parent: Node, nodes: list[Node]) -> list[Node]:
    types = [node.type for node in nodes]
    if types[-2:] in ([",", ")"], [",", "]"], [",", "}"]):
        is_list = types[0] == "[" or types[0] == "{"
        if is_list or types.count(",") > 1 or parent.type not in _TUPLES:
            nodes = [*nodes[:-2], nodes[-1]]
    is_lone_parameter = parent.type == "formal_parameters" and len(nodes) == 3
    if parent.type == "import_from_statement" or (
        is_lone_parameter and text_of(nodes[1]).isidentifier()
    ):
        return [node for node in nodes if node.type not in ("(", ")")]
    return nodes


def _are_needless(parentheses: Node, parent: Node) -> bool:
    inner = {child.type for child in children(parentheses)}
    if inner & {"sequence_expression", "named_expression", "yield"}:
        return False
    return parent.type in _TAKES_ANY_EXPRESSION or inner <= {"string", "concatenated_string"}


def _parse(language: Language, data: bytes) -> Node | None:
    import tree_sitter

    deadline = time.thread_time() + _PARSE_SECONDS

    def piece(offset: int, _: object) -> bytes:
        return data[offset : offset + _PIECE_BYTES] if time.thread_time() < deadline else b""

    tree = tree_sitter.Parser(_grammar(language)).parse(piece)
    if time.thread_time() >= deadline:
        return None
    # Only a tree that was parsed from bytes can give its nodes' text. This reuses all the work.
    root = tree_sitter.Parser(_grammar(language)).parse(data, tree).root_node
    return None if _is_too_deep(root) else root


def _is_too_deep(root: Node) -> bool:
    level = [root]
    for room in reversed(range(_DEEPEST)):
        level = [each for node in level for each in node.children if each.descendant_count > room]
    return bool(level)


@cache
def _grammar(language: Language) -> tree_sitter.Language:
    import tree_sitter

    return tree_sitter.Language(language.grammar())


@cache
def _query(language: Language, query: str) -> tree_sitter.Query:
    import tree_sitter

    return tree_sitter.Query(_grammar(language), query)
