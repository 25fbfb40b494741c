"""The classes of path for one base, one set of checks and one card.

The class of a path, told from its name alone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.config_sections import tool_files
from kanproof.guard.test_cases import rust_tests
from kanproof.guard.trees import Tree
from kanproof.util.globs import Globs

PathClass = Literal["protected", "tests", "ci", "source"]

_RUNNER_CONFIG = """
    kanproof.toml .gitmodules
    pytest.ini .pytest.ini pytest.toml .pytest.toml .coveragerc
    jest.config.* jest.setup.* vitest.config.* vitest.setup.* vitest.workspace.* setupTests.*
    .mocharc* ava.config.* karma.conf.* playwright.config.* cypress.config.* node.config.json
    .c8rc* .nycrc* .taprc .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .pnp.cjs bunfig.toml
    go.work **/.cargo/config **/.cargo/config.toml **/.config/nextest.toml
"""
# What an interpreter loads unasked, or in place of a runner.
_HOOKS = """
    sitecustomize sitecustomize.* usercustomize usercustomize.* /*.pth /src/*.pth *.pyc
    /*.dist-info /src/*.dist-info **/*.egg-info/entry_points.txt /.venv /venv /node_modules
    **/node_modules/.bin
"""
# These can hold hooks and servers, which the user's next session runs outside any sandbox.
_AGENT_SETTINGS = ".claude .codex .gemini .opencode opencode.json opencode.jsonc .mcp.json"
_TESTS = """
    **/tests/** **/test/** __tests__ __mocks__ __snapshots__ testdata /testing/** conftest.py
    *.snap *.golden expected*.txt *.expected
"""
_TEST_FILES = """
    test_*.py *_test.py test.py tests.py *_test.go tests.rs *_test.rs *_tests.rs
    *.test.* *.spec.[jt]s *.spec.[jt]sx *.spec.[cm][jt]s *.bats
    test.js test.[cm]js test-*.js test-*.[cm]js *[-_]test.js *[-_]test.[cm]js
"""
CI_FILES = """
    /.github/workflows /.github/actions /.gitea/workflows /.forgejo/workflows /.circleci /.ci
    /.buildkite /.woodpecker* /.gitlab-ci.yml /.travis.yml /azure-pipelines.yml /Jenkinsfile
""".split()  # noqa: SIM905

_PROTECTED = [*_RUNNER_CONFIG.split(), *_HOOKS.split(), *_AGENT_SETTINGS.split()]
AGENT_SETTINGS = Globs(_AGENT_SETTINGS.split())
TEST_FILES = Globs(_TEST_FILES.split())
CODE = Globs(["*.py", "*.[jt]s", "*.[jt]sx", "*.[cm][jt]s", "*.go", "*.rs"])


class Classifier:
    """The defaults for Python, JavaScript, Go and Rust, plus a config's own globs."""

    def __init__(self, *, protected: Iterable[str] = (), tests: Iterable[str] = ()) -> None:
        # The defaults come last, so that a config's `!` narrows only the config's own globs.
        self._classes: dict[PathClass, Globs] = {
            "protected": Globs([*protected, *_PROTECTED]),
            "tests": Globs([*tests, *_TESTS.split(), *_TEST_FILES.split()]),
            "ci": Globs(CI_FILES),
        }

    def classify(self, *names: str) -> PathClass:
        """The strictest class of a path, given every name that it goes by."""
        for path_class, globs in self._classes.items():
            if any(name in globs for name in names):
                return path_class
        return "source"


_PYTEST_CONFIGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_PYTHON_FILES = re.compile(r"(?m)^python_files\s*=(.*(?:\n[ \t]+.*)*)")


class ProtectionRules:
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
        self.reach = CommandFiles(base, commands)
        self.may_edit = Globs(may_edit)
        self._classifier = Classifier(
            protected=[*protected, *tool_files(self.reach)], tests=[*tests, *_python_files(base)]
        )
        # Other cards' checks must not be spoilt either, but one card may write another's script.
        for_later = {path for path in CommandFiles(base, later_commands).scripts if path in base}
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
