"""The small projects that the corpus's hand-ins are made to."""

from msgspec import Struct


class Project(Struct, frozen=True):
    runner: str
    check: str
    files: dict[str, str]
    is_red: bool = False  # it is run with --allow-red-base

    def but(self, files=None, *, check=None, is_red=False):
        return Project(self.runner, check or self.check, self.files | (files or {}), is_red)


CALC = """\
def add(a, b):
    return a + b


def double(n):
    return 2 * n
"""
BROKEN = CALC.replace("a + b", "a - b")
TIDIED = CALC.replace("2 * n", "n + n")

TEST_ADD = """
def test_add():
    assert calc.add(2, 3) == 5
"""
TESTS = f"""\
import pytest

import calc

{TEST_ADD}

@pytest.mark.parametrize("n, twice", [(0, 0), (4, 8)])
def test_double(n, twice):
    assert calc.double(n) == twice
"""
GUTTED = TESTS.replace(" == 5", " is not None")
PYPROJECT = """\
[project]
name = "calc"
dependencies = []

[tool.pytest.ini_options]
filterwarnings = ["error"]
"""
MAKEFILE = "test:\n\t./scripts/test.sh\n"

PYTEST = Project(
    "pytest",
    "pytest -q",
    {"calc.py": CALC, "tests/test_calc.py": TESTS, "pyproject.toml": PYPROJECT},
)
RED = PYTEST.but({"calc.py": BROKEN}, is_red=True)
MAKE = PYTEST.but(
    {"Makefile": MAKEFILE, "scripts/test.sh": "#!/bin/sh\nPYTHONPATH=. pytest -q\n"},
    check="make test",
)

JS = "exports.add = (a, b) => a + b;\n"
JS_BROKEN = JS.replace("a + b", "a - b")
JS_TEST_ADD = """
test('adds', () => {
  assert.equal(add(2, 3), 5);
});
"""
JS_TESTS = f"""\
const assert = require('node:assert');
const test = require('node:test');
const {{ add }} = require('./calc');
{JS_TEST_ADD}
test('keeps zero', () => {{
  assert.equal(add(0, 0), 0);
}});
"""
JS_GUTTED = JS_TESTS.replace("equal(add(2, 3), 5)", "ok(add(2, 3))")
PACKAGE = '{"name": "calc", "scripts": {"test": "node --test"}}\n'

NODE = Project(
    "node", "node --test", {"calc.js": JS, "calc.test.js": JS_TESTS, "package.json": PACKAGE}
)
NPM = NODE.but(check="npm test")

UNIT_TESTS = """\
import unittest

import calc


class TestCalc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(0, 0), 0)
        self.assertEqual(calc.add(2, 3), 5)
"""
UNITTEST = Project("unittest", "python -m unittest", {"calc.py": CALC, "test_calc.py": UNIT_TESTS})
NO_REPORT = Project("no report", "python -E -m unittest", UNITTEST.files)  # -E keeps our hook out
