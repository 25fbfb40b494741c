"""Everything that can be found against a candidate, besides a red check.

Telling a person what was found, so that they can decide without a checkout.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from kanproof.checks.execution import CheckContext, Observations
from kanproof.git.command import readable
from kanproof.guard import suites, test_cases
from kanproof.guard.secrets import find_secrets
from kanproof.guard.static_checks import inspect
from kanproof.guard.trees import Tree
from kanproof.landing.candidates import CandidateContext
from kanproof.landing.old_tests import OldRun
from kanproof.model.evidence import (
    ABOUT_A_TEST,
    HIDDEN_CHECK,
    Candidate,
    CheckResult,
    Finding,
    Held,
    SentBack,
    format_findings,
)
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.text import clip, code_line
from kanproof.runners import junit
from kanproof.runners.junit import JUnitReport
from kanproof.runners.registry import CODE
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.util.secrets import is_secret_name


def of_files(
    rig: CheckContext, inquiry: CandidateContext, runners: Collection[str]
) -> list[Finding]:
    """What holds a hand-in whatever its checks say."""
    return [*_secrets(rig, inquiry), *inspect(inquiry.book, inquiry.new, runners)]


def of_runs(
    inquiry: CandidateContext, new: Observations, base: Observations, old: Sequence[OldRun]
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


def earlier_failures(inquiry: CandidateContext) -> Iterator[tuple[CheckResult, bool]]:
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


def not_allowed(inquiry: CandidateContext, found: Iterable[Finding]) -> list[Finding]:
    """Leave out what the card's author allowed, and what has been said already."""
    left: dict[tuple[str, str], Finding] = {}
    for finding in found:
        if finding.path is None or finding.path not in inquiry.book.may_edit:
            # A test that the old form fails has often been renamed, or fails in several old forms.
            topic = "test" if finding.rule in ABOUT_A_TEST else finding.rule
            subject, note = readable(finding.subject), readable(finding.note)
            left.setdefault((topic, subject), Finding(finding.rule, subject, note))
    return list(left.values())


def _secrets(rig: CheckContext, inquiry: CandidateContext) -> Iterator[Finding]:
    """The whole history lands, so a secret counts even if a later commit takes it out."""
    candidate = inquiry.candidate
    granted = [*rig.landing.env, *rig.config.granted_to_lanes]
    known = granted_secrets(filter(is_secret_name, allowed_environment(granted)))
    for secret in find_secrets(inquiry.git, candidate.onto, candidate.commit, known):
        yield Finding("secret", secret.path, f"{secret.kind}, on line {secret.line}")


def _lost(inquiry: CandidateContext, before: JUnitReport, after: JUnitReport) -> Iterator[Finding]:
    book, lost = inquiry.book, junit.lost(before, after)
    forgiven = junit.renumbered(lost, before, after)
    holders = {*inquiry.changed_tests, *filter(CODE.__contains__, inquiry.changed)} if lost else ()
    texts = {path: book.base.text(path) for path in holders}
    for test, fate in lost.items():
        if test not in forgiven:
            yield Finding("lost_test", test, fate, suites.file_of(test, texts))


def _doctests(inquiry: CandidateContext, base: JUnitReport) -> Iterator[Finding]:
    """These sit in the source, so their old form cannot be run against the new code."""
    book = inquiry.book
    # pytest names a module's doctests after its path, and a text file's after the file.
    holders = {part for test in base.having("passed") for part in test.split("::")[:2]}
    for path in inquiry.changed:
        is_run = path in holders or path.rpartition("/")[2] in holders
        if is_run and book.classify(path) == "source":
            examples = test_cases.changed_examples(book.base.text(path), inquiry.new.text(path))
            if examples:
                yield Finding("changed_expectation", path, f"the doctest `{examples[0]}`", path)


_COMPARED = 8
_LISTED = 200


def hold(inquiry: CandidateContext, findings: Sequence[Finding], aside: str | None) -> Held:
    """`aside` says that the checks are red as well."""
    card = inquiry.card.id
    way_on = f"`kanproof approve {card}` accepts that; `kanproof unblock {card}` sends it back."
    reason = " ".join(filter(None, ["; ".join(format_findings(findings)) + ".", aside, way_on]))
    listed = [
        f"- {clause}" for finding in findings[:_LISTED] for clause in format_findings([finding])
    ]
    if unlisted := len(findings[_LISTED:]):
        listed.append(f"- and {unlisted} more")
    pairs = list(dict.fromkeys(_comparisons(inquiry, findings[:_COMPARED])))[:_COMPARED]
    detail = clip("\n\n".join(["\n".join(listed), *pairs]), NOTE_BYTES)
    return Held(reason=reason, detail=detail, findings=tuple(findings))


def _comparisons(inquiry: CandidateContext, findings: Sequence[Finding]) -> Iterator[str]:
    base, new = inquiry.book.base, inquiry.new
    secret = {finding.subject for finding in findings if finding.rule == "secret"}
    for finding in findings:
        if finding.rule in ("secret", "flaky", "backlog") or secret:
            continue
        if finding.subject in inquiry.changed:
            yield _whole_file(finding.subject, base, new)
        elif finding.rule == "earlier_expectation":
            for suite in inquiry.earlier:
                yield from _old_and_new(inquiry, finding.subject, inquiry.tree(suite.commit))
        else:
            yield from _old_and_new(inquiry, finding.subject, base)


def _old_and_new(inquiry: CandidateContext, test: str, old: Tree) -> Iterator[str]:
    """The test itself if it has changed; else the files that it may rely on."""
    new = inquiry.new
    texts = {path: old.text(path) for path in inquiry.book.changed_tests(old, new)}
    path = suites.file_of(test, texts)
    if path and (columns := test_cases.for_test(test, texts[path], new.text(path))):
        yield f"{code_line(test.partition('[')[0])}\n{columns}"
    else:
        yield from (
            _whole_file(each, old, new) for each in ([path] if path else [*texts][:_COMPARED])
        )


def _whole_file(path: str, old: Tree, new: Tree) -> str:
    return f"{code_line(readable(path))}\n{test_cases.side_by_side(old.text(path), new.text(path))}"
