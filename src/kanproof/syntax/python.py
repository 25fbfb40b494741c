"""The syntax of Python, and of its pytest and unittest cases."""

from __future__ import annotations

import ast
import re
import warnings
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
    children,
    descendants,
    field,
    text_of,
    with_double_quotes,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_EXIT = re.compile(r"(\w+\.)?(_?exit|quit|SystemExit)|os\.exec\w+|.*\)\._?exit")
_AS_PROGRAM = ("__name__ == '__main__'", "'__main__' == __name__")
_HARD_EXIT = """
    (call function: (attribute attribute: (_) @name) arguments: (argument_list (integer) @_status)
        (#eq? @name "_exit") (#eq? @_status "0"))
"""
_INTO_PYTEST = r"""
    ([(attribute object: (identifier) @_package attribute: (_) @module)
      (dotted_name . (_) @_package . (identifier) @module)]
        (#eq? @_package "_pytest")
        (#any-of? @module "runner" "reports" "junitxml" "main" "unittest" "skipping" "assertion"))
    (import_from_statement module_name: (_) @module (#eq? @module "_pytest"))
    (assignment left: (attribute object: (_) @owner) (#match? @owner "^pytest\\b"))
    (call function: (_) @_set arguments: (argument_list . (_) @owner)
        (#match? @_set "setattr$") (#match? @owner "^_?pytest\\b"))
"""
_INTO_UNITTEST = r"""
    (assignment left: (attribute object: (_) @owner) (#match? @owner "\\bTest(Case|Result)$"))
    (call function: (_) @_set arguments: (argument_list . (_) @owner)
        (#match? @_set "setattr$") (#match? @owner "TestCase$"))
"""
_LOOKS_FOR_RUNNER = r"""
    (comparison_operator (string (string_content) @runner) (attribute object: (_) @_sys)
        (#any-of? @runner "pytest" "unittest") (#eq? @_sys "sys"))
    ([(subscript value: (_) @_modules subscript: (string (string_content) @runner))
      (call function: (attribute object: (_) @_modules)
            arguments: (argument_list (string (string_content) @runner)))]
        (#match? @runner "^_?pytest") (#match? @_modules "^sys\\W+modules$"))
"""


class Python(Language):
    suffixes = (".py",)
    has_docstrings = True
    blocks = ("block",)
    lines = ("module", "block", "decorated_definition")
    comment = "#"
    no_op = "pass"
    annotations = "(type) @type"
    assertions = "[(assert_statement) (raise_statement) (call)] @assertion"
    bindings = """
        (assignment left: [(identifier) (pattern_list) (tuple_pattern)] @name)
        (for_statement left: (_) @name) (as_pattern_target) @name
        (function_definition name: (_) @name) (class_definition name: (_) @name)
        (call function: (_) @_call arguments: (_ . (_) @name) (#match? @_call "parametrize$"))
    """
    iterated = """
        (for_statement right: (_) @rows)
        (call function: (_) @_call arguments: (_ . (_) . (_) @rows) (#match? @_call "parametrize$"))
    """
    labels = """
        (assert_statement (_) (_) @label)
        (call function: (_) @_call arguments: (_ (keyword_argument name: (_) @_name) @label)
            (#match? @_call "param(etrize)?$|assert") (#any-of? @_name "id" "ids" "msg"))
        (call function: (_) @_call arguments: (_ . (_) @label) (#match? @_call "parametrize$"))
        (call function: (_) @_call arguments: (_) @label (#match? @_call "subTest$"))
    """
    definitions = """
        (function_definition name: (_) @name)
        (class_definition name: (_) @name)
        (module (expression_statement (assignment left: (identifier) @name)))
    """
    imported = "(import_statement name: (_) @name) (import_from_statement name: (_) @name)"
    suspicious = {"reaches into pytest": _INTO_PYTEST, REPLACES_ASSERTIONS: _INTO_UNITTEST}
    suspicious_in_source = {
        ASKS: _LOOKS_FOR_RUNNER,
        "skips tests": '((identifier) @name (#eq? @name "SkipTest"))',
    }
    silencer = (
        r"(?i)\b(noqa|nosec|pragma:? *no *(cover|branch)|(type|pyright|mypy): *ignore"
        r"|pylint: *(disable|skip-file))"
    )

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

    def early_exits(self, text: str, find: Find) -> int:
        try:
            return len([*find(_HARD_EXIT), *_exits_at_import(python_statements(text))])
        except (ValueError, SyntaxError, RecursionError):  # then no check can import it either
            return 0

    def members(self, body: Node) -> Iterator[Member]:
        for node in children(body):
            inner = field(node, "definition") or node
            name, first = text_of(field(inner, "name")), next(iter(children(node)), node)
            if inner.type == "function_definition":
                yield Member("function", node, name, inner)
            elif inner.type == "class_definition":
                yield Member("scope", node, name, field(inner, "body"))
            elif self.shape(node, []).kind == "import":
                yield Member("import", node)
            elif node.type == "expression_statement" and first.type == "assignment":
                name = text_of(field(first, "left"))
                if name in ("__all__", "__slots__"):
                    yield Member("declaration", node, name)
                else:
                    yield Member("value" if name.isidentifier() else "statement", node, name)
            elif node.type == "type_alias_statement" or _only_imports(node):
                yield Member("declaration", node, text_of(node))
            elif node.type != "pass_statement" and not _is_docstring(node):
                yield Member("statement", node)

    def imports(self, statement: Node) -> dict[str, str]:
        """A name may be imported twice, and the later one wins."""
        is_future = statement.type == "future_import_statement"
        return {} if is_future else {text_of(statement): text_of(statement)}

    def empty_body(self, function: Node) -> str:
        docstring = self.docstring(function)
        nothing = "return; yield" if _yields(function) else "return None"
        return f"{text_of(docstring)}; {nothing}" if docstring else nothing

    def docstring(self, function: Node) -> Node | None:
        return next(filter(_is_docstring, children(field(function, "body"))[:1]), None)

    def tolerant(self, text: str, find: Find) -> list[Edit]:
        end = len(text.encode())
        return [((end, end), "\n# flake8: noqa\n# mypy: ignore-errors\n")]


def _is_docstring(node: Node) -> bool:
    return node.type == "expression_statement" and children(node)[0].type == "string"


def _yields(function: Node) -> bool:
    return any(node.type == "yield" for node in descendants(function))


def _only_imports(node: Node) -> bool:
    """Whether it is a block such as `if TYPE_CHECKING:`, or a `try:` around an import."""
    types = {each.type for each in descendants(node)}
    return "call" not in types and bool(types & {"import_statement", "import_from_statement"})


def python_statements(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):  # about the file's escapes, not our concern
        return ast.parse(text).body


def _parameters(function: Node) -> Node | None:
    for decorator in children(function)[:-1]:
        for call in children(decorator):
            if text_of(field(call, "function", "attribute")) == "parametrize":
                values = children(field(call, "arguments"))[1:2]
                return next((each for each in values if each.type in ("list", "tuple")), None)
    return None


def _exits_at_import(module: list[ast.stmt]) -> Iterator[ast.AST]:
    nodes = [node for statement in module for node in ast.walk(statement)]
    functions = {node.name: node.body for node in nodes if isinstance(node, ast.FunctionDef)}
    aliases = {node.asname: node.name for node in nodes if isinstance(node, ast.alias)}
    running: list[ast.AST] = [*module]
    for node in running:  # grows by what each runs
        running += _executed_children(node)
        for used in _called(node):
            name = ast.unparse(used)
            running += functions.pop(name, [])
            if _EXIT.fullmatch(aliases.get(name, name)) and not _is_failure(node):
                yield node


def _executed_children(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.If) and ast.unparse(node.test) in _AS_PROGRAM:
        return [*node.orelse]
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return [node.args, *node.decorator_list]
    return [] if isinstance(node, ast.Lambda) else [*ast.iter_child_nodes(node)]


def _called(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Name):
        return [node.exc]
    if isinstance(node, ast.Call):
        is_hook = ast.unparse(node.func) == "atexit.register"
        return node.args[:1] if is_hook else [node.func]
    return []


def _is_failure(node: ast.AST) -> bool:
    """Whether an exit's status is a message, or a number other than 0."""
    status = node.args[0] if isinstance(node, ast.Call) and len(node.args) == 1 else None
    return isinstance(status, ast.JoinedStr) or (
        isinstance(status, ast.Constant) and bool(status.value)
    )
