"""Running the base's tests, and those that earlier cards replaced, against a candidate's code."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from msgspec import Struct

from kanproof.judge import cases, comparison, suites
from kanproof.judge.hidden import hidden_files
from kanproof.judge.inspection import is_reported
from kanproof.judge.junit import Report
from kanproof.judge.reach import Reach
from kanproof.judge.trees import Entry
from kanproof.landing import baselines
from kanproof.landing.baselines import Observations
from kanproof.landing.inquiries import Inquiry
from kanproof.landing.observations import Observation, runners
from kanproof.landing.trials import Rig
from kanproof.model.evidence import HIDDEN_CHECK, OWN_CHECK, Check, Suite
from kanproof.model.findings import Finding, Rule
from kanproof.repo import versions
from kanproof.repo.git import some_of


class OldRun(Struct, frozen=True):
    suite: Suite
    seen: Observations


def run_suites(rig: Rig, inquiry: Inquiry) -> list[OldRun]:
    """Each suite that differs from the candidate's own tests, the base's first."""
    candidate = inquiry.candidate
    on_base = Suite(candidate.onto, tuple(inquiry.allowed_tests))
    runs = (
        (suite, _run(rig, inquiry, candidate.commit, suite))
        for suite in (on_base, *inquiry.earlier)
    )
    return [OldRun(suite, seen) for suite, seen in runs if seen]


def findings(
    rig: Rig, inquiry: Inquiry, runs: Sequence[OldRun], new: Observations, base: Observations
) -> Iterator[Finding]:
    for run in runs:
        if run.suite.commit == inquiry.candidate.onto:
            yield from _against_base(inquiry, run.seen, new, base)
        else:
            before = _run(rig, inquiry, inquiry.candidate.onto, run.suite) or base
            yield from _against_earlier(inquiry, run, before, new, base)


def _run(rig: Rig, inquiry: Inquiry, code: str, suite: Suite) -> Observations:
    """Nothing, if the commit has just these tests already."""
    book = inquiry.book
    edits = suites.overlay(
        book, inquiry.tree(code), inquiry.tree(suite.commit), excused=suite.excused
    )
    with_hidden = suite.commit == inquiry.candidate.onto and _edits_hidden_tests(inquiry)
    checks = [
        check
        for check in inquiry.candidate.checks
        if (with_hidden or check.name != HIDDEN_CHECK)
        and not Reach(book.base, [check.command]).is_static
    ]
    if not (edits and checks):
        return {}
    plain = {p: (e.mode, e.blob) if isinstance(e, Entry) else e for p, e in edits.items()}
    return baselines.recall(rig, versions.variant(inquiry.git, code, plain), checks, lenient=True)


def _edits_hidden_tests(inquiry: Inquiry) -> bool:
    """A hidden check may name committed tests, which no other check runs."""
    files = hidden_files(inquiry.card.hidden_check or "", inquiry.git.folder)
    return any(path in inquiry.book.base for path in files.among(inquiry.changed_tests))


def _against_base(
    inquiry: Inquiry, old: Observations, new: Observations, base: Observations
) -> Iterator[Finding]:
    unreported = _any_unreported(inquiry, inquiry.changed_tests, new)
    for check, seen in old.items():
        report = check.name != HIDDEN_CHECK and check in new and new[check].report
        was = base.get(check)
        failing: dict[str, str] = {}
        if report:
            before, after = _report(was), _report(seen)
            failing = _broken(before, after) | comparison.weakened(before, after, report)
            yield from (Finding("changed_expectation", *each) for each in failing.items())
        by_status = not report or (unreported and was and was.exited_zero)
        if by_status and not (seen.exited_zero or failing or _awaits_its_test(inquiry, check, was)):
            yield _whole_check("changed_expectation", check, inquiry.changed_tests)


def _against_earlier(
    inquiry: Inquiry, run: OldRun, before: Observations, new: Observations, base: Observations
) -> Iterator[Finding]:
    """What fails on the base too has lapsed: it took a person to land the change that broke it."""
    for check, seen in run.seen.items():
        was = before.get(check)
        failing = _broken(_report(was), _report(seen))
        if check in new and check in base:  # but a test that was red is not mended by rewriting it
            weakened = comparison.weakened(Report(), _report(seen), _report(new[check]))
            failing |= {test: weakened[test] for test in base[check].failures if test in weakened}
        for test, fate in failing.items():
            if test not in run.suite.excused:
                yield Finding("earlier_expectation", test, fate)
        if not (failing or seen.exited_zero) and (was is None or was.exited_zero):
            files = inquiry.book.changed_tests(inquiry.tree(run.suite.commit), inquiry.new)
            if not seen.report or _any_unreported(inquiry, files, new):
                yield _whole_check("earlier_expectation", check, files)


def _any_unreported(inquiry: Inquiry, paths: Sequence[str], new: Observations) -> bool:
    reporting = runners(new.values())
    return not all(is_reported(inquiry.book, path, reporting) for path in paths)


def _awaits_its_test(inquiry: Inquiry, check: Check, on_base: Observation | None) -> bool:
    """A card's check may name a test that the card is to write, which the base's tests lack."""
    book, paths = inquiry.book, inquiry.changed_tests
    texts = ((book.tests_in(book.base, p), book.tests_in(inquiry.new, p)) for p in paths)
    return (
        check.name == OWN_CHECK
        and not (on_base and on_base.exited_zero)
        and any(part in check.command for path in paths for part in _name_parts(path))
        and not any(cases.disturbed(*pair) for pair in texts)
    )


def _name_parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(path).stem, *PurePosixPath(path).parts[:-1]


def _broken(before: Report, after: Report) -> dict[str, str]:
    broken = comparison.broken(before, after)
    forgiven = comparison.renumbered(broken, before, after)
    return {test: fate for test, fate in broken.items() if test not in forgiven}


def _report(seen: Observation | None) -> Report:
    return (seen and seen.report) or Report()


def _whole_check(rule: Rule, check: Check, files: list[str]) -> Finding:
    name = "its hidden check" if check.name == HIDDEN_CHECK else f"`{check.command}`"
    return Finding(rule, some_of(files), f"{name} fails")
