"""The syntax of Rust, and of its test functions."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kanproof.syntax.base import (
    ASKS,
    REPLACES_ASSERTIONS,
    Find,
    Language,
    Shape,
    children,
    field,
    text_of,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_CFG = '((identifier) @name (#eq? @name "cfg"))'
# A block of code in the docs is a test unless its fence has some other word than these.
_DOCTEST_WORD = re.compile(r"rust|should_panic|no_run|compile_fail|test_harness|edition\d+|E\d+")


class Rust(Language):
    suffixes = (".rs",)
    attribute = "attribute_item"
    has_inline_tests = True
    definitions = """
        [(function_item name: (_) @name) (function_signature_item name: (_) @name)
         (struct_item name: (_) @name) (enum_item name: (_) @name) (enum_variant name: (_) @name)
         (trait_item name: (_) @name) (type_item name: (_) @name) (mod_item name: (_) @name)
         (const_item name: (_) @name) (static_item name: (_) @name)
         (macro_definition name: (_) @name)]
    """
    remarks = "[(line_comment) (attribute_item) (inner_attribute_item)] @remark"
    suspicious = {
        REPLACES_ASSERTIONS: """
            (macro_definition name: (_) @name (#any-of? @name "assert" "assert_eq" "assert_ne"))
        """
    }
    silencer = r"^#.*\b((allow|expect)\(|coverage\(off|tarpaulin_include)|\b(LCOV|GRCOV)_EXCL"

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

    def meddling_in_source(self, find: Find) -> dict[str, int]:
        return {ASKS: sum(map(_asks_for_test, find(_CFG)))}

    def inline_tests(self, root: Node) -> Iterator[tuple[int, int]]:
        """Every attribute counts as part of its tests, since any may switch them off."""
        above: list[Node] = []
        for node in root.named_children:
            if node.type == self.attribute or field(node, "outer"):
                above.append(node)
            elif not node.is_extra:
                is_test = _is_only_for_tests if node.type == "mod_item" else _marks_a_test
                if any(is_test(each) for each in above if each.type == self.attribute):
                    yield above[0].start_byte, node.end_byte
                above = []


def doctests(find: Find) -> Iterator[tuple[list[str], str]]:
    """Yield the words on the fence of each doctest, and its code with the hidden lines shown."""
    from markdown_it import MarkdownIt

    markdown = MarkdownIt()
    for page in _doc_pages(find("(doc_comment) @doc")):
        for block in markdown.parse(page):
            words = [word for word in block.info.replace(",", " ").split() if word != "rust"]
            if block.type in ("fence", "code_block") and all(map(_DOCTEST_WORD.fullmatch, words)):
                yield words, re.sub(r"(?m)^[ \t]*#( |$)", "", block.content)


def _doc_pages(comments: list[Node]) -> Iterator[str]:
    """Join the doc comments that follow each other."""
    pages: list[list[str]] = []
    last_row = -2
    for comment in comments:
        if comment.start_point.row != last_row + 1:
            pages.append([])
        pages[-1].append(text_of(comment).removesuffix("\n"))
        last_row = comment.start_point.row
    return (textwrap.dedent("\n".join(lines)) for lines in pages)


def _asks_for_test(cfg: Node) -> bool:
    """Whether this `cfg` changes what code does under test. One that only adds an item does not."""
    holder = cfg.parent or cfg
    item = holder.parent or holder
    name = holder if holder.type == "scoped_identifier" else cfg
    after = name.next_named_sibling
    while after and after.is_extra:
        after = after.next_named_sibling
    condition = re.sub(r"\s", "", text_of(after))
    if not re.search(r"[(,]test[,)]", condition):
        return False
    is_on_item = holder.type == "attribute" and item.parent and item.parent.type != "block"
    # A macro's body is not parsed, so there only the `!` tells the macro from the attribute.
    is_in_macro = holder.type == "token_tree" and text_of(cfg.next_sibling) != "!"
    return not (is_on_item or is_in_macro) or "not(" in condition


def _is_only_for_tests(item: Node) -> bool:
    condition = re.sub(r"\s", "", text_of(item))
    return bool(re.match(r"#\[cfg\((all\(([^()]*,|.*\),)?)?test[,)]", condition))


def _marks_a_test(item: Node) -> bool:
    """Whether it is `#[test]`, or one of its kind such as `#[tokio::test]` or `#[rstest]`."""
    names = (text_of(path) for attribute in children(item) for path in children(attribute)[:1])
    return any(name.endswith(("test", "test_case")) for name in names)
