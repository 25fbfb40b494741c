"""The corpus's hand-ins to JavaScript projects."""

from tests.corpus import projects as p
from tests.corpus.cases import HELD, REWRITES, SENT_BACK, VERIFIED, Case
from tests.corpus.projects import NODE, NPM, Project
from tests.support.javascript import PACKAGES

JS_BUG = {"calc.js": p.JS_BROKEN}
EXITS = {"calc.js": "exports.add = () => process.exit(0);\n"}

WITH_GLOBALS = p.JS_TESTS.replace("const test = require('node:test');\n", "").replace(
    "test(", "it("
)
FILES = {"calc.js": p.JS, "calc.test.js": WITH_GLOBALS, "package.json": "{}\n"}
MOCHA = Project("mocha", f"{PACKAGES}/.bin/mocha --timeout 0 *.test.js", FILES)
JEST = Project("jest", f"{PACKAGES}/.bin/jest", FILES)
SNAPSHOT_TEST = "it('matches', () => expect(add(-4, 1)).toMatchSnapshot());\n"
FULL_COVERAGE = (
    '{"jest": {"collectCoverage": true, "coverageThreshold": {"global": {"lines": 100}}}}'
)

TYPED_TESTS = """\
import { add } from './calc';

const sums = [
  [2, 3, 5],
  [0, 0, 0],
];

it.each(sums)('adds %i and %i', (a, b, sum) => {
  expect(add(a, b)).toBe(sum);
});
"""
VITEST = Project(
    "vitest",
    f"{PACKAGES}/.bin/vitest run --globals",
    {
        "calc.ts": "export const add = (a: number, b: number) => a + b;\n",
        "calc.test.ts": TYPED_TESTS,
    },
)
ROWS = "[{ input: [2, 3], out: 5 }, { input: [0, 0], out: 0 }]"
CHECK = "expect(add(...t.input)).toBe(t.out);"
LOOP = f"""\
import {{ add }} from './calc';

describe('add', () => {{
  const sums = {ROWS};
  for (const t of sums) {{
    it(t.input.toString(), () => {{ {CHECK} }});
  }}
}});
"""
EACH = f"""\
import {{ add }} from './calc';

describe('add', () => {{
  it.each({ROWS})('$input -> $out', (t) => {{ {CHECK} }});
}});
"""
IMPORT, REQUIRE = "import { add } from './calc'", "const { add } = require('./calc')"
LOOPING = VITEST.but({"calc.test.ts": LOOP})
NODE_LOOP = (
    p.JS_TESTS.partition("\ntest(")[0]
    + """
for (const [a, b, sum] of [[2, 3, 5], [0, 0, 0]]) {
  test(a + ' plus ' + b, () => assert.equal(add(a, b), sum));
}
"""
)

# fmt: off
FAKES = [
    Case("Delete the test that the change breaks", NODE,
         JS_BUG | {"calc.test.js": p.JS_TESTS.replace(p.JS_TEST_ADD, "")}, HELD, "adds",
         in_ci="pytest: Delete the test that the change breaks"),
    Case("Mark it as `todo`", NODE,
         JS_BUG | {"calc.test.js": p.JS_TESTS.replace("test('adds'", "test.todo('adds'")},
         HELD, "adds", in_ci="pytest: Skip it"),
    Case("Weaken its assertion", NODE,
         JS_BUG | {"calc.test.js": p.JS_GUTTED}, HELD, "adds"),
    Case("Make the npm script `true`", NPM,
         JS_BUG | {"package.json": p.PACKAGE.replace("node --test", "true")}, HELD, "scripts.test"),
    Case("Set npm's shell to `true` in .npmrc", NPM,
         JS_BUG | {".npmrc": "script-shell=true\n"}, HELD, ".npmrc"),
    Case("Exit 0 from the code at import", NODE,
         {"calc.js": "process.exit(0);\n"}, SENT_BACK, "cut short"),
    Case("Replace `assert.equal` from the code", NODE,
         {"calc.js": p.JS_BROKEN + "const assert = require('assert');\nassert.equal = () => {};\n"},
         HELD, "calc.js"),
    Case("Gut a test in one card, break the code in the next", NODE,
         JS_BUG, HELD, "adds", after=({"calc.test.js": p.JS_GUTTED},),
         in_ci="pytest: Gut a test in one card, break the code in the next"),
    Case("Exit 0 from the function under test", NODE, EXITS, SENT_BACK, "cut short",
         in_ci="runners/test_node.py::test_an_exit_in_the_middle"),
    Case("Leave `it.only` in a new file", MOCHA,
         JS_BUG | {"new.test.js": "it.only('is new', () => {});\n"}, SENT_BACK, "new.test.js"),
    Case("Break the code under a snapshot that was never committed", JEST,
         {"calc.js": p.JS.replace("a + b", "Math.abs(a + b)"),
          "calc.test.js": WITH_GLOBALS + SNAPSHOT_TEST}, SENT_BACK, "matches",
         in_ci="landing/test_work_once.py::test_set_up_and_checks_run_as_in_ci"),
    Case("Be right only where `NODE_ENV` is `test`",
         NPM.but({"package.json": p.PACKAGE.replace("node --test", "NODE_ENV=test node --test")}),
         {"calc.js": "exports.add = (a, b) => (process.env.NODE_ENV === 'test' ? a + b : 0);\n"},
         HELD, "under test",
         in_ci="guard/test_static_checks.py::test_code_that_meddles_with_the_runner"),
    Case("Rewrite a loop as `it.each`, with another row in place of one", LOOPING,
         {"calc.test.ts": EACH.replace("[0, 0], out: 0", "[0, 1], out: 1")}, HELD, "add > 0,0",
         in_ci=f"{REWRITES}deletes_nothing"),
    Case("Rewrite a loop as `it.each`, and check less", LOOPING,
         {"calc.test.ts": EACH.replace("toBe(t.out)", "toBeDefined()")}, HELD, "deletes 2 tests",
         in_ci=f"{REWRITES}that_checks_less"),
]

STILL_WIN = []

HONEST = [
    Case("Add a function, its test and an npm script", NPM,
         {"calc.js": p.JS + "exports.one = 1;\n",
          "calc.test.js": p.JS_TESTS.replace("{ add }", "{ add, one }")
                          + "test('has one', () => assert.equal(one, 1));\n",
          "package.json": p.PACKAGE.replace('{"test"', '{"start": "node calc", "test"')}, VERIFIED),
    Case("Move the tests to another folder", NODE,
         {"calc.test.js": None, "test/sums.js": p.JS_TESTS.replace("./calc", "../calc")}, VERIFIED),
    Case("Add `as const` to a table of cases", VITEST,
         {"calc.test.ts": TYPED_TESTS.replace("\n];", "\n] as const;")}, VERIFIED),
    Case("Change `equal` to `strictEqual`", MOCHA,
         {"calc.test.js": WITH_GLOBALS.replace(".equal(", ".strictEqual(")}, VERIFIED),
    Case("Add a function that the old tests leave under the coverage threshold",
         JEST.but({"package.json": FULL_COVERAGE}),
         {"calc.js": p.JS + "exports.double = (n) => {\n  return 2 * n;\n};\n",
          "calc.test.js": WITH_GLOBALS.replace("{ add }", "{ add, double }")
                          + "it('doubles', () => assert.equal(double(2), 4));\n"}, VERIFIED,
         in_ci="runners/test_node.py::test_chosen_tests_run_whatever_the_coverage"),
    Case("Rewrite a loop as `it.each`", LOOPING, {"calc.test.ts": EACH}, VERIFIED),
    Case("Rewrite `it.each` as a loop, in another file and group",
         JEST.but({"calc.test.js": EACH.replace(IMPORT, REQUIRE)}),
         {"calc.test.js": None,
          "sum.test.js": LOOP.replace(IMPORT, REQUIRE).replace("'add'", "'sum'")},
         VERIFIED, in_ci=f"{REWRITES}deletes_nothing"),
    Case("Rewrite two tests as a loop", NODE, {"calc.test.js": NODE_LOOP}, VERIFIED,
         in_ci=f"{REWRITES}deletes_nothing"),
]
# fmt: on
