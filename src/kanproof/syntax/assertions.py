"""Reads a test, to tell one that checks behaviour from one that fails for some lesser reason.

A test that passes without the change needs no reading. This is for those that fail.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from kanproof.syntax.base import Language, ancestors, field, text_of
from kanproof.syntax.source import Source, Statement

if TYPE_CHECKING:
    from tree_sitter import Node

_ASSERTS = re.compile(
    r"(?i)assert|expect(?!$)|^expect$|should|raises|warns|throws|snapshot|^require\."
    r"|^(t|is|qt|c)\.(is|not|ok|true|false|same|match|\w*equal\w*)$|^(ok|equal|\w*(strict|deep)equal)$"
)
_FAILS = re.compile(r"(\w+\.fail|(t|tb|b|f)\.(Error|Fatal|Fail)\w*|panic|unreachable)$")
# These are matched against an assertion's tokens, with spaces between them.
_WEAK = re.compile(
    r"(is not|!=) None( ,.*)?$|assertIsNotNone|toBeDefined|not \. toBe(Undefined|Null)"
    r"|!==? (undefined|null) \)|not(Strict)?Equal \(.* , (undefined|null) \)$"
    r"|^(.* ; )?[^=!]* == nil$(?<!err == nil)(?<!Err == nil)"
    r"|\b(hasattr|callable|typeof) |(in|In \(.* ,) dir \("
    r"|assertNotEqual \(.* , None \)$|doesNot(Throw|Reject)|not \. toThrow"
    r"|([iI]s[iI]nstance \(.* ,|\btype \(.* \) (,|is|==)) (int|float|str|bool|list|dict|object)\b"
    r"| (or True|\|\| true)\b|^assert (?P<side>.+) (==|is) (?P=side)$"
    r"|^(?!.*[nN]ot)[\w .]*([eE]qual|_eq !) \( (?P<arg>.+) , (?P=arg) \)$"
    r"|^assert len \([^=<>]*\) >= 0( ,.*)?$|GreaterEqual \( len \(.* , 0 \)$"
    r"|length \) \. toBeGreaterThanOrEqual \( 0 |^[\w .]*\( Array \. isArray \([^&]*$"
    r"|^assert ! \([^&]*\. is_some \( \) \)$|\. NotNil \( t , (?!err)[^,]*$"
    r"|not \. toBe \( (undefined|null) |toBeInstanceOf \( (Array|Object) |\. to \. exist\b"
)
_LITERAL = re.compile(r"(?i)assert\w*|expect|self|ok|to\w*|not|true|false|\w*equal|is|none|\d.*")
_NOTHING = re.compile(
    r"NoneType|(of|is|from|convert) (undefined|null)|nil pointer|not implemented|`None` value"
    r"|is not (a function|iterable)"
)
_FAILED_ASSERTION = re.compile(r"(?i)assert|expect(?!ed .*NoneType)|did not raise|_test\.go:\d+:")
_LOOKS_INSIDE = re.compile(
    r"getsource|getdoc|getfullargspec|get_(type_hints|annotations)"
    r"|__(code|doc|annotations|defaults|all)__|\b(inspect \. signature|dis \. )"
)
_READS = re.compile(r"\b(open|read_?(text|bytes|to_string|file\w*)|include_str|grep|cat)\b", re.I)
_HIDES = re.compile(r"suppress\(.*\b(AssertionError|(Base)?Exception)\b")
_CHANCE = re.compile(r"(?i)rand|uuid|\b(time|now|getpid|sleep|secrets|Instant)\b")
_BINDS = re.compile(
    r"(?:(?:const|let|var) |^|(?<=[;{}]))(?P<set>(?<=[tr] )[^;=]*|[^;{}=]*) :?= (?=(?P<to>[^;]*))"
    r"|\bfor (?P<each>[^;]{1,200}?) (?:in|of) (?P<of>[^;{]*)"
    r"|\bwith (?P<entered>[^;{]{1,500}?) as (?P<as>\w+)"
)


class TestCode:
    """A test's own statements, with the helpers and tables of its file that those name."""

    __test__ = False  # or pytest would take it for a class of tests

    def __init__(self, source: Source, cases: Sequence[Statement]) -> None:
        self._source = source
        self.statements = list(cases)
        scopes = {case.groups[:size] for case in cases for size in range(len(case.groups) + 1)}
        helpers = {
            each: _names_of(source, each)
            for each in source.statements
            if each.kind == "other" and each.groups in scopes
        }
        for statement in self.statements:  # grows by what each names
            for helper, names in list(helpers.items()):
                if not names or names.intersection(statement.tokens):
                    self.statements.append(helper)
                    del helpers[helper]
        self._helpers = self.statements[len(cases) :]

    @cached_property
    def text(self) -> str:
        rows = (row for each in self.statements for row in (each.tokens, *each.rows))
        return " ; ".join(" ".join(row) for row in rows)

    @property
    def may_be_flaky(self) -> bool:
        return bool(_CHANCE.search(self.text))

    def reads_source(
        self, files: Collection[str], data: Collection[str], functions: Collection[str]
    ) -> bool:
        """Whether it looks at the text of these files or functions, or into any function.

        It may read the files of `data` if it also uses one of the functions.
        """
        text, used = self.text, _words(self.text).intersection(functions)
        names = [*files, *(() if used else data)]
        is_source = any(re.search(rf"[\"'/]{re.escape(name)}[\"']", text) for name in names)
        is_source |= ". __file__" in text or "ast . parse" in text
        return bool(
            _LOOKS_INSIDE.search(text)
            or (is_source and _READS.search(text))
            or any(f"{name} . toString (" in text for name in used)
        )

    def checks_behaviour(self, added: Collection[str], failure: str) -> bool:
        """Whether it checks more than that the `added` names are there and return something.

        `failure` is what it said when they were shells.
        """
        makers = [each.name for each in self._helpers if {*each.tokens}.intersection(added)]
        results = _derived(self.text, {*added, *makers})
        if not results:
            return True  # it is the old code itself that fails it
        assertions = list(self._assertions())
        if not assertions:  # a helper in another file may hold them
            return bool(_FAILED_ASSERTION.search(failure)) or "should_panic" in self.text
        if about_results := [each for each in assertions if results & _words(each)]:
            return not all(map(_is_weak, about_results))
        # What is left can only be about side effects.
        return not (is_crash(failure) or all(map(_is_weak, assertions)))

    def _assertions(self) -> Iterator[str]:
        source = self._source
        if any(each.name.startswith("Example") for each in self.statements[:1]):
            yield self.text
        for judged in assertions_in(source):
            line = judged[0].start_point.row + 1
            if any(each.first_line <= line <= each.last_line for each in self.statements):
                yield " ".join(source.tokens_of(judged)).removesuffix(" ;")


@lru_cache(maxsize=4)  # each test of a file asks
def assertions_in(source: Source) -> list[list[Node]]:
    """List the code on which each assertion passes judgement, unless its failure is caught."""
    found = source.find(source.language.assertions) if source.language else []
    judged = (tuple(_judged_by(node)) for node in found if not _is_swallowed(node))
    return [list(each) for each in dict.fromkeys(judged) if each]


def is_crash(failure: str) -> bool:
    """Whether a test failed by using the nothing that a shell gives, and not in an assertion."""
    return bool(_NOTHING.search(failure)) and not _FAILED_ASSERTION.search(failure)


def _names_of(source: Source, helper: Statement) -> set[str]:
    """Return the names that a statement defines. A hook has none, and serves every test."""
    if re.match(r"(?i)set_?up", helper.name):
        return set()
    if helper.name:
        return {helper.name}
    return _defined_by(source.language, helper.text.lstrip())


@lru_cache(maxsize=1024)  # each test of a file asks
def _defined_by(language: Language | None, statement: str) -> set[str]:
    return Source(language, statement).defined_names


def _judged_by(node: Node) -> list[Node]:
    """Return the code on which this node passes judgement, if it is an assertion."""
    called = field(node, "function") or field(node, "macro")
    name = re.sub(r"(?s)\(.*\)", "", text_of(called or field(node, "property")))
    if node.type in ("raise_statement", "throw_statement") or _FAILS.match(name):
        branches = (each for each in ancestors(node) if field(each, "condition"))
        branch = next(branches, None)
        parts = [field(branch, "initializer"), field(branch, "condition")]
        return [each for each in parts if each] or [node]
    if node.type == "assert_statement":
        return [node]
    if not (_ASSERTS.search(name) if called else name == "should") or name.endswith(".expect"):
        return []
    while node.parent and not node.type.endswith("statement") and node.parent.type != "block":
        if field(node.parent, "body") == node:
            break
        node = node.parent
    return [node]


def _is_swallowed(node: Node) -> bool:
    handlers = {"except_clause", "catch_clause"}
    return any(
        (attempt := each.parent)
        and field(attempt, "body") == each
        and any(
            child.type in handlers
            or (child.type == "with_clause" and _HIDES.search(text_of(child)))
            for child in attempt.children
        )
        for each in ancestors(node)
    )


def _is_weak(assertion: str) -> bool:
    names = re.findall(r"\w+", re.sub(r'"[^"]*"', "", assertion))
    return bool(_WEAK.search(assertion)) or all(map(_LITERAL.fullmatch, names))


def _derived(text: str, names: Collection[str]) -> set[str]:
    """Return those of the names that the code has, and the variables that it sets from them."""
    found = _words(text).intersection(names)
    for match in _BINDS.finditer(text) if found else ():
        targets = match["set"] or match["each"] or match["as"] or ""
        value = match["to"] or match["of"] or match["entered"] or ""
        if found & _words(value):
            found |= _words(targets) - {"const", "let", "var", "mut", "self", "this", "if", "_"}
    return found


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
