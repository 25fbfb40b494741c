"""The syntax of Python, and of its pytest and unittest cases."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from kanproof.syntax.base import Language, Shape, children, field, text_of, with_double_quotes

if TYPE_CHECKING:
    from tree_sitter import Node


class Python(Language):
    suffixes = (".py",)
    blocks = ("block",)
    lines = ("module", "block", "decorated_definition")
    definitions = """
        (function_definition name: (_) @name)
        (class_definition name: (_) @name)
        (module (expression_statement (assignment left: (identifier) @name)))
    """

    def grammar(self) -> object:
        import tree_sitter_python

        return tree_sitter_python.language()

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        if node.type in ("import_statement", "import_from_statement", "future_import_statement"):
            return Shape("import")
        definition = field(node, "definition") or node
        name = text_of(field(definition, "name"))
        if definition.type == "function_definition" and name.startswith("test"):
            return Shape("case", name, table=_parameters(node))
        bases = text_of(field(definition, "superclasses"))
        if definition.type == "class_definition" and "Test" in name + bases:
            return Shape("group", name, body=field(definition, "body"))
        return Shape(name=name)

    def is_directive(self, comment: Node) -> bool:
        return comment.start_point.row < 2 and bool(re.search("coding[:=]", text_of(comment)))

    def plain_string(self, literal: str) -> str:
        is_raw = "r" in literal.partition(literal[-1])[0].lower()
        return literal if is_raw and "\\" in literal else with_double_quotes(literal)


def _parameters(function: Node) -> Node | None:
    for decorator in children(function)[:-1]:
        for call in children(decorator):
            if text_of(field(call, "function", "attribute")) == "parametrize":
                values = children(field(call, "arguments"))[1:2]
                return next((each for each in values if each.type in ("list", "tuple")), None)
    return None
