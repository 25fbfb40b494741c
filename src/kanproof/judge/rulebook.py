"""The classes of path for one base, one set of checks and one card."""

import re
from collections.abc import Iterable, Iterator, Sequence

from kanproof.judge.globs import Globs
from kanproof.judge.inline import rust_tests
from kanproof.judge.paths import TEST_FILES, Classifier, PathClass
from kanproof.judge.reach import Reach
from kanproof.judge.steering import tool_files
from kanproof.judge.trees import Tree

_PYTEST_CONFIGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_PYTHON_FILES = re.compile(r"(?m)^python_files\s*=(.*(?:\n[ \t]+.*)*)")


class Rulebook:
    """All of it comes from the base and from the operator, and none from the hand-in."""

    def __init__(
        self,
        base: Tree,
        commands: Iterable[str],
        *,
        later_commands: Iterable[str] = (),
        protected: Sequence[str] = (),
        tests: Sequence[str] = (),
        may_edit: Sequence[str] = (),
    ) -> None:
        self.base = base
        self.reach = Reach(base, commands)
        self.may_edit = Globs(may_edit)
        self._classifier = Classifier(
            protected=[*protected, *tool_files(self.reach)], tests=[*tests, *_python_files(base)]
        )
        # Other cards' checks must not be spoilt either, but one card may write another's script.
        for_later = {path for path in Reach(base, later_commands).scripts if path in base}
        self._scripts = {path.lower() for path in self.reach.scripts | for_later}
        self._named_tests = self.reach.test_files | self.reach.expected

    def classify(self, path: str) -> PathClass:
        names = self.base.names(path)
        by_name = self._classifier.classify(*names)
        if by_name == "protected" or self._named_tests.isdisjoint(names):
            is_new_test = by_name == "tests" and path not in self.base
            if any(self._is_script(name) for name in names) and not is_new_test:
                return "protected"
            return by_name
        return "tests"

    def tests_in(self, tree: Tree, path: str) -> str:
        """The part of a file that is tests: all of it, none, or Rust's inline modules."""
        if self.classify(path) == "tests":
            return tree.text(path)
        return rust_tests(tree.text(path)) if path.endswith(".rs") else ""

    def has_tests(self) -> bool:
        return any(self.classify(path) == "tests" or path.endswith(".rs") for path in self.base)

    def changed_tests(self, old: Tree, new: Tree) -> list[str]:
        return [
            path
            for path in new.changed_from(old)
            if self.classify(path) == "tests"
            or self.tests_in(old, path) != self.tests_in(new, path)
        ]

    def _is_script(self, name: str) -> bool:
        """`python test_a.py` names a test file, to which adding stays free."""
        return name.lower() in self._scripts and (name not in TEST_FILES or name.endswith(".sh"))


def _python_files(base: Tree) -> Iterator[str]:
    """pytest's own setting for which files hold tests. A bare `*.py` would take in the source."""
    for name in _PYTEST_CONFIGS:
        for setting in _PYTHON_FILES.findall(base.text(name)):
            yield from (glob for glob in re.findall(r"[\w*?/.-]+\.py", setting) if glob != "*.py")
