"""What can be found against a hand-in that only a person may wave through."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kanproof.model.text import code_line, first_few

Rule = Literal[
    "secret",
    "protected",
    "tampering",
    "outside_link",
    "lost_test",
    "changed_expectation",
    "earlier_expectation",
    "removed_lines",
    "flaky",
    "backlog",
]

ABOUT_A_TEST: tuple[Rule, ...] = (
    "lost_test",
    "changed_expectation",
    "earlier_expectation",
    "removed_lines",
)

_CHARGES: dict[Rule, str] = {
    "secret": "it holds a secret",
    "protected": "it changes how the checks run",
    "tampering": "its code meddles with the test runner",
    "outside_link": "it links to files outside the repository",
    "lost_test": "some of the base's tests no longer run",
    "changed_expectation": "the base's tests do not pass against its code",
    "earlier_expectation": "tests that an earlier card replaced do not pass against its code",
    "removed_lines": "it takes away from tests that give no report",
    "flaky": "a check is flaky",
    "backlog": "many tests have been rewritten since a person last accepted them",
}
_NAMED = 4


class Finding(Struct, frozen=True):
    rule: Rule
    subject: str  # a file, a test or a check
    note: str = ""
    path: str | None = None  # the changed file to blame, which `--may-edit` can allow

    def __str__(self) -> str:
        note = f" ({code_line(self.note, 120)})" if self.note else ""
        return code_line(self.subject, 160) + note


def not_among(findings: Sequence[Finding], shown: Sequence[Finding]) -> list[Finding]:
    """Notes are not compared: they hold messages, which can differ from run to run."""
    seen = {(each.rule, each.subject) for each in shown}
    return [finding for finding in findings if (finding.rule, finding.subject) not in seen]


def spell_findings(findings: Sequence[Finding], most: int = _NAMED) -> list[str]:
    """A clause for each rule, which names up to `most` of its files or tests."""
    clauses = []
    for rule, charge in _CHARGES.items():
        if under_rule := [finding for finding in findings if finding.rule == rule]:
            clauses.append(f"{charge}: {first_few(under_rule, most)}")
    return clauses
