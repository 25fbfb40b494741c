"""The syntax of JavaScript and TypeScript, and of the cases that their test runners share."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from kanproof.syntax.base import Language, Shape, children, field, text_of, with_double_quotes

if TYPE_CHECKING:
    from tree_sitter import Node

_CASES = {"test", "it", "specify", "xit", "xtest", "fit"}
_GROUPS = {"describe", "suite", "context", "xdescribe", "fdescribe"}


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

    def grammar(self) -> object:
        import tree_sitter_javascript

        return tree_sitter_javascript.language()

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        inner = children(node)
        required = {text_of(field(each, "value", "function")) for each in inner}
        if node.type == "import_statement" or required == {"require"}:
            return Shape("import")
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
        if callee in _GROUPS and body and body.type == "statement_block":
            return Shape("group", name, body=body)
        # In `test.beforeEach(() => {})` the only argument is no title.
        if callee in _CASES and (is_literal or arguments[1:]):
            rows = children(field(call, "function", "arguments"))
            return Shape("case", name, table=next((n for n in rows if n.type == "array"), None))
        return Shape()

    def is_directive(self, comment: Node) -> bool:
        return bool(re.search("@(jest|vitest)-environment|@ts-", text_of(comment)))

    def plain_string(self, literal: str) -> str:
        return literal if literal.startswith("`") else with_double_quotes(literal)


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
