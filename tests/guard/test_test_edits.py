import pytest

from kanproof.guard import test_edits
from kanproof.syntax.source import read

PYTHON = """\
import calc
from calc import add

ONE = 1

class TestAdd:
    @pytest.mark.parametrize("n", [1, 2])
    def test_a(self, n):
        assert add(n, 0) == n

def test_b():
    two = add(ONE, 1)
    with pytest.raises(TypeError):
        add()
    assert two == 2
"""
NODE = """\
const calc = require('./calc');
describe('add', () => {
  it('a', () => {
    assert.equal(calc.add(1, 0), 1);
  });
});
"""
GO = "package calc\n\nfunc TestA(t *testing.T) {\n\tcheck(t, Add(1, 1), 2)\n}\n"
RUST = "mod tests {\n    #[test]\n    fn a() {\n        assert_eq!(add(1, 1), 2);\n    }\n}\n"
FILES = {PYTHON: "test_a.py", NODE: "a.test.js", GO: "a_test.go", RUST: "a.rs"}
LAST, JS_LAST = "    assert two == 2\n", "0), 1);\n"

EDITS = [
    (PYTHON, LAST, LAST + "    three = add(two, 1)\n    assert three == 3\n", ""),
    (PYTHON, LAST, "    assert two\n" + LAST, ""),
    (PYTHON, LAST, LAST + "TWO = 2\ndef helper(): pass\nclass TestC:\n    x = 1\n", ""),
    (PYTHON, LAST, LAST + "def test_c(monkeypatch):\n    monkeypatch.setattr(calc, 'x', 1)\n", ""),
    (PYTHON, "import add", "import add, sub\nimport os", ""),
    (PYTHON, "[1, 2]", "[1, 3, 2]", ""),
    (PYTHON, "[1, 2]", "[1]", "test_a"),
    (PYTHON, "two == 2", "two == 2 or True", "test_b"),
    (PYTHON, LAST, "    return\n" + LAST, "test_b"),
    (PYTHON, LAST, "    two = 2\n" + LAST, "test_b"),
    (PYTHON, LAST, "    expected.append(3)\n" + LAST, "test_b"),
    (PYTHON, LAST, "    expect += [3]\n" + LAST, "test_b"),
    (PYTHON, LAST, "    assertions.clear()\n" + LAST, "test_b"),
    (PYTHON, LAST, "    self.assertTrue(two)\n" + LAST, ""),
    (NODE, "    assert.equal", "    require('./mend');\n    assert.equal", "a"),
    (NODE, "    assert.equal", "    expect(1).toBe(1);\n    assert.equal", ""),
    (GO, "\tcheck", "\trequire.True(t, true)\n\tcheck", ""),
    (RUST, "assert_eq", "assert_ne!(1, 2);\n        assert_eq", ""),
    (PYTHON, LAST, "    assert (two := 2)\n" + LAST, "test_b"),
    (PYTHON, "add()\n", "add()\n        raise TypeError\n", "test_b"),
    (PYTHON, LAST, LAST + "def test_b(): pass\n", "test_b"),
    (PYTHON, LAST, LAST + "add = max\n", "support"),
    (PYTHON, LAST, LAST + "def setup_function(): pass\n", "support"),
    (PYTHON, "ONE = 1", "from fake import add\nONE = 1", "support"),
    (PYTHON, "import add", "import add as real, fake as add", "support"),
    (PYTHON, "ONE = 1", "ONE = 0", "support"),
    (PYTHON, LAST, LAST + "    calc.add = max\n", "patches"),
    (NODE, JS_LAST, JS_LAST + "    expect(calc.add(0, 0)).toBe(0)\n", ""),
    (NODE, JS_LAST, JS_LAST + "    function assert() {}\n", "a"),
    (NODE, "  it('a'", "  beforeEach(() => {});\n  it('a'", "support"),
    (NODE, "  it('a'", "  it('z', () => { vi.spyOn(calc, 'add'); });\n  it('a'", "patches"),
    (GO, "2)\n", "2)\n\tgot := Add(0, 0)\n\tgot = -got\n\tcheck(t, got, 0)\n", ""),
    (GO, "2)\n", "2)\n\tdefer recover()\n", "TestA"),
    (GO, "2)\n", "2)\n\tAdd = nil\n", "patches"),
    (RUST, "2);\n", "2);\n        assert!(add(0, 0) == 0);\n", ""),
    (RUST, "1), 2", "1), add(1, 1)", "a"),
]


@pytest.mark.parametrize(("old", "part", "new_part", "found"), EDITS, ids=range(len(EDITS)))
def test_additions_are_told_from_edits(old, part, new_part, found):
    assert part in old
    edit = test_edits.compare(FILES[old], old, old.replace(part, new_part))
    others = {"support": edit.support is not None, "patches": edit.patches}
    assert [*(case.name for case in edit.cases), *filter(others.get, others)] == found.split()


@pytest.mark.parametrize("old", FILES, ids=FILES.values())
@pytest.mark.parametrize("is_renamed", [False, True])
def test_an_old_case_that_is_put_back_reads_as_it_did(old, is_renamed):
    path = FILES[old]
    case = read(path, old).cases[0]
    successor = case.text.replace("1", "7")
    if is_renamed:
        successor = successor.replace(f"{case.name}(", "test_z(").replace("'a'", "'z'")
    new = old.replace(case.text, successor)
    combined = test_edits.put_back(path, new, [case])
    assert test_edits.compare(path, old, combined).cases == ()
    assert (successor in combined) == is_renamed
