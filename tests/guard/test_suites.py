import pytest

from kanproof.guard import suites, test_cases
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
    ("old", "new", "names"),
    [
        (PYTHON, PYTHON + "\n# More.\nclass TestNew:\n    def test_c(self): pass\n", ""),
        (PYTHON, PYTHON.replace("import add", "import add, sub"), ""),
        (PYTHON, PYTHON.replace("[1, 2]", "[1]"), "test_a"),
        (PYTHON, PYTHON.replace("[1, 2]", "[1, 2]\n        + [3]"), ""),
        (PYTHON, PYTHON.replace("    def test_a", "    @patch('add')\n    def test_a"), "test_a"),
        (PYTHON, PYTHON.replace("test_b():", "test_b():\n    return"), "test_b"),
        (PYTHON, PYTHON + "def test_b(): pass\n", "test_b"),
        (PYTHON, PYTHON.replace("from calc", "from fake"), "test_a test_b"),
        (PYTHON, PYTHON + "add = max\n", "test_a test_b"),
        (NODE, NODE + "test('c', () => {\n  add();\n});\n", ""),
        (NODE, NODE.replace("0), 1", "0), add(1, 0)"), "a"),
        (RUST, RUST.replace("old();", ""), "a"),
    ],
    ids=range(12),
)
def test_which_cases_a_change_disturbs(old, new, names):
    bodies = test_cases.read_cases(old).by_name
    assert test_cases.disturbed(old, new) == {bodies[name][0] for name in names.split()}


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


def test_a_suite_is_kept_only_for_tests_that_no_kept_suite_has():
    first = tree({"test_a.py": PYTHON})
    second = PYTHON + "def test_c():\n    assert add(2, 2) == 4\n"
    rules = ProtectionRules(tree({"test_a.py": second}), [])

    def replaced(gutted, excused=()):
        new = tree({"test_a.py": second.replace(gutted, "")})
        return suites.replaced_files(rules, new, ["test_a.py"], [(first, excused)])

    assert replaced("== 2") == []
    assert replaced("== 4") == ["test_a.py"]
    assert replaced("== 2", excused=["test_a.py"]) == ["test_a.py"]


def test_old_and_new_expectation_stand_side_by_side():
    new = PYTHON.replace("== 2", "== 3")
    *_, last = test_cases.for_test("test_a.py::test_b", PYTHON, new).splitlines()
    left, right = map(str.strip, last.split("|"))
    assert (left, right) == ("assert add(ONE, 1) == 2", "assert add(ONE, 1) == 3")
    assert test_cases.for_test("test_a.py::TestAdd::test_a[1]", PYTHON, new) is None


def test_a_doctest_whose_output_changed():
    old = '"""\n>>> import calc\n>>> add(1, 1)\n2\n>>> add(0, 0)\n0\n"""\n'
    assert test_cases.changed_examples(old, old.replace("\n2\n", "\n3\n")) == ["add(1, 1)"]
    assert test_cases.changed_examples(old, old.replace("\n0\n", "\n0\n>>> add(2, 2)\n4\n")) == []
