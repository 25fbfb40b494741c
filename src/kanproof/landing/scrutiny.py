"""Everything that can be found against a candidate, besides a red check."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from kanproof.judge import comparison, inline, suites
from kanproof.judge.inspection import inspect
from kanproof.judge.junit import Report
from kanproof.judge.paths import CODE
from kanproof.judge.secrets import find_secrets
from kanproof.landing.baselines import Observations
from kanproof.landing.inquiries import Inquiry
from kanproof.landing.old_tests import OldRun
from kanproof.landing.trials import Rig
from kanproof.model.evidence import HIDDEN_CHECK, Candidate, CheckResult, SentBack
from kanproof.model.findings import ABOUT_A_TEST, Finding
from kanproof.repo.git import readable
from kanproof.system.environment import allowed_environment, granted_secrets
from kanproof.system.secrets import is_secret_name


def of_files(rig: Rig, inquiry: Inquiry, runners: Collection[str]) -> list[Finding]:
    """What holds a hand-in whatever its checks say."""
    return [*_secrets(rig, inquiry), *inspect(inquiry.book, inquiry.new, runners)]


def of_runs(
    inquiry: Inquiry, new: Observations, base: Observations, old: Sequence[OldRun]
) -> Iterator[Finding]:
    """What a green run hides."""
    # A base that cannot load its tests shows which there are only once the code is mended.
    on_new_code = [run.seen for run in old if run.suite.commit == inquiry.candidate.onto]
    for check, seen in new.items():
        if check.name == HIDDEN_CHECK:
            continue
        for before in (base, *on_new_code):
            if seen.report and check in before and (report := before[check].report):
                yield from _lost(inquiry, report, seen.report)
        if check in base and (report := base[check].report):
            yield from _doctests(inquiry, report)
        usual = base[check].rewritten if check in base else ()
        for path in sorted({*seen.rewritten} - {*usual}):
            yield Finding("tampering", path, "it was rewritten while the checks ran")
    yield from inquiry.backlog


def earlier_failures(inquiry: Inquiry) -> Iterator[tuple[CheckResult, bool]]:
    """Each red check of the card's, and whether it was blamed on the files that it has now."""
    red: list[CheckResult] = []
    tree = None
    for fact in inquiry.history:
        if isinstance(fact, Candidate):
            yield from ((result, False) for result in red)
            red, tree = [], fact.tree
        elif isinstance(fact, CheckResult) and fact.result == "fail":
            red.append(fact)
        elif isinstance(fact, SentBack):
            yield from ((result, tree == inquiry.candidate.tree) for result in red)
            red = []
    yield from ((result, False) for result in red)


def not_allowed(inquiry: Inquiry, found: Iterable[Finding]) -> list[Finding]:
    """Leave out what the card's author allowed, and what has been said already."""
    left: dict[tuple[str, str], Finding] = {}
    for finding in found:
        if finding.path is None or finding.path not in inquiry.book.may_edit:
            # A test that the old form fails has often been renamed, or fails in several old forms.
            topic = "test" if finding.rule in ABOUT_A_TEST else finding.rule
            subject, note = readable(finding.subject), readable(finding.note)
            left.setdefault((topic, subject), Finding(finding.rule, subject, note))
    return list(left.values())


def _secrets(rig: Rig, inquiry: Inquiry) -> Iterator[Finding]:
    """The whole history lands, so a secret counts even if a later commit takes it out."""
    candidate = inquiry.candidate
    granted = [*rig.landing.env, *rig.config.granted_to_lanes]
    known = granted_secrets(filter(is_secret_name, allowed_environment(granted)))
    for secret in find_secrets(inquiry.git, candidate.onto, candidate.commit, known):
        yield Finding("secret", secret.path, f"{secret.kind}, on line {secret.line}")


def _lost(inquiry: Inquiry, before: Report, after: Report) -> Iterator[Finding]:
    book, lost = inquiry.book, comparison.lost(before, after)
    forgiven = comparison.renumbered(lost, before, after)
    holders = {*inquiry.changed_tests, *filter(CODE.__contains__, inquiry.changed)} if lost else ()
    texts = {path: book.base.text(path) for path in holders}
    for test, fate in lost.items():
        if test not in forgiven:
            yield Finding("lost_test", test, fate, suites.file_of(test, texts))


def _doctests(inquiry: Inquiry, base: Report) -> Iterator[Finding]:
    """These sit in the source, so their old form cannot be run against the new code."""
    book = inquiry.book
    # pytest names a module's doctests after its path, and a text file's after the file.
    holders = {part for test in base.having("passed") for part in test.split("::")[:2]}
    for path in inquiry.changed:
        is_run = path in holders or path.rpartition("/")[2] in holders
        if is_run and book.classify(path) == "source":
            examples = inline.changed_examples(book.base.text(path), inquiry.new.text(path))
            if examples:
                yield Finding("changed_expectation", path, f"the doctest `{examples[0]}`", path)
