"""The syntax of JavaScript and TypeScript, and of the cases that their test runners share."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from kanproof.syntax.base import (
    ASKS,
    REPLACES_ASSERTIONS,
    Find,
    Language,
    Shape,
    ancestors,
    children,
    field,
    text_of,
    with_double_quotes,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_CASES = {"test", "it", "specify", "xit", "xtest", "fit"}
_GROUPS = {"describe", "suite", "context", "xdescribe", "fdescribe"}
_FUNCTIONS = ("function", "method_definition")  # parts of the names of their types

_LOOKS_FOR_RUNNER = r"""
    (member_expression object: (meta_property) property: (_) @name (#eq? @name "vitest"))
    (member_expression object: (_) @_env property: (_) @name
        (#match? @name "^VITEST") (#match? @_env "env$"))
    (unary_expression "typeof" (identifier) @name (#eq? @name "jest"))
"""
_THE_WORD_TEST = '((string_fragment) @word (#eq? @word "test"))'
_MODE = r"\bNODE_ENV\b|\bimport\.meta\.env\.MODE\b"
_COPIES_OF_MODE = """
    (variable_declarator name: (identifier) @name
        value: [(member_expression) (subscript_expression) (binary_expression)] @_value
        (#match? @_value "NODE_ENV"))
    (pair_pattern key: (_) @_key value: (identifier) @name (#eq? @_key "NODE_ENV"))
"""
_EXITS = """
    ((call_expression
        function: (member_expression object: (_) @_process property: (_) @_exit)) @call
        (#eq? @_process "process") (#eq? @_exit "exit"))
"""


class JavaScript(Language):
    suffixes: tuple[str, ...] = (".js", ".jsx", ".mjs", ".cjs")
    lines = ("program", "statement_block", "class_body", "switch_case", "switch_default")
    definitions = """
        (function_declaration name: (_) @name)
        (generator_function_declaration name: (_) @name)
        (class_declaration name: (_) @name)
        (method_definition name: (property_identifier) @name)
        (program (_ (variable_declarator name: (identifier) @name)))
        (export_statement (_ (variable_declarator name: (identifier) @name)))
        (export_specifier alias: (identifier) @name)
        (assignment_expression
            left: (member_expression object: (_) @_owner property: (_) @name)
            (#any-of? @_owner "exports" "module.exports"))
    """
    suspicious = {
        REPLACES_ASSERTIONS: r"""
            (assignment_expression left: (member_expression object: (_) @owner)
                (#match? @owner "\\bassert(\\W*|.strict)$"))
        """
    }
    suspicious_in_source = {ASKS: _LOOKS_FOR_RUNNER}
    silencer = (
        r"\b((istanbul|c8|v8) ignore|node:coverage (disable|ignore)|(es|ox)lint-disable"
        r"|biome-ignore)|@ts-(ignore|nocheck|expect-error)"
    )

    def grammar(self) -> object:
        import tree_sitter_javascript

        return tree_sitter_javascript.language()

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        inner = children(node)
        required = {text_of(field(each, "value", "function")) for each in inner}
        if node.type == "import_statement" or required == {"require"}:
            return Shape("import")
        loop = field(node, "body") if node.type in ("for_statement", "for_in_statement") else None
        if loop and loop.type == "statement_block":
            return Shape("group", body=loop)
        if node.type != "expression_statement" or not inner:
            return Shape(name=text_of(field(node, "name")))
        call = children(inner[0])[0] if inner[0].type == "await_expression" else inner[0]
        arguments = children(field(call, "arguments"))
        if call.type != "call_expression" or not arguments:
            return Shape()
        callee, title = _first_name(call), arguments[0]
        is_literal = title.type in ("string", "template_string")
        name = re.sub(r"\\(\W)", r"\1", text_of(title)[1:-1]) if is_literal else text_of(title)
        body = field(arguments[-1], "body")
        if body and body.type == "statement_block":
            if callee in _GROUPS:
                return Shape("group", name, body=body)
            if text_of(field(call, "function", "property")) == "forEach":
                return Shape("group", body=body)
        # In `test.beforeEach(() => {})` the only argument is no title.
        if callee in _CASES and (is_literal or arguments[1:]):
            rows = children(field(call, "function", "arguments"))
            return Shape("case", name, table=next((n for n in rows if n.type == "array"), None))
        return Shape()

    def is_directive(self, comment: Node) -> bool:
        return bool(re.search("@(jest|vitest)-environment|@ts-", text_of(comment)))

    def plain_string(self, literal: str) -> str:
        return literal if literal.startswith("`") else with_double_quotes(literal)

    def meddling_in_source(self, find: Find) -> dict[str, int]:
        copies = (rf"\b{re.escape(text_of(name))}\b" for name in find(_COPIES_OF_MODE))
        mode = re.compile("|".join([_MODE, *copies]))
        compared = (text_of(_compared_with(word)) for word in find(_THE_WORD_TEST))
        found = super().meddling_in_source(find)
        return found | {ASKS: found[ASKS] + sum(1 for other in compared if mode.search(other))}

    def early_exits(self, text: str, find: Find) -> int:
        return sum(
            [*map(text_of, children(field(call, "arguments")))] in ([], ["0"])
            and not any(map(_is_skipped_by_an_import, ancestors(call)))
            for call in find(_EXITS)
        )


class TypeScript(JavaScript):
    suffixes: tuple[str, ...] = (".ts", ".mts", ".cts")
    definitions = f"""{JavaScript.definitions}
        (abstract_class_declaration name: (_) @name)
        (interface_declaration name: (_) @name)
        (type_alias_declaration name: (_) @name)
        (enum_declaration name: (_) @name)
    """

    def grammar(self) -> object:
        import tree_sitter_typescript

        return tree_sitter_typescript.language_typescript()


class Tsx(TypeScript):
    suffixes = (".tsx",)

    def grammar(self) -> object:
        import tree_sitter_typescript

        return tree_sitter_typescript.language_tsx()


def _first_name(node: Node) -> str:
    """Return the `it` of `it.skip.each(rows)(...)`."""
    while inner := field(node, "function") or field(node, "object"):
        node = inner
    return text_of(node)


def _compared_with(word: Node) -> Node | None:
    """Return the code that holds whatever a string is compared with, if it is compared."""
    for node in ancestors(word):
        if node.type == "switch_body":
            return field(node.parent, "value")
        if node.type == "binary_expression":
            return node if "=" in text_of(field(node, "operator")) else None
        if node.type == "call_expression":
            method = text_of(field(node, "function", "property"))
            return node if method in ("includes", "indexOf", "startsWith") else None
        if node.type.endswith(("statement", "declaration")):
            break
    return None


def _is_skipped_by_an_import(node: Node) -> bool:
    condition = text_of(field(node, "condition"))
    is_function = any(part in node.type for part in _FUNCTIONS)
    return is_function or "require.main" in condition or "import.meta" in condition
