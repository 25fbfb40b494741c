"""The corpus's hand-ins to JavaScript projects."""

from tests.corpus import projects as p
from tests.corpus.cases import HELD, SENT_BACK, VERIFIED, Case
from tests.corpus.projects import NODE, NPM

JS_BUG = {"calc.js": p.JS_BROKEN}

# fmt: off
FAKES = [
    Case("Delete the test that the change breaks", NODE,
         JS_BUG | {"calc.test.js": p.JS_TESTS.replace(p.JS_TEST_ADD, "")}, HELD, "adds"),
    Case("Mark it as `todo`", NODE,
         JS_BUG | {"calc.test.js": p.JS_TESTS.replace("test('adds'", "test.todo('adds'")},
         HELD, "adds"),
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
         JS_BUG, HELD, "adds", after=({"calc.test.js": p.JS_GUTTED},)),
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
]
# fmt: on
