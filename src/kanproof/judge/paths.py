"""The class of a path, told from its name alone."""

from collections.abc import Iterable
from typing import Literal

from kanproof.judge.globs import Globs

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
