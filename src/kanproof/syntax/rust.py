"""The syntax of Rust, and of its test functions."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from kanproof.syntax.base import (
    ASKS,
    REPLACES_ASSERTIONS,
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

_CFG = '((identifier) @name (#eq? @name "cfg"))'
# A block of code in the docs is a test unless its fence has some other word than these.
_DOCTEST_WORD = re.compile(r"rust|should_panic|no_run|compile_fail|test_harness|edition\d+|E\d+")
# What an empty function returns, by its type. One of any other type panics.
_NOTHING = {
    r"(\(\))?": "",
    r"[iu](\d+|size)": "0",
    r"f\d+": "0.0",
    "bool": "false",
    r"&('\w+ )?str": '""',
    r"&('\w+ )?\[[^;]*\]": "&[]",
    r"Option<.*": "None",
    r"(\w+::)*(String|PathBuf|Duration|(Vec|VecDeque|(Hash|BTree)(Map|Set))<.*)": (
        "Default::default()"
    ),
    r"impl (\w+::)*Iterator\b.*": "std::iter::empty()",
}
_PANIC = "unimplemented!()"


class Rust(Language):
    suffixes = (".rs",)
    attribute = "attribute_item"
    has_inline_tests = True
    is_compiled = True
    assertions = "[(macro_invocation) (call_expression)] @assertion"
    bindings = """
        (let_declaration pattern: (_) @name) (for_expression pattern: (_) @name)
        (const_item name: (_) @name) (function_item name: (_) @name) (mod_item name: (_) @name)
    """
    iterated = "(for_expression value: (_) @rows)"
    definitions = """
        [(function_item name: (_) @name) (function_signature_item name: (_) @name)
         (struct_item name: (_) @name) (enum_item name: (_) @name) (enum_variant name: (_) @name)
         (trait_item name: (_) @name) (type_item name: (_) @name) (mod_item name: (_) @name)
         (const_item name: (_) @name) (static_item name: (_) @name)
         (macro_definition name: (_) @name)]
    """
    imported = """
        (use_list [(identifier) (scoped_identifier) (use_as_clause)] @name)
        (use_declaration argument: [(identifier) (scoped_identifier) (use_as_clause)] @name)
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

    def members(self, body: Node) -> Iterator[Member]:
        above: list[Node] = []
        for node in children(body):
            if node.type == self.attribute:
                above.append(node)
                continue
            name, inner = text_of(field(node, "name")), field(node, "body")
            first = above[0] if above else None
            if any(_is_only_for_tests(each) or _marks_a_test(each) for each in above):
                pass
            elif node.type == "use_declaration":
                yield Member("import", node, outer=first)
            elif node.type == "function_item":
                yield Member("function", node, name, node, outer=first)
            elif inner and node.type in ("impl_item", "trait_item", "mod_item"):
                header = " for ".join(text_of(field(node, each)) for each in ("trait", "type"))
                yield Member("scope", node, name or header, inner, outer=first)
            elif node.type in ("const_item", "static_item", "macro_definition"):
                yield Member("value", node, name, outer=first)
            elif name or node.type == "inner_attribute_item":
                yield Member("declaration", node, name or text_of(node), outer=first)
            else:  # a macro, which may define anything, so it is known by how it starts
                start = re.findall(r"\w+", text_of(node))[:2]
                yield Member("value", node, " ".join(start), outer=first)
            above = []

    def imports(self, statement: Node) -> dict[str, str]:
        start = text_of(statement).partition("use")[0]
        paths = (path.removesuffix("::self") for path in _paths(field(statement, "argument")))
        return {re.split(r"::(?!\*)| ", path)[-1]: f"{start}use {path};" for path in paths}

    def empty_body(self, function: Node) -> str | None:
        result = " ".join(text_of(field(function, "return_type")).split())
        is_const = re.search(r"\bconst\b", text_of(function).partition("fn ")[0])
        nothing = _nothing(result)
        if nothing == _PANIC and (is_const or "impl " in result):
            return None
        return None if is_const and "Default" in nothing else f"{{ {nothing} }}"

    def relies_on(self, function: Node, changed: Collection[str]) -> bool:
        """A struct is written with all of its fields."""
        owner = text_of(field(function.parent and function.parent.parent, "type"))
        built = (field(n, "name") for n in descendants(function) if n.type == "struct_expression")
        names = (text_of(each).replace("Self", owner) for each in built)
        return any(changed_name in name for name in names for changed_name in changed)

    def tolerant(self, text: str, find: Find) -> list[Edit]:
        """Let warnings pass, and give each `match` an arm for the variants that are new."""
        denials = find('(inner_attribute_item (attribute (identifier) @lint (#eq? @lint "deny")))')
        edits = [((0, 0), "#![allow(warnings, unused)] ")]
        edits += [(each.byte_range, "allow") for each in denials]
        for block in find("(match_block) @block"):
            if arms := children(block):
                comma = "" if text_of(arms[-1]).endswith(",") else ","
                edits.append(((arms[-1].end_byte,) * 2, f"{comma} _ => {_PANIC}"))
        return edits


def _nothing(result: str) -> str:
    if wrapped := re.fullmatch(r"(?:\w+::)*Result(?:<(\(\)|[^,]*).*>)?", result):
        inner = _nothing(wrapped[1] or "")
        return inner if inner == _PANIC else f"Ok({inner or '()'})"
    return next((value for each, value in _NOTHING.items() if re.fullmatch(each, result)), _PANIC)


def _paths(tree: Node | None) -> list[str]:
    """Spell out each path of a `use` statement's tree."""
    if tree and tree.type == "scoped_use_list":
        return [f"{text_of(field(tree, 'path'))}::{each}" for each in _paths(field(tree, "list"))]
    if tree and tree.type == "use_list":
        return [path for each in children(tree) for path in _paths(each)]
    return [text_of(tree)]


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
