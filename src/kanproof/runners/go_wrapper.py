"""Stands in for `go` in a check: runs `go test -json`, and prints what `go test` would have.

A test's id is `calc_test.go::TestAdd`, and a subtest's is `calc_test.go::TestAdd[zero]`. Where a
package fails and none of its tests does, as when it does not build, each test file fails.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.runners import wrapping
from kanproof.runners.base import RunOptions
from kanproof.runners.results import Outcome, ReportedCase
from kanproof.runners.wrapping import Process, Report, show

_OUTCOMES: dict[str, Outcome] = {"pass": "passed", "skip": "skipped", "fail": "failed"}
_KINDS = ("Test", "Example", "Fuzz")
_FUNCTION = re.compile(r"(?m)^\s*func\s+((?:Test|Example|Fuzz)\w*)\s*\(")
_RUNS_NO_TESTS = {"c", "n", "list", "h", "help"}
_BUILD_FAILED = re.compile(r"FAIL\s+(\S+) \[(build|setup) failed]")  # not an event before Go 1.24
_PROGRESS = re.compile(r"=== (RUN|PAUSE|CONT|NAME) ")
_NO_REASON = re.compile(r"\s*(=== |--- |# |(PASS|FAIL)\b|ok  \t|$)")
_LONGEST_PATTERN = 100_000  # Linux takes no argument over 128 KiB


class _Event(Struct, rename="pascal"):
    action: str
    package: str = ""
    test: str = ""
    output: str = ""
    import_path: str = ""  # of what is being built
    failed_build: str = ""


class _Listed(Struct, rename="pascal"):
    """A package as `go list` describes it."""

    import_path: str
    dir: str = ""
    test_go_files: list[str] = []
    x_test_go_files: list[str] = []

    def test_files(self) -> list[Path]:
        """List the files that build by default first, then those that need a tag."""
        folder = Path(self.dir)
        usual = [folder / name for name in (*self.test_go_files, *self.x_test_go_files)]
        return list(dict.fromkeys([*usual, *sorted(folder.glob("*_test.go"))]))


class _Package:
    """What one package's tests have done so far."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.running: dict[str, None] = {}
        self.output: dict[str, list[str]] = defaultdict(list)  # by test; its own is under ""
        self.has_verdict = False  # the test binary came to its closing PASS or FAIL
        self.has_failed = False
        self.has_ended = False

    def take(self, event: _Event) -> None:
        test = event.test
        if event.action == "output":
            self.output[test].append(event.output)
            self.has_verdict |= not test and event.output in ("PASS\n", "FAIL\n")
        elif event.action == "run" and test.startswith(_KINDS):
            self.running[test] = None
        elif event.action in _OUTCOMES and (not test or self._was_abandoned(test)):
            self.has_ended, self.has_failed = True, event.action == "fail"
        elif event.action in _OUTCOMES and test in self.running:
            del self.running[test]
            if self.outcomes.get(test) != "failed":  # -count repeats it
                self.outcomes[test] = _OUTCOMES[event.action]

    def is_cut_short(self) -> bool:
        return bool(self.running or (self.outcomes and not self.has_verdict))

    def failure_log(self) -> Iterator[str]:
        """Yield the output of each test that failed or never ended, under its heading."""
        for test, lines in self.output.items():
            if test and (test in self.running or self.outcomes.get(test) in ("failed", None)):
                shown = [line for line in lines if not _PROGRESS.match(line)]
                if test in self.running:
                    yield f"--- FAIL: {test} (it never ended)\n"
                yield from sorted(shown, key=lambda line: not line.startswith("--- FAIL"))

    def cases(self, files: Sequence[Path]) -> Iterator[ReportedCase]:
        holders = {name: file for file in reversed(files) for name in _functions(file)}
        outcomes = self.outcomes | dict.fromkeys(self.running, _OUTCOMES["fail"])
        for test, outcome in outcomes.items():
            function, _, subtest = test.partition("/")
            file = str(holders.get(function, ""))
            yield ReportedCase(
                classname=file,
                name=f"{function}[{subtest}]" if subtest else function,
                file=file,
                outcome=outcome,
                message="" if outcome == "passed" else self._reason(test),
            )
        if self.has_failed and "failed" not in outcomes.values():
            for file in map(str, files):
                yield ReportedCase(name=file, file=file, outcome="failed", message=self._reason(""))

    def _was_abandoned(self, test: str) -> bool:
        """If the process exits 0 during a test, Go gives the package's `pass` that test's name."""
        heading = re.compile(rf"--- (PASS|FAIL|SKIP): {re.escape(test)} ")
        return test in self.running and not any(map(heading.search, self.output[test]))

    def _reason(self, test: str) -> str:
        """Return its panic, or the first thing that it said, or that one of its subtests said."""
        lines = sorted(self.output[test], key=lambda line: not line.startswith("panic: "))
        said = (line for line in lines if not _NO_REASON.match(line))
        failed_below = (
            self._reason(other)
            for other, outcome in self.outcomes.items()
            if outcome == "failed" and other.startswith(f"{test}/")
        )
        return next(said, "").strip() or next(failed_below, "")


def runs_tests(arguments: list[str]) -> bool:
    command = _without_folder(arguments)[1]
    flags = _flags(command)
    return (
        command[:1] == ["test"] and not flags.keys() & _RUNS_NO_TESTS and flags.get("run") != "^$"
    )


def run_tests(arguments: list[str], options: RunOptions, report: Report) -> int:
    folder, (_, *given) = _without_folder(arguments)
    go, flags = ["go", *(["-C", folder] if folder else [])], _flags(given)
    if options.only and "run" not in flags:
        given = _selecting(go, given, options.only, Path(folder).resolve())
    # A cached result is no run, and the check's own flags come later, so they win.
    added = ["-json", *([] if "count" in flags else ["-count=1"])]
    added += ["-failfast"] if options.fail_fast else []
    process = Process([*go, "test", *added, *given])
    packages = _follow(process, flags)
    listed = {each.import_path: each for each in _list(go, list(packages))}
    for name, package in packages.items():
        # Files that the command names make up a package that cannot be listed.
        named = [Path(folder, word).resolve() for word in given if word.endswith("_test.go")]
        for case in package.cases(listed[name].test_files() if name in listed else named):
            report.add(case)
        if package.is_cut_short():
            report.cut_short()
    return process.status()


def _follow(process: Process, flags: dict[str, str]) -> dict[str, _Package]:
    """Read the events, and print them in the form that the command asked for."""
    packages: dict[str, _Package] = defaultdict(_Package)
    build_output: dict[str, list[str]] = defaultdict(list)
    for line in process.lines():
        try:
            event = msgspec.json.decode(line, type=_Event)
        except ValueError:
            show(line)
            if failed := _BUILD_FAILED.match(line):
                packages[failed[1]].take(_Event("output", output=f"{failed[2]} failed"))
                packages[failed[1]].take(_Event("fail"))
            continue
        if event.package:
            package = packages[event.package]
            package.take(event)
            package.output[""] += build_output.get(event.failed_build, [])
        else:
            build_output[event.import_path].append(event.output)
        if "json" in flags:
            show(line)
        elif flags.keys() & {"v", "bench", "fuzz"} or not event.package:
            show(event.output)
        elif package.has_ended:
            own = [text for text in package.output[""] if text != "PASS\n"]
            built = build_output.get(event.failed_build, [])
            show("".join([*package.failure_log(), *own[: len(own) - len(built)]]))
    return packages


def _selecting(go: list[str], given: list[str], only: Sequence[str], folder: Path) -> list[str]:
    """Narrow the arguments to the chosen tests. A subtest runs with the rest of its test."""
    names: set[str] = set()
    folders: set[str] = set()
    for path, _, test in (entry.partition("::") for entry in only):
        for file in wrapping.find_upward(path, folder) if path.endswith("_test.go") else ():
            names.update([test.partition("[")[0]] if test else _functions(file))
            folders.add(str(file.parent))
    pattern = "|".join(map(re.escape, sorted(names)))
    if len(pattern.encode()) > _LONGEST_PATTERN:
        return given
    if given[-1:] == ["./..."] and not {"-coverpkg", "-args"} & {*given}:
        # The other packages need not be built. One that needs a build tag is not listed.
        chosen = [each.import_path for each in _list(go, ["./..."]) if each.dir in folders]
        if chosen and len(chosen) == len(folders):
            given = [*given[:-1], *chosen]
    return [f"-run=^({pattern})$", *given]


def _list(go: list[str], packages: list[str]) -> list[_Listed]:
    if not packages:
        return []
    output = "".join(Process([*go, "list", "-e", "-json", *packages]).lines())
    documents = re.findall(r"(?ms)^\{$.*?^\}$", output)
    listed = (msgspec.json.decode(each, type=_Listed) for each in documents)
    return [each for each in listed if each.dir]


def _functions(file: Path) -> list[str]:
    try:
        return _FUNCTION.findall(file.read_text(errors="replace"))
    except OSError:
        return []


def _without_folder(arguments: list[str]) -> tuple[str, list[str]]:
    """Take out `-C FOLDER`, which Go accepts only just before or after the subcommand."""
    for at, word in enumerate(arguments[:2]):
        if word == "-C" and arguments[at + 1 :]:
            return arguments[at + 1], arguments[:at] + arguments[at + 2 :]
        if word.startswith("-C="):
            return word.removeprefix("-C="), arguments[:at] + arguments[at + 1 :]
    return "", arguments


def _flags(arguments: list[str]) -> dict[str, str]:
    """Map each flag that is in force to the word that would be its value."""
    words = [*os.environ.get("GOFLAGS", "").split(), *arguments]
    words = words[: words.index("-args")] if "-args" in words else words
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").removeprefix("test.").partition("=")
            flags[name] = value if has_value else following
    return {name: value for name, value in flags.items() if value != "false"}


if __name__ == "__main__":
    wrapping.main(runs_tests, run_tests)
