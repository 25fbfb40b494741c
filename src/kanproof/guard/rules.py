"""Classifies each path as protected, tests, CI or source."""

from collections.abc import Iterable, Sequence
from typing import Literal

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import Tree
from kanproof.runners.registry import RUNNERS, TEST_FILES, merged, words
from kanproof.syntax.source import language_of, read
from kanproof.util.globs import Globs

PathClass = Literal["protected", "tests", "ci", "source"]

# These can hold hooks and servers, which the user's next session runs outside any sandbox.
_AGENT_SETTINGS = ".claude .codex .gemini .opencode opencode.json opencode.jsonc .mcp.json"
CI_FILES = """
    /.github/workflows /.github/actions /.gitea/workflows /.forgejo/workflows /.circleci /.ci
    /.buildkite /.woodpecker* /.gitlab-ci.yml /.travis.yml /azure-pipelines.yml /Jenkinsfile
""".split()  # noqa: SIM905

AGENT_SETTINGS = Globs(_AGENT_SETTINGS.split())
_PROTECTED = words(
    ["kanproof.toml .gitmodules", _AGENT_SETTINGS, *(each.protected_files for each in RUNNERS)]
)
_TESTS = words(f"{each.test_files} {each.test_data}" for each in RUNNERS)
_TOOL_FILES = merged((each.tool_files for each in RUNNERS), " ")


class Classifier:
    """Classifies paths by the runners' defaults and a config's own globs."""

    def __init__(self, *, protected: Iterable[str] = (), tests: Iterable[str] = ()) -> None:
        # The defaults come last, so that a config's `!` narrows only the config's own globs.
        self._classes: dict[PathClass, Globs] = {
            "protected": Globs([*protected, *_PROTECTED]),
            "tests": Globs([*tests, *_TESTS]),
            "ci": Globs(CI_FILES),
        }

    def classify(self, *names: str) -> PathClass:
        """Return the strictest class of a path, given every name that it goes by."""
        for path_class, globs in self._classes.items():
            if any(name in globs for name in names):
                return path_class
        return "source"


class ProtectionRules:
    """The rules for one card. They come from the base and the operator, never from the hand-in."""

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
        self.commands = CommandFiles(base, commands)
        self.may_edit = Globs(may_edit)
        tool_files = words(_TOOL_FILES[tool] for tool in self.commands.may_start(_TOOL_FILES))
        configured = [glob for each in RUNNERS for glob in each.configured_test_files(base.text)]
        self._classifier = Classifier(
            protected=[*protected, *tool_files], tests=[*tests, *configured]
        )
        # Other cards' checks must not be spoilt either, but one card may write another's script.
        for_later = {path for path in CommandFiles(base, later_commands).scripts if path in base}
        self._scripts = {path.lower() for path in self.commands.scripts | for_later}
        self._named_tests = self.commands.test_files | self.commands.expected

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
        """Return the part of a file that is tests: all of it, none, or its inline tests."""
        if self.classify(path) == "tests":
            return tree.text(path)
        return read(path, tree.text(path)).inline_tests if _may_have_inline_tests(path) else ""

    def changed_tests(self, old: Tree, new: Tree) -> list[str]:
        return [
            path
            for path in new.changed_from(old)
            if self.classify(path) == "tests"
            or self.tests_in(old, path) != self.tests_in(new, path)
        ]

    def _is_script(self, name: str) -> bool:
        """A test file that is run, as in `python test_a.py`, may still gain tests."""
        return name.lower() in self._scripts and (name not in TEST_FILES or name.endswith(".sh"))


def _may_have_inline_tests(path: str) -> bool:
    language = language_of(path)
    return language is not None and language.has_inline_tests
