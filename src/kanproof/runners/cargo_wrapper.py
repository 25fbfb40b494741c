"""Stands in for `cargo` in a check, and reads each test's result from what `cargo test` prints.

Stable Rust has no other form of results. A test's id is `src/sums.rs::sums::tests::adds`, and a
doctest's is `src/sums.rs::sums::add (doctest 1)`, which counts the item's examples and not lines.
A target that does not build, or has a harness of its own, is one case, named by its file.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.runners import wrapping
from kanproof.runners.base import RunOptions
from kanproof.runners.results import Outcome, ReportedCase
from kanproof.runners.wrapping import Process, Report, show

_TAKE_A_VALUE = {"--color", "--config", "-C", "-Z"}  # of the flags before the subcommand
_QUIET = {"-q", "--quiet", "--format=terse"}  # these would print a dot in place of each name
_OTHER_OUTPUT = {"--no-run", "--list", "-h", "--help", "--message-format", "--format"}
_NO_TEST = "no-test-was-chosen"

_COLOUR = re.compile(r"\x1b(\[[\d;]*m|\(B)")
_BINARY = re.compile(r"\s+Running .*/([^/\s]+-[0-9a-f]{16})\b")
_DOCTESTS = re.compile(r"\s+Doc-tests (\S+)$")
_TARGET_FAILED = re.compile(r"error: (doc)?test failed, to rerun")
_START = re.compile(r"running (\d+) tests?$")
_END = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored; (\d+) measured")
_NAME = r"(?P<name>[\w:#]+|\S[^\n]{0,500}? - [^\n]{0,500}?\(line \d+\))"
# Output that is not captured may come before a result on its line, or in the middle of it.
_RESULT = re.compile(
    rf"test {_NAME}(?: - (?P<mode>[a-z ]+))? \.\.\. (?P<rest>ignored.*|FAILED|ok)?"
)
_LISTED = re.compile(rf"{_NAME}: test$")
_FAILURE_OUTPUT = re.compile(r"---- (.+) stdout ----$")
_DOCTEST = re.compile(r"(?P<path>.+?) - (?P<item>.*?) ?\(line (?P<line>\d+)\)")
_NO_REASON = re.compile(r"$|thread .* panicked at .*:$|Test executable failed|std(out|err):$")
_OPERAND = re.compile(r"(left|right): ")


class _Built(Struct):
    name: str = ""
    src_path: str = ""
    doctest: bool = False


class _Diagnostic(Struct):
    level: str
    message: str
    rendered: str | None = None


class _Message(Struct):
    """One line of `--message-format=json`."""

    reason: str
    target: _Built = msgspec.field(default_factory=_Built)
    executable: str | None = None
    message: _Diagnostic | None = None


class _Target:
    """What one test binary, or one library's doctests, has printed so far."""

    def __init__(self, root: Path) -> None:
        self.root = root  # the crate's first source file
        self.outcomes: dict[str, Outcome] = {}
        self.modes: dict[str, str] = {}
        self.said: dict[str, list[str]] = defaultdict(list)  # by test
        self.failure: str | None = None  # of the target as a whole
        self.awaited: int | None = None  # how many tests the harness has yet to sum up
        self.has_harness = False
        self._unconfirmed: set[str] = set()  # named with no outcome, which the summary then gives
        self._in_failures = False
        self._speaker = ""

    def take(self, line: str) -> None:
        if self.awaited is None:
            self._take_between_runs(line)
        elif (end := _END.match(line)) and sum(map(int, end.groups())) == self.awaited:
            self.awaited, self._in_failures, self._speaker = None, False, ""
            self._unconfirmed.clear()
        elif line in ("failures:", "successes:"):
            self._in_failures, self._speaker = line == "failures:", ""
        elif heading := _FAILURE_OUTPUT.match(line):
            self._speaker = heading[1]
        elif self._speaker:
            self.said[self._speaker].append(line.strip())
        elif self._in_failures and line.strip() in self.outcomes:
            self.outcomes[line.strip()] = "failed"
        else:
            for result in _RESULT.finditer(line):
                self._take_result(result["name"], result["mode"], result["rest"] or "")

    def cases(self) -> Iterator[ReportedCase]:
        for name, (file, test) in self.ids().items():
            outcome = "failed" if name in self._unconfirmed else self.outcomes[name]
            message = "" if outcome == "passed" else _reason(self.said[name])
            yield ReportedCase(
                classname=str(file), name=test, file=str(file), outcome=outcome, message=message
            )
        root = str(self.root)
        if self.failure and "failed" not in self.outcomes.values():
            yield ReportedCase(name=root, file=root, outcome="failed", message=self.failure)
        elif not self.has_harness:
            yield ReportedCase(name=root, file=root)

    def ids(self) -> dict[str, tuple[Path, str]]:
        """Map the harness's name for each test to its file, and a name that holds no line."""
        doctests = [found for name in self.outcomes if (found := _DOCTEST.fullmatch(name))]
        ids = {name: (self._module_file(name), name) for name in self.outcomes if " " not in name}
        seen: Counter[tuple[str, str]] = Counter()
        for found in sorted(doctests, key=lambda found: int(found["line"])):
            path, item = found["path"], found["item"]
            seen[path, item] += 1
            # An example that is only compiled proves less, so it is not the test that it was.
            mode = ", not run" if self.modes.get(found[0]) == "compile" else ""
            file = next(wrapping.find_upward(path, self.root.parent), self.root)
            ids[found[0]] = file, f"{item} (doctest {seen[path, item]}{mode})".lstrip()
        return ids

    def _take_between_runs(self, line: str) -> None:
        if start := _START.match(line):
            self.awaited, self.has_harness = int(start[1]), True
        elif listed := _LISTED.match(line):
            self.outcomes[listed["name"]] = "skipped"

    def _take_result(self, name: str, mode: str | None, rest: str) -> None:
        self.modes[name] = mode or ""
        if rest.startswith("ignored"):
            self.outcomes[name] = "skipped"
            self.said[name].append(rest.removeprefix("ignored").lstrip(", "))
        else:
            self.outcomes.setdefault(name, "failed" if rest == "FAILED" else "passed")
        if not rest:
            self._unconfirmed.add(name)

    def _module_file(self, name: str) -> Path:
        """Follow a test's modules for as long as each has a file of its own."""
        file, folder = self.root, self.root.parent
        for module in name.replace("r#", "").split("::")[:-1]:
            folder /= module
            file = next(
                filter(os.path.isfile, [folder.with_suffix(".rs"), folder / "mod.rs"]), file
            )
        return file


def runs_tests(arguments: list[str]) -> bool:
    flags = {word.partition("=")[0] for word in arguments if word not in _QUIET}
    return _subcommand(arguments) in ("test", "t") and not flags & _OTHER_OUTPUT


def run_tests(arguments: list[str], options: RunOptions, report: Report) -> int:
    words = [word for word in arguments if word not in _QUIET]
    split = words.index("--") if "--" in words else len(words)
    cargo, harness = ["cargo", *words[:split], "--message-format=json"], words[split + 1 :]
    if not options.fail_fast and "--no-fail-fast" not in cargo:
        cargo.append("--no-fail-fast")
    os.environ["CARGO_TERM_QUIET"] = "false"
    if options.only:
        harness += _filters([*cargo, "--", *harness, "--list"], options.only)
    process = Process([*cargo, "--", *harness], with_stderr=True)
    for target in _follow(process, is_shown=True):
        for case in target.cases():
            report.add(case)
        if target.awaited is not None:
            report.cut_short()
    return process.status()


def _follow(process: Process, *, is_shown: bool) -> list[_Target]:
    """Split cargo's output by target, and print it as it would be without JSON."""
    roots: dict[str, Path] = {}  # by the name of a test binary, or of a library
    targets: list[_Target] = []
    for line in process.lines():
        text = _COLOUR.sub("", line).rstrip("\r\n")
        message = None if targets and targets[-1].has_harness else _message(text)
        if message:
            built, said = message.target, message.message
            line = (said and said.rendered) or ""
            if said and said.level == "error":
                targets.append(_Target(Path(built.src_path)))
                targets[-1].failure = targets[0].failure or said.message
            if message.executable:
                roots[os.path.basename(message.executable)] = Path(built.src_path)
            if built.doctest:
                roots[built.name.replace("-", "_")] = Path(built.src_path)
        elif root := roots.get(_announced(text)):
            targets.append(_Target(root))
            targets[-1].has_harness = bool(_DOCTESTS.match(text))
        elif targets and _TARGET_FAILED.match(text):
            targets[-1].failure = text
        elif targets:
            targets[-1].take(text)
        if is_shown:
            show(line)
    return targets


def _filters(list_command: list[str], only: Sequence[str]) -> list[str]:
    """Return the words that select the chosen tests. Each also selects names that contain it."""
    chosen: dict[Path, set[str]] = defaultdict(set)
    for path, _, test in (entry.partition("::") for entry in only):
        for file in wrapping.find_upward(path, Path.cwd()):
            chosen[file].add(test.replace(", not run)", ")"))
    process = Process(list_command, with_stderr=True)
    filters = set()
    for target in _follow(process, is_shown=False):
        for name, (file, test) in target.ids().items():
            if chosen[file] & {test, ""} or "" in chosen[target.root]:
                # rustdoc splits a filter at its spaces.
                doctest = _DOCTEST.fullmatch(name)
                filters.add((doctest["item"] or doctest["path"]).split()[0] if doctest else name)
    return [] if process.status() else sorted(filters) or [_NO_TEST]


def _subcommand(arguments: list[str]) -> str | None:
    for before, word in zip(["", *arguments], arguments, strict=False):
        if not word.startswith(("-", "+")) and before not in _TAKE_A_VALUE:
            return word
    return None


def _message(line: str) -> _Message | None:
    try:
        return msgspec.json.decode(line, type=_Message)
    except ValueError:
        return None


def _announced(line: str) -> str:
    """Return the name of the test binary or library that this line says is next, if any."""
    if binary := _BINARY.match(line):
        return binary[1]
    doctests = _DOCTESTS.match(line)
    return doctests[1].replace("-", "_") if doctests else ""


def _reason(said: list[str]) -> str:
    """Return a panic's message, with both sides of a failed comparison."""
    panic = next((at for at, line in enumerate(said) if " panicked at " in line), 0)
    lines = [line for line in said[panic:] if not _NO_REASON.match(line)]
    return ", ".join([*lines[:1], *filter(_OPERAND.match, lines[1:3])])


if __name__ == "__main__":
    wrapping.main(runs_tests, run_tests)
