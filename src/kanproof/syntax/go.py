"""The syntax of Go, and of its test functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kanproof.syntax.base import ASKS, Find, Language, Shape, children, descendants, field, text_of

if TYPE_CHECKING:
    from tree_sitter import Node

_BODY = '(function_declaration name: (_) @_name body: (_) @body (#eq? @_name "{}"))'
_LOOKS_FOR_RUNNER = r"""
    (call_expression function: (selector_expression field: (_) @name) arguments: (_) @_none
        (#eq? @name "Testing") (#match? @_none "^\\(\\s*\\)$"))
    (call_expression function: (selector_expression field: (_) @_lookup)
        arguments: (argument_list (_) @flag)
        (#eq? @_lookup "Lookup") (#match? @flag "^.test\\."))
"""


class Go(Language):
    suffixes = (".go",)
    lines = ("source_file", "statement_list", "import_spec_list", "field_declaration_list")
    definitions = """
        (function_declaration name: (_) @name)
        (method_declaration name: (_) @name)
        (type_spec name: (_) @name)
        (source_file (const_declaration (const_spec (identifier) @name)))
        (source_file (var_declaration (var_spec (identifier) @name)))
        (source_file (var_declaration (var_spec_list (var_spec (identifier) @name))))
    """
    suspicious_in_source = {ASKS: _LOOKS_FOR_RUNNER}
    silencer = r"\b(nolint|lint:(file-)?ignore|nosec|coverage[-:]ignore)"

    def grammar(self) -> object:
        import tree_sitter_go

        return tree_sitter_go.language()

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        if node.type == "import_declaration":
            return Shape("import")
        name = text_of(field(node, "name"))
        is_case = name.startswith(("Test", "Example", "Fuzz")) and name != "TestMain"
        return Shape("case" if is_case and field(node, "body") else "other", name)

    def is_directive(self, comment: Node) -> bool:
        """The comments that end an example hold the output that it expects."""
        if text_of(comment).startswith(("//go:", "// +build")):
            return True
        holder = comment.parent
        while holder and holder.type in ("block", "statement_list"):
            holder = holder.parent
        return text_of(field(holder, "name")).startswith("Example")

    def meddling(self, find: Find) -> dict[str, int]:
        bodies = find(_BODY.format("TestMain"))
        return {"takes over Go's test runner": sum(not _runs_the_tests(body) for body in bodies)}

    def early_exits(self, text: str, find: Find) -> int:
        """An ordinary TestMain exits with the status that its tests gave."""
        bodies = [*find(_BODY.format("init")), *find(_BODY.format("TestMain"))]
        return sum(("os.Exit", ["0"]) in _calls(body) for body in bodies)


def _calls(body: Node) -> list[tuple[str, list[str]]]:
    """List what each call in a function calls, with its arguments."""
    return [
        (text_of(field(node, "function")), [*map(text_of, children(field(node, "arguments")))])
        for node in descendants(body)
        if node.type == "call_expression"
    ]


def _runs_the_tests(body: Node) -> bool:
    """Whether TestMain calls `m.Run`, or hands `m` to a function that may."""
    names = [text_of(field(each, "name")) for each in children(field(body.parent, "parameters"))]
    return any(
        called == f"{name}.Run" or name in arguments
        for called, arguments in _calls(body)
        for name in names
    )
