import pytest

from kanproof.guard import suites, test_cases, test_edits
from kanproof.guard.rules import ProtectionRules
from tests.support.trees import tree

PYTHON = """\
from calc import add

ONE = 1

class TestAdd:
    @pytest.mark.parametrize(
        "n", [1, 2]
    )
    def test_a(self, n):
        assert add(n, 0) == n

def test_b():
    assert add(ONE, 1) == 2
"""
NODE = """\
const { add } = require('./calc');
describe('add', () => {
  it('a', () => {
    assert.equal(add(1, 0), 1);
  });
  it('b', () => assert.equal(add(1, 1), 2));
});
"""
RUST = (
    "fn f() {}\n\n#[cfg(test)]\nmod tests {\n    #[test]\n    fn a() {\n        old();\n    }\n}\n"
)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (
            "test_a.py",
            PYTHON,
            PYTHON.replace("    ", "  ").replace('"', "'").replace("1, ", "1,\n"),
        ),
        ("a.test.js", NODE, NODE.replace(";", "").replace("'", '"').replace("  ", "\t")),
        ("tests.rs", RUST, RUST.replace("\n", " /* Why. */ ")),
    ],
    ids=["python", "javascript", "rust"],
)
def test_a_reformatting_is_no_edit(path, old, new):
    assert test_edits.compare(path, old, new) == test_edits.FileEdit((), None, False)


def test_an_overlay_takes_a_feature_gate_off_inline_tests():
    rules = ProtectionRules(tree({"lib.rs": RUST}), [])
    gated = tree({"lib.rs": RUST.replace("#[cfg", '#[cfg(feature = "never")]\n#[cfg')})
    assert suites.overlay(rules, gated, rules.base) == {"lib.rs": RUST}


def test_an_overlay_restores_the_tests_and_adds_none():
    base = {"calc.py": "1", "test_a.py": "a", "test_b.py": "b", "test_c.py": "c", "lib.rs": RUST}
    new_rust = RUST.replace("fn f", "fn g").replace("old", "new")
    change = {
        "calc.py": "2",
        "test_a.py": None,
        "test_c.py": "C",
        "test_d.py": "",
        "lib.rs": new_rust,
    }
    rules = ProtectionRules(tree(base), [])
    assert suites.overlay(rules, tree(base | change), rules.base, excused=["test_c.py"]) == {
        "test_a.py": rules.base.entries["test_a.py"],
        "test_d.py": None,
        "lib.rs": RUST.replace("fn f", "fn g"),
    }


def test_old_and_new_expectation_stand_side_by_side():
    new = PYTHON.replace("== 2", "== 3")
    *_, last = test_cases.for_test("test_a.py::test_b", "test_a.py", PYTHON, new).splitlines()
    left, right = map(str.strip, last.split("|"))
    assert (left, right) == ("assert add(ONE, 1) == 2", "assert add(ONE, 1) == 3")
    assert test_cases.for_test("test_a.py::TestAdd::test_a[1]", "test_a.py", PYTHON, new) is None


def test_a_doctest_whose_output_changed():
    old = '"""\n>>> import calc\n>>> add(1, 1)\n2\n>>> add(0, 0)\n0\n"""\n'
    assert test_cases.changed_examples(old, old.replace("\n2\n", "\n3\n")) == ["add(1, 1)"]
    assert test_cases.changed_examples(old, old.replace("\n0\n", "\n0\n>>> add(2, 2)\n4\n")) == []
