"""What Kanproof needs to know of a test runner and its language.

Each default says "nothing", so a runner's file holds only what is known of it.
"""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from kanproof.runners.results import ReportedCase as ReportedCase
from kanproof.runners.results import Results, read_junit_xml

HOOKS = Path(__file__).with_name("hooks")  # files that runners load; checks can read them


class RunOptions(Struct, frozen=True):
    """How a check's tests are to be run. A runner that has no such setting ignores it."""

    ignore_deprecations: bool = False  # old tests may use what the new code deprecates
    fail_fast: bool = False  # only whether it fails is wanted
    # Test ids and paths of test files; empty for the whole suite. A runner runs at least those that
    # are its own, and may run more, so read outcomes by id and never go by the exit status.
    only: tuple[str, ...] = ()
    skip_linters: bool = False
    timeout: float | None = None  # in place of the config's


DEFAULT_OPTIONS = RunOptions()


class Commands(Protocol):
    """What a project's checks start, followed through scripts, make and package.json."""

    words: set[str]
    modules: set[str]
    package_scripts: set[str]

    def starts(self, program: str) -> list[tuple[str, ...]]: ...

    def mentions(self, text: str) -> bool: ...

    def may_start(self, tools: Iterable[str]) -> list[str]: ...


Sections = dict[str, object]  # the parts of a file that configure the checks, by name
SectionReader = Callable[[str, Commands], Sections]


class Runner:
    name: str  # in reports
    language: str  # names the check that `init` writes

    suffixes: tuple[str, ...] = ()  # of its source files
    line_end = r"\r\n"  # what besides "\n" ends a line, and so a comment

    # Globs, with spaces between them.
    test_files = ""  # files that hold test cases
    test_data = ""  # files that those rely on
    protected_files = ""  # the runner's settings, and what it loads unasked
    build_scripts = ""  # code that builds the project or starts its tests
    tool_files: Mapping[str, str] = {}  # protected only where a check starts that tool

    # Programs' names, with spaces between them.
    test_programs = ""  # those that take test files as arguments
    other_programs = ""  # those that run tests in some other way
    linters = ""

    # Regular expressions for its own names, matched within one identifier or string.
    suspicious: Mapping[str, str] = {}  # in any code, by what such code does
    suspicious_in_source: Mapping[str, str] = {}  # outside the tests only

    config_files: Mapping[str, SectionReader] = {}  # by name; only some parts are protected
    caches: Mapping[str, str] = {}  # each variable, and where the cache is without it

    report_pipe: str | None = None  # where it is told to write its results, in the report folder
    has_unique_ids = False

    def report_options(self, pipe: Path, commands: Commands, options: RunOptions) -> dict[str, str]:
        """Return what to add to environment variables, for a run that reports to `pipe`.

        The pipe's folder is the run's own, so files that a hook needs may be written there.
        """
        return {}

    def read_results(self, data: bytes) -> Iterable[Results]:
        """Parse all that was written to its pipe, with one result for each time it was started."""
        return read_junit_xml(data)

    def expects_report(self, commands: Commands) -> bool:
        """Whether the commands start it in such a way that a report must come."""
        return False

    def builds(self, words: Sequence[str], read: Callable[[str], str]) -> bool:
        """Whether this command, though it starts one of its `linters`, writes what tests run."""
        return False

    def reports_on(self, path: str) -> bool:
        return path.endswith(self.suffixes)

    def test_id(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        """Return an id that is the same in every checkout, and that the runner accepts."""
        return "::".join(filter(None, [case.classname, case.name]))

    def test_file(self, case: ReportedCase, is_file: Callable[[str], bool]) -> str:
        """Return the path of the file that holds a test, or "" if it is not known."""
        return case.file

    def section_reader(self, path: str) -> SectionReader | None:
        return self.config_files.get(posixpath.basename(path).lower())

    def configured_test_files(self, read: Callable[[str], str]) -> Sequence[str]:
        """Return more globs for `test_files`, from the project's own settings."""
        return ()

    def doctests(self, text: str) -> list[tuple[str, str]]:
        """List each example with the output that it expects."""
        return []

    def shadowed_module(
        self, path: str, has_folder: Callable[[str], bool], commands: Commands
    ) -> str | None:
        """Name the module of the runner's own that a new file would be taken for."""
        return None

    def cache_environment(self, folder: Path, may_write: Callable[[Path], bool]) -> dict[str, str]:
        """Point each tool into `folder`, unless the operator has made its usual cache writable."""
        env = {}
        for name in self.caches:
            usual = self.usual_cache(name)
            env[name] = str(usual if may_write(usual) else folder / name.lower())
        return env

    def usual_cache(self, name: str) -> Path:
        return Path(os.path.expanduser(os.environ.get(name) or self.caches[name]))


def dig(document: Any, *keys: str) -> Any:
    """Return the value at `keys` in a parsed manifest of any shape, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def pick(document: Any, dotted_keys: Iterable[str]) -> Sections:
    return {key: dig(document, *key.split(".")) for key in dotted_keys}
