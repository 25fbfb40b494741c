"""The syntax of Go, and of its test functions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kanproof.syntax.base import (
    ASKS,
    Edit,
    Find,
    Language,
    Member,
    Shape,
    children,
    descendants,
    field,
    text_of,
)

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
_PACKAGE_USES = """
    (selector_expression operand: (identifier) @name) (qualified_type package: (_) @name)
"""


class Go(Language):
    suffixes = (".go",)
    lines = ("source_file", "statement_list", "import_spec_list", "field_declaration_list")
    is_compiled = True
    shares_names = True
    assertions = "(call_expression) @assertion"
    bindings = """
        (short_var_declaration left: (_) @name) (range_clause left: (_) @name)
        (var_spec (identifier) @name) (parameter_declaration (identifier) @name)
        (function_declaration name: (_) @name) (field_declaration (field_identifier) @name)
    """
    iterated = "(range_clause right: (_) @rows)"
    labels = r"""
        (call_expression function: (_) @_call arguments: (_ . (_) @label) (#eq? @_call "t.Run"))
        (call_expression function: (_) @_call arguments: (_) @label
            (#match? @_call "^t\\.(Error|Fatal|Log)"))
        ((keyed_element . (_) @_key) @label (#any-of? @_key "name" "desc"))
    """
    definitions = """
        (function_declaration name: (_) @name)
        (method_declaration name: (_) @name)
        (type_spec name: (_) @name)
        (source_file (const_declaration (const_spec (identifier) @name)))
        (source_file (var_declaration (var_spec (identifier) @name)))
        (source_file (var_declaration (var_spec_list (var_spec (identifier) @name))))
    """
    imported = "(import_spec) @name"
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

    def members(self, body: Node) -> Iterator[Member]:
        for node in children(body):
            if node.type in ("import_declaration", "package_clause"):
                yield Member("import", node)
            elif field(node, "body"):
                types = (field(each, "type") for each in children(field(node, "receiver")))
                owner = "".join(f"{text_of(each).lstrip('*')}." for each in types)
                yield Member("function", node, owner + text_of(field(node, "name")), node)
            else:
                keyword = node.type.removesuffix("_declaration")
                for spec in _specs(node):
                    name = text_of(field(spec, "name"))
                    if keyword == "type" or not field(spec, "value") or name == "_":
                        yield Member("declaration", spec, name, None, f"{keyword} ", node)
                    else:
                        yield Member("value", spec, name, None, f"{keyword} ", node)

    def imports(self, statement: Node) -> dict[str, str]:
        if statement.type == "package_clause":
            return {"package": text_of(statement)}
        return {text_of(spec): f"import {text_of(spec)}" for spec in _specs(statement)}

    def empty_body(self, function: Node) -> str:
        result = field(function, "result")
        listed = children(result) if result and result.type == "parameter_list" else None
        if not result or any(field(each, "name") for each in listed or ()):
            return "{ return }"
        types = [result] if listed is None else listed
        return f"{{ return {', '.join(f'*new({text_of(each)})' for each in types)} }}"

    def tolerant(self, text: str, find: Find) -> list[Edit]:
        """Go rejects an import that nothing uses. A package is known by the last of its path."""
        used = {*map(text_of, find(_PACKAGE_USES))}
        edits = []
        for spec in find("(import_spec) @spec"):
            alias, path = text_of(field(spec, "name")), text_of(field(spec, "path"))
            last = re.sub(r"[/.]v\d+$", "", path[1:-1]).rpartition("/")[2]
            names = {alias} if alias else {re.sub(r"\W", "", last), *re.split(r"\W", last)}
            if not names & {*used, ".", "C"}:
                edits.append((spec.byte_range, f"_ {path}"))
        return edits


def _specs(declaration: Node) -> Iterator[Node]:
    for child in children(declaration):
        yield from children(child) if child.type.endswith("_list") else [child]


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
