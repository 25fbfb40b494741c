"""The syntax of JavaScript and TypeScript, and of the cases that their test runners share."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kanproof.syntax.base import (
    ASKS,
    REPLACES_ASSERTIONS,
    Edit,
    Find,
    Language,
    Member,
    Shape,
    ancestors,
    children,
    descendants,
    field,
    text_of,
    with_double_quotes,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_CASES = {"test", "it", "specify", "xit", "xtest", "fit"}
_GROUPS = {"describe", "suite", "context", "xdescribe", "fdescribe"}
_FUNCTIONS = ("function", "method_definition")  # parts of the names of their types
_IMPORTED = ("import_specifier", "export_specifier", "namespace_import")
_TYPES = ("interface_declaration", "type_alias_declaration", "enum_declaration")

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
    nothing = "undefined"
    assertions = "[(call_expression) (throw_statement) (member_expression)] @assertion"
    imported = """
        (import_specifier) @name
        (import_clause [(identifier) (namespace_import)] @name)
        (variable_declarator
            name: [(identifier) @name (object_pattern (_) @name)]
            value: (call_expression function: (_) @_call (#eq? @_call "require")))
    """
    bindings = """
        (variable_declarator name: (_) @name) (for_in_statement left: (_) @name)
        (formal_parameters) @name (arrow_function parameter: (_) @name)
        (function_declaration name: (_) @name) (pair key: (property_identifier) @name)
    """
    iterated = """
        (for_in_statement right: (_) @rows) (for_statement condition: (_) @rows)
        (member_expression object: (_) @rows property: (_) @_call (#eq? @_call "forEach"))
        (call_expression function: (member_expression property: (_) @_call) arguments: (_) @rows
            (#any-of? @_call "each" "for"))
    """
    labels = r"""
        (call_expression function: (_) @_call arguments: (arguments . (_) @label . (_))
            (#match? @_call "^(test|it|specify|describe|suite|context|t\\.test)\\b"))
        (array (object (pair key: (_) @_key (#any-of? @_key "name" "title" "description")) @label))
    """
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
        if loop:
            return self._loop_shape(loop)
        if node.type != "expression_statement" or not inner:
            return Shape(name=text_of(field(node, "name")))
        call = children(inner[0])[0] if inner[0].type == "await_expression" else inner[0]
        return self._call_shape(call)

    def _loop_shape(self, body: Node) -> Shape:
        """A loop with no braces around its one case is that case."""
        if body.type == "statement_block":
            return Shape("group", body=body)
        inner = self._call_shape(body) if body.type == "call_expression" else self.shape(body, [])
        return Shape("case", inner.name) if inner.kind == "case" else Shape()

    def _call_shape(self, call: Node) -> Shape:
        arguments = children(field(call, "arguments"))
        if call.type != "call_expression" or not arguments:
            return Shape()
        callee, title = _first_name(call), arguments[0]
        is_literal = title.type in ("string", "template_string")
        name = re.sub(r"\\(\W)", r"\1", text_of(title)[1:-1]) if is_literal else text_of(title)
        body = field(arguments[-1], "body")
        methods = text_of(field(call, "function")).split(".")[1:]
        if body and methods[-1:] == ["forEach"]:
            return self._loop_shape(body)
        is_group = callee in _GROUPS or (callee in _CASES and _GROUPS.intersection(methods[:1]))
        if is_group and body and body.type == "statement_block":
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

    def members(self, body: Node) -> Iterator[Member]:
        for node in children(body):
            name, value = _binding(node)
            is_list = node.type == "export_statement" and not name
            if node.type == "import_statement" or is_list or _is_required(value):
                yield Member("import", node)
            elif value and any(part in value.type for part in _FUNCTIONS) and field(value, "body"):
                yield Member("function", node, name, value)
            elif value and ("class" in value.type or value.type == "internal_module"):
                yield Member("scope", node, name, field(value, "body"))
            elif value and value.type == "object":
                yield Member("scope", node, name, value)
            elif value and (value.type in _TYPES or "signature" in value.type):
                yield Member("declaration", node, f"type {name}")
            elif name or body.type != "program":
                yield Member("value", node, name or text_of(node))
            elif node.type != "hash_bang_line":
                yield Member("statement", node)

    def imports(self, statement: Node) -> dict[str, str]:
        text, source = text_of(statement), text_of(field(statement, "source"))
        keyword = "export" if statement.type == "export_statement" else "import"
        keyword += " type" if text.startswith(f"{keyword} type ") else ""
        end, found = f" from {source};" if source else ";", {}
        for node in descendants(statement):
            spelt, parent = text_of(node), node.parent.type if node.parent else ""
            name = f"{keyword[:6]} {spelt.split()[-1]}" if spelt.strip() else ""
            if node.type in _IMPORTED or (node.type, parent) == ("identifier", "import_clause"):
                clause = f"{{ {spelt} }}" if node.type.endswith("specifier") else spelt
                found[name] = f"{keyword} {clause}{end}"
            elif parent == "variable_declarator" and node == field(node.parent, "name"):
                value = text_of(field(node.parent, "value"))
                for each in children(node) or [node]:
                    target = spelt if each == node else f"{{ {text_of(each)} }}"
                    found[f"import {text_of(each).split()[-1]}"] = f"const {target} = {value};"
        return found or {text: text}

    def empty_body(self, function: Node) -> str:
        if text_of(field(function, "name")) == "constructor":
            return "{ super(); }" if "super(" in text_of(function) else "{}"
        return f"{{ return {self.nothing}; }}"

    def tolerant(self, text: str, find: Find) -> list[Edit]:
        """Some runners read settings from the first comment, so that must stay the first."""
        first = find("(program . [(hash_bang_line) (comment)] @first)")
        at = first[0].end_byte if first else 0
        return [((at, at), "\n// @ts-nocheck\n/* eslint-disable */\n")]


class TypeScript(JavaScript):
    suffixes: tuple[str, ...] = (".ts", ".mts", ".cts")
    nothing = "undefined as never"
    annotations = "(type_annotation) @type"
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


def _binding(node: Node) -> tuple[str, Node | None]:
    """Return the name that a statement or a member defines, and what it stands for."""
    inner = children(node)
    if node.type == "export_statement":
        if value := field(node, "value"):
            return "default", value
        declaration = field(node, "declaration")
        name, value = _binding(declaration) if declaration else ("", None)
        return name or ("default" if value else ""), value
    if node.type in ("lexical_declaration", "variable_declaration", "expression_statement"):
        return _binding(inner[0]) if inner else ("", None)
    if node.type == "assignment_expression":
        return text_of(field(node, "left")), field(node, "right")
    if node.type == "member_expression":
        return "", None
    name = text_of(field(node, "name") or field(node, "key") or field(node, "property"))
    accessor = "".join(f"{each.type} " for each in node.children if each.type in ("get", "set"))
    return accessor + name, field(node, "value") or node


def _is_required(value: Node | None) -> bool:
    is_declared = value and value.parent and value.parent.type == "variable_declarator"
    return bool(is_declared) and text_of(value).startswith("require(")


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
