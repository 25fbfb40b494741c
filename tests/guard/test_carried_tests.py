"""Taking tests out of a file leaves what its author would have written without them."""

import pytest

from kanproof.git.command import Git
from kanproof.guard import carried_tests
from kanproof.guard.trees import tree_of
from kanproof.model.evidence import Carried
from tests.support import repos

# A line that starts with `-` is there only for the test `later`, and one with `+` only without it.
FILES = {
    "test_calc.py": """\
-import math
-
 import pytest
-from calc import add, sub as minus
+from calc import add
-
-
-@pytest.fixture
-def big():
-    return math.inf
-
-
-class TestSub:
-    # It needs a later card.
-    def test_later(self, big):
-        assert minus(big, 1)


 @pytest.mark.parametrize("n", [1])
 def test_add(n):
     assert add(n, 1)
""",
    "calc_test.go": """\
 package calc

 import (
-\t"strings"
 \t"testing"
 )
-
-func shout() string { return strings.ToUpper(Name()) }
-
-func TestLater(t *testing.T) {
-\tt.Error(shout())
-}

 func TestAdd(t *testing.T) {
 \tt.Log(Add(1, 2))
 }
""",
    "lib.rs": """\
 pub fn sub() {}

 #[cfg(test)]
 mod tests {
-    use super::{add, sub};
+    use super::{add};

     #[test]
     fn adds() {
         add();
     }
-
-    #[test]
-    fn later() {
-        sub();
-    }
 }
""",
    "calc.test.js": """\
-import { add, sub } from "./calc.js";
+import { add } from "./calc.js";
-const { mul } = require("./mul.js");

 describe("calc", () => {
-  it("later", () => {
-    expect(sub(mul(1))).toBe(1);
-  });
-
   it("adds", () => {
     expect(add(1)).toBe(1);
   });
 });
""",
}


def versions(path):
    lines = FILES[path].splitlines()
    return ["".join(f"{line[1:]}\n" for line in lines if line[:1] != mark) for mark in "+-"]


def later(path, text):
    names = (carried_tests.name_of(path, case) for case in carried_tests.read(path, text).cases)
    return [name for name in names if "later" in name.lower()]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("path", FILES)
def test_a_test_goes_with_what_only_it_uses(path, line_end):
    whole, part = (text.replace("\n", line_end) for text in versions(path))
    old = "pub fn sub() {}\n" if path == "lib.rs" else ""
    assert carried_tests.without(path, later(path, whole), whole, old, whole) == part


def test_an_extended_test_gets_its_old_form_back():
    old = "def test_a():\n    assert 1\n"
    new = f"{old}    assert 0\n"
    assert carried_tests.without("test_a.py", ["test_a.py::test_a"], new, old, new) == old


def test_the_rest_is_put_back_into_files_that_have_partly_landed_and_grown(tmp_path):
    paths = [path for path in FILES if path != "lib.rs"]
    repo = repos.make_repo(tmp_path / "project", {"README": ""})
    git = Git(repo)
    base = git.text("rev-parse", "HEAD")
    whole = {path: versions(path)[0] for path in paths}
    commit = carried_tests.with_edits(git, base, whole)
    tests = tuple(test for path in paths for test in later(path, whole[path]))
    carried = [Carried(commit=commit, built_on=base, files=tuple(paths), tests=tests)]
    tip = carried_tests.with_edits(git, base, {p: versions(p)[1] + "\nx = 1\n" for p in paths})
    start = carried_tests.on_top_of(git, tip, carried)
    assert {p: tree_of(git, start).text(p) for p in paths} == {
        path: whole[path] + "\nx = 1\n" for path in paths
    }
    assert carried_tests.on_top_of(git, start, carried) == start
