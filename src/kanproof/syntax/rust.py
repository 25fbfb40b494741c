"""The syntax of Rust, and of its test functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kanproof.syntax.base import Language, Shape, children, field, text_of

if TYPE_CHECKING:
    from tree_sitter import Node


class Rust(Language):
    suffixes = (".rs",)
    attribute = "attribute_item"
    definitions = """
        [(function_item name: (_) @name) (function_signature_item name: (_) @name)
         (struct_item name: (_) @name) (enum_item name: (_) @name) (enum_variant name: (_) @name)
         (trait_item name: (_) @name) (type_item name: (_) @name) (mod_item name: (_) @name)
         (const_item name: (_) @name) (static_item name: (_) @name)
         (macro_definition name: (_) @name)]
    """

    def grammar(self) -> object:
        import tree_sitter_rust

        return tree_sitter_rust.language()

    def shape(self, node: Node, attributes: list[Node]) -> Shape:
        if node.type == "use_declaration":
            return Shape("import")
        name = text_of(field(node, "name"))
        if node.type == "mod_item" and (body := field(node, "body")):
            return Shape("group", name, body=body)
        is_case = node.type == "function_item" and any(map(_marks_a_test, attributes))
        return Shape("case" if is_case else "other", name)


def _marks_a_test(item: Node) -> bool:
    """Whether it is `#[test]`, or one of its kind such as `#[tokio::test]` or `#[rstest]`."""
    names = (text_of(path) for attribute in children(item) for path in children(attribute)[:1])
    return any(name.endswith(("test", "test_case")) for name in names)
