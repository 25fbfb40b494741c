"""Collects the test report of a check's run, grades the run, and describes a failure."""

import os
import re
import select
import stat
import threading
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.trees import Tree
from kanproof.model.checker import describe_check
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check, CheckResult, Tally
from kanproof.model.limits import REPORT_BYTES, format_duration
from kanproof.model.text import one_line
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.runners.junit import ANY_RUNNER, JUnitReport, read_report
from kanproof.runners.linters import skipping_variables
from kanproof.runners.registry import BY_NAME, RUNNERS

_CHUNK = 65536
# Blank lines, and what installers print after the cause.
_NOISE = r"\s*($|\[notice]|note:|hint:|npm notice|npm \S+ A complete log)"


class CheckRun(Struct, frozen=True):
    """One run of a check. Until `result_of` is applied, its result is only the exit status."""

    result: CheckResult
    report: JUnitReport | None = None
    expects_report: bool = False  # the command itself starts a runner that reports
    rewritten: tuple[str, ...] = ()  # tests and scripts that were written to while it ran

    @property
    def exited_zero(self) -> bool:
        return self.result.exit_code == 0

    @property
    def failures(self) -> list[str]:
        return self.report.having("failed") if self.report else []


def result_of(run: CheckRun, base: CheckRun | None, known: Collection[str] = ()) -> CheckResult:
    """Decide whether a run passed, given the same check's run on the base.

    A pass needs a complete report, where one is expected, and no failure outside `known`.
    """
    result, report = run.result, run.report
    if result.result == "could_not_run" or result.was_stopped:
        return result
    # A runner that passes on the base without reporting has been told to report elsewhere.
    expected = run.expects_report and not (base and base.exited_zero)
    fault = junit.fault(report, base.report if base else None, expects_report=expected, known=known)
    as_on_base = bool(run.failures and base and base.result.exit_code == result.exit_code)
    is_green = not fault and (run.exited_zero or as_on_base)
    result = replace(result, result="pass" if is_green else "fail")
    if result.check.name == HIDDEN_CHECK:
        return replace(result, output="")
    fault = fault if report or run.exited_zero else None  # a crash explains itself
    return replace(result, fault=fault, tests=report and _tally(report))


def how_it_ended(result: CheckResult) -> str:
    """Describe a check or set-up that did not pass, as a phrase such as "could not run"."""
    if result.overrun:
        return f"was stopped {result.overrun}"
    if result.timed_out:
        return f"was stopped after {format_duration(result.seconds)}"
    if result.fault:
        return f"{'exited 0, but' if result.exit_code == 0 else 'failed, and'} {result.fault}"
    return "failed" if result.result == "fail" else "could not run"


def describe_failure(result: CheckResult) -> str:
    """Name the check and say how it failed, as the start of a sentence."""
    subject = describe_check(result.check)
    return f"{subject[0].upper()}{subject[1:]} {how_it_ended(result)}"


def last_output_line(result: CheckResult) -> str:
    """Return the last informative line of output, in brackets, to go in a sentence."""
    lines = [line for line in result.output.splitlines() if not re.match(_NOISE, line)]
    return f" ({one_line(lines[-1], 160)})" if lines else ""


def runners(runs: Iterable[CheckRun]) -> set[str]:
    """Return the test runners that reported, leaving out those of a hidden check."""
    shown = [run for run in runs if run.result.check.name != HIDDEN_CHECK]
    return {runner for run in shown if run.report for runner in run.report.runners}


def builds(runs: Iterable[CheckRun], base: Tree) -> list[Check]:
    """Return the checks that may build what later ones need, as they neither test nor lint."""
    unreported = (run.result.check for run in runs if not run.report)
    return [
        check
        for check in unreported
        if check.name != OWN_CHECK and not CommandFiles(base, [check.command]).is_static
    ]


def expects_report(command_files: CommandFiles) -> bool:
    """Does the command start a runner whose report we take?"""
    return any(runner.expects_report(command_files) for runner in RUNNERS)


class Collector:
    """Takes the reports of one run of a check, in `folder`, which the check must be able to write.

    Known runners write to named pipes. So a runner that is started twice reports twice, and
    nothing that runs after it can take back what it said.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "junit.xml"
        self._pipes = {each.name: folder / each.report_pipe for each in RUNNERS if each.report_pipe}
        self._written = {runner: bytearray() for runner in self._pipes}

    def variables(
        self, env: dict[str, str], command_files: CommandFiles, options: RunOptions
    ) -> dict[str, str]:
        """Return the variables to add to `env` so that test runners write their reports here."""
        added = {"KANPROOF_JUNIT": str(self._file)}
        wanted = [
            BY_NAME[runner].report_options(pipe, command_files, options)
            for runner, pipe in self._pipes.items()
        ]
        if options.skip_linters:
            folder = self._file.with_name("linters")
            wanted.append(skipping_variables(folder, command_files, env.get("PATH")))
            if options.only and command_files.goals:  # make goes on after a linter of any name
                wanted.append({"MAKEFLAGS": "-i"})
        for name, value in (each for variables in wanted for each in variables.items()):
            added[name] = _extended(name, (env | added).get(name, ""), value)
        return added

    def __enter__(self) -> Self:
        self._runners = {_open_pipe(path): runner for runner, path in self._pipes.items()}
        self._stop, self._stop_writer = os.pipe()
        self._reader = threading.Thread(target=self._drain, daemon=True)
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._stop_writer)
        self._reader.join()
        for descriptor in (self._stop, *self._runners):
            os.close(descriptor)

    def report(self, root: Path, secrets: Sequence[str] = ()) -> JUnitReport | None:
        """Parse what was collected. Call it after the `with` block has ended."""
        written = {runner: bytes(data) for runner, data in self._written.items()}
        return read_report(written | {ANY_RUNNER: _read_plain_file(self._file)}, root, secrets)

    def _drain(self) -> None:
        while True:
            ready = select.select([*self._runners, self._stop], [], [])[0]
            if ready == [self._stop]:
                return
            for pipe in self._runners.keys() & ready:
                self._read_pipe(pipe)

    def _read_pipe(self, pipe: int) -> None:
        kept = self._written[self._runners[pipe]]
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:  # the check read it first, which leaves its report short
            return
        if len(kept) <= REPORT_BYTES:
            kept += data


def _extended(name: str, present: str, value: str) -> str:
    """Put a folder first on a search path, or flags after those that a variable already has."""
    if not present:
        return value
    return f"{value}{os.pathsep}{present}" if name.endswith("PATH") else f"{present} {value}"


def _tally(report: JUnitReport) -> Tally:
    return Tally(*(len(report.having(outcome)) for outcome in ("passed", "skipped", "failed")))


def _open_pipe(path: Path) -> int:
    """Make a named pipe and open it read-write, so that it stays open between runners."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


def _read_plain_file(path: Path) -> bytes:
    """Read a regular file only: a link could lead the host to a file that the check cannot read."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return b""
        with path.open("rb") as file:
            return file.read(REPORT_BYTES + 1)
    except OSError:
        return b""
