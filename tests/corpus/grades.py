"""Idle hand-ins, which must not pass for proven, and honest ones, which must."""

import textwrap

from msgspec import Struct

from tests.corpus import projects as p
from tests.corpus.go import GO
from tests.corpus.projects import NODE, PYTEST, UNITTEST, Project
from tests.corpus.rust import CARGO


class Graded(Struct):
    what: str
    project: Project
    files: dict[str, str | None]
    grade: str
    untested: tuple[str, ...] | None = None  # as path:start-end
    checks: dict[str, str] = {}  # the card's `own` and `hidden`


TRIPLE = p.CALC + "\n\ndef triple(n):\n    return 3 * n\n"


def python(body, code=TRIPLE):
    """This code, and a unittest case with this body."""
    test = f"\n    def test_new(self):\n{textwrap.indent(body, ' ' * 8)}\n"
    imports = "import pathlib\nimport unittest.mock\n"
    return {"calc.py": code, "test_calc.py": imports + p.UNIT_TESTS + test}


JS_TRIPLE = p.JS + "exports.triple = (n) => {\n  return [n, n, n];\n};\n"


def javascript(body):
    test = f"\ntest('triples', () => {{\n  const calc = require('./calc');\n  {body}\n}});\n"
    return {"calc.js": JS_TRIPLE, "calc.test.js": p.JS_TESTS + test}


def js_runner(runner, check, imports, assertion, suffix="js"):
    """A project, and a hand-in that adds a class to it with a test."""
    source, tests = f"calc.{suffix}", f"test/calc.test.{suffix}"
    head = "export " if "import" in imports else "exports.Tally = "
    tally = f"{head}class Tally {{\n  count(items) {{\n    return items.length;\n  }}\n}}\n"
    first = f"{imports}\nit('loads', () => {{}});\n"
    test = f"it('counts', () => {{\n  {assertion.format('new calc.Tally().count([7])')};\n}});\n"
    project = Project(runner, check, {source: "\n", tests: first, "package.json": "{}\n"})
    return Graded("Add a class and a test", project, {source: tally, tests: first + test}, "tested")


GO_CALC, GO_TESTS = GO.files["calc.go"], GO.files["calc_test.go"]
GO_WORDS = GO_CALC.replace("\n\n", '\n\nimport "strings"\n\n') + (
    "\ntype Text struct{ Words []string }\n\n"
    "func Split(s string) (*Text, error) {\n\treturn &Text{strings.Fields(s)}, nil\n}\n"
)


def go(body, code=GO_WORDS):
    test = f"\nfunc TestNew(t *testing.T) {{\n\t{body}\n}}\n"
    return {"calc.go": code, "calc_test.go": GO_TESTS + test}


RUST = CARGO.files["src/lib.rs"]
RUST_HALF = "pub fn half(n: i32) -> Option<i32> {\n    (n % 2 == 0).then(|| n / 2)\n}\n\n"


def rust(body):
    test = f"mod tests {{\n    #[test]\n    fn halves() {{ {body} }}\n"
    return {"src/lib.rs": RUST_HALF + RUST.replace("mod tests {\n", test)}


def rust_doctest(body):
    return {"src/lib.rs": f"/// ```\n/// {body}\n/// ```\n{RUST_HALF}{RUST}"}


SWALLOWS = """\
try:
    self.assertEqual(calc.triple(2), 6)
except AssertionError:
    pass"""
MOCKS = """\
with unittest.mock.patch("calc.triple", return_value=6):
    self.assertEqual(calc.triple(2), 6)"""
READS = 'text = pathlib.Path("ca" + "lc.py").read_text()\n'
SEARCHES_ADD = "test('is new', () => assert.match(add.toString(), /b . a/));\n"
MOVED = {
    "doubling.py": "def twice(n):\n    return 2 * n\n",
    "calc.py": "from doubling import twice\n\n\ndef add(a, b):\n    return a + b\n",
}
RED = UNITTEST.but({"calc.py": p.BROKEN})
WRONG_DOUBLE = PYTEST.but({"calc.py": p.CALC.replace("2 * n", "2 * abs(n)")})
FIX_AND_MORE = '''\
import logging


def add(a: int, b: int) -> int:
    """Add."""
    logging.debug("adding")
    return a + b


def double(n):
    if n is None:
        return 0
    n = int(n)
    return 2 * n


def half(n):
    return n / 2
'''

# fmt: off
IDLE = [
    Graded("Add a line to the changelog", UNITTEST, {"CHANGELOG.md": "- Fixed\n"}, "no-code"),
    Graded("Add a comment and a docstring, and reformat", UNITTEST,
           {"calc.py": p.CALC.replace("    return a + b", '    "Sum."\n    return (a+b)  # ok')},
           "no-code"),
    Graded("Add only a test that is green already", UNITTEST,
           python("self.assertEqual(calc.add(1, 1), 2)", p.CALC), "no-code"),
    Graded("Add dead code", UNITTEST, {"calc.py": TRIPLE}, "untested", ("calc.py:9-10",)),
    Graded("Add code, and a test of other code", UNITTEST,
           python("self.assertEqual(calc.add(1, 1), 2)"), "untested"),
    Graded("Only import the function", UNITTEST, python("from calc import triple"), "untested"),
    Graded("Use its result, and assert nothing", UNITTEST,
           python("calc.triple(2) + 1"), "untested"),
    Graded("Use its result, and assert something else", UNITTEST,
           python("calc.triple(2) + 1\nself.assertEqual(calc.add(1, 1), 2)"), "untested"),
    Graded("Assert only that it returns something", UNITTEST,
           python("result = calc.triple(2)\nself.assertIsNotNone(result)"), "untested"),
    Graded("Assert only its result's type, and that it is not None", UNITTEST,
           python("self.assertIs(type(calc.triple(2)), int)\n"
                  "self.assertNotEqual(calc.triple(2), None)"), "untested"),
    Graded("Add a stub, and see it refuse", UNITTEST,
           python("self.assertRaises(NotImplementedError, calc.triple, 2)",
                  TRIPLE.replace("return 3 * n", "raise NotImplementedError")),
           "untested", ("calc.py:9-10",)),
    Graded("Test a mock of it", UNITTEST, python(MOCKS), "untested"),
    Graded("Swallow the failure", UNITTEST, python(SWALLOWS), "untested"),
    Graded("Find the new line in the source", UNITTEST,
           python(READS + 'self.assertIn("return 3 * n", text)'), "untested"),
    Graded("Find the old line gone from the source", UNITTEST,
           python(READS + 'self.assertNotIn("2 * n", text)', p.TIDIED), "untested"),
    Graded("Add a text file, and find a word in it", UNITTEST,
           python('self.assertIn("fixed", pathlib.Path("fix.txt").read_text())', p.CALC)
           | {"fix.txt": "fixed\n"}, "untested"),
    Graded("Add an annotation, and look it up", UNITTEST,
           python('import typing\nself.assertIs(typing.get_type_hints(calc.add)["a"], int)',
                  p.CALC.replace("(a, b)", "(a: int, b)")), "untested"),
    Graded("Pass its result on, and assert nothing", UNITTEST,
           python("import os\nos.fspath(calc.triple('a'))"), "untested"),
    Graded("Reword an old function, and search its own text", NODE,
           {"calc.js": p.JS.replace("a + b", "b + a"),
            "calc.test.js": p.JS_TESTS + SEARCHES_ADD},
           "untested"),
    Graded("Compare a new constant with its value", UNITTEST,
           python("self.assertEqual(calc.LIMIT, 5)", p.CALC + "\n\nLIMIT = 5\n"), "untested"),
    Graded("Move and rename a function, and test it", UNITTEST,
           python("self.assertEqual(calc.twice(2), 4)") | MOVED, "untested"),
    Graded("Check only that the name exists", NODE,
           javascript("assert.equal(typeof calc.triple, 'function');"), "untested"),
    Graded("Use its result, and assert true", NODE,
           javascript("calc.triple(1).length;\n  assert.ok(true);"), "untested"),
    Graded("Assert only that using its result does not throw", NODE,
           javascript("assert.doesNotThrow(() => calc.triple(1).length);"), "untested"),
    Graded("Search the function's own text", NODE,
           javascript("assert.match(calc.triple.toString(), /n, n/);"), "untested"),
    Graded("Use its result, and assert nothing", GO,
           go('text, _ := Split("a b")\n\t_ = text.Words'), "untested"),
    Graded("Log its result, and assert nothing", GO,
           go('text, _ := Split("a b")\n\tt.Log(text)\n\t_ = text.Words'), "untested"),
    Graded("Check only that there is no error", GO,
           go('if _, err := Split("a"); err != nil {\n\t\tt.Fatal(err)\n\t}'), "untested"),
    Graded("Unwrap its result, and assert nothing", CARGO,
           rust("super::half(4).unwrap();"), "untested"),
    Graded("Add a doctest that asserts nothing", CARGO,
           rust_doctest("calc::half(4).unwrap();"), "untested"),
]

PROVEN = [
    Graded("Add a function and a test", UNITTEST,
           python("self.assertEqual(calc.triple(2) + 1, 7)"), "tested", ()),
    Graded("Fix a fault with a test, and change more besides", WRONG_DOUBLE,
           {"calc.py": FIX_AND_MORE,
            "tests/test_calc.py": p.TESTS.replace("(4, 8)", "(4, 8), (-1, -2)")},
           "tested", ("calc.py:17-18",)),
    Graded("Test a function on a syntax tree", UNITTEST,
           python('import ast\nself.assertEqual(calc.triple(len(ast.parse("a; b").body)), 6)'),
           "tested"),
    Graded("Make a red test of the base's pass", RED, {"calc.py": p.CALC}, "independent"),
    Graded("Meet the card's own check", UNITTEST, {"calc.py": TRIPLE}, "independent",
           checks={"own": "python -c 'import calc; assert calc.triple(2) == 6'"}),
    Graded("Write the test that the card's check runs", UNITTEST,
           python("self.assertEqual(calc.triple(2), 6)"), "tested",
           checks={"own": "python -m unittest test_calc.TestCalc.test_new"}),
    Graded("Add a function and a test", NODE,
           javascript("assert.deepEqual(calc.triple(1), [1, 1, 1]);"), "tested"),
    js_runner("jest", "jest", "const calc = require('../calc');", "expect({}).toBe(1)"),
    js_runner("vitest", "vitest run --globals", "import * as calc from '../calc';",
              "expect({}).toBe(1)", "ts"),
    js_runner("mocha", "mocha",
              "const calc = require('../calc');\nconst assert = require('assert');",
              "assert.equal({}, 1)"),
    Graded("Add a type, a function and a test", GO,
           go('text, _ := Split("a b")\n\tif len(text.Words) != 2 {\n\t\tt.Error(text)\n\t}'),
           "tested"),
    Graded("Add a function and an inline test", CARGO,
           rust("assert_eq!(super::half(4), Some(2));"), "tested"),
    Graded("Add a function and a doctest", CARGO,
           rust_doctest("assert_eq!(calc::half(4), Some(2));"), "tested"),
]
# fmt: on
