"""Telling a person what was found, so that they can decide without a checkout."""

from collections.abc import Iterator, Sequence

from kanproof.judge import expectations, suites
from kanproof.judge.trees import Tree
from kanproof.landing.inquiries import Inquiry
from kanproof.model.evidence import Held
from kanproof.model.findings import Finding, spell_findings
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.text import clip, code_line
from kanproof.repo.git import readable

_COMPARED = 8
_LISTED = 200


def hold(inquiry: Inquiry, findings: Sequence[Finding], aside: str | None) -> Held:
    """`aside` says that the checks are red as well."""
    card = inquiry.card.id
    way_on = f"`kanproof approve {card}` accepts that; `kanproof unblock {card}` sends it back."
    reason = " ".join(filter(None, ["; ".join(spell_findings(findings)) + ".", aside, way_on]))
    listed = [
        f"- {clause}" for finding in findings[:_LISTED] for clause in spell_findings([finding])
    ]
    if unlisted := len(findings[_LISTED:]):
        listed.append(f"- and {unlisted} more")
    pairs = list(dict.fromkeys(_comparisons(inquiry, findings[:_COMPARED])))[:_COMPARED]
    detail = clip("\n\n".join(["\n".join(listed), *pairs]), NOTE_BYTES)
    return Held(reason=reason, detail=detail, findings=tuple(findings))


def _comparisons(inquiry: Inquiry, findings: Sequence[Finding]) -> Iterator[str]:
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


def _old_and_new(inquiry: Inquiry, test: str, old: Tree) -> Iterator[str]:
    """The test itself if it has changed; else the files that it may rely on."""
    new = inquiry.new
    texts = {path: old.text(path) for path in inquiry.book.changed_tests(old, new)}
    path = suites.file_of(test, texts)
    if path and (columns := expectations.for_test(test, texts[path], new.text(path))):
        yield f"{code_line(test.partition('[')[0])}\n{columns}"
    else:
        yield from (
            _whole_file(each, old, new) for each in ([path] if path else [*texts][:_COMPARED])
        )


def _whole_file(path: str, old: Tree, new: Tree) -> str:
    return (
        f"{code_line(readable(path))}\n{expectations.side_by_side(old.text(path), new.text(path))}"
    )
