"""The syntax of Go, and of its test functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kanproof.syntax.base import Language, Shape, field, text_of

if TYPE_CHECKING:
    from tree_sitter import Node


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
