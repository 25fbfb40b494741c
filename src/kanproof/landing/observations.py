"""What one run of a check showed, and whether that is green."""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from kanproof.judge import comparison
from kanproof.judge.junit import Report
from kanproof.model.evidence import HIDDEN_CHECK, CheckResult, Tally


class Observation(Struct, frozen=True):
    """Until it is graded, its result goes by the exit status alone."""

    result: CheckResult
    report: Report | None = None
    promised: bool = False  # the command itself starts a runner that reports
    rewritten: tuple[str, ...] = ()  # tests and scripts that were written to while it ran

    @property
    def exited_zero(self) -> bool:
        return self.result.exit_code == 0

    @property
    def failures(self) -> list[str]:
        return self.report.having("failed") if self.report else []


def grade(seen: Observation, base: Observation | None, known: Collection[str] = ()) -> CheckResult:
    """A pass needs a whole report, where there should be one, and no failure that is not known."""
    result, report = seen.result, seen.report
    if result.result == "could_not_run" or result.timed_out:
        return result
    # A runner that passes on the base without reporting has been told to report elsewhere.
    promised = seen.promised and not (base and base.exited_zero)
    fault = comparison.fault(report, base.report if base else None, promised=promised, known=known)
    as_on_base = bool(seen.failures and base and base.result.exit_code == result.exit_code)
    is_green = not fault and (seen.exited_zero or as_on_base)
    result = replace(result, result="pass" if is_green else "fail")
    if result.check.name == HIDDEN_CHECK:
        return replace(result, output="")
    fault = fault if report or seen.exited_zero else None  # a crash explains itself
    return replace(result, fault=fault, tests=report and _tally(report))


def runners(observations: Iterable[Observation]) -> set[str]:
    """Those that reported. A hidden check's does not speak for the project's tests."""
    shown = [seen for seen in observations if seen.result.check.name != HIDDEN_CHECK]
    return {runner for seen in shown if seen.report for runner in seen.report.runners}


def _tally(report: Report) -> Tally:
    return Tally(*(len(report.having(outcome)) for outcome in ("passed", "skipped", "failed")))
