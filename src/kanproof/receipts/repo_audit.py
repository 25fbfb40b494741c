"""The repository's half of an audit, which needs nothing but its notes and its history."""

from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from kanproof.model import checker
from kanproof.model.evidence import HandIn, Landed
from kanproof.model.text import one_line
from kanproof.receipts import envelopes, notes
from kanproof.receipts.envelopes import Opened
from kanproof.receipts.findings import Finding, finding
from kanproof.receipts.statements import BadReceipt, Statement
from kanproof.repo.bases import tracking_ref
from kanproof.repo.git import Git, readable
from kanproof.repo.locate import HEADS

MOST_LISTED = 1000
_LINE = "--format=%H %s"


class RepoAudit:
    def __init__(self, repo: Path, remote: str | None = None) -> None:
        self.repo, self._remote = repo, remote
        self._git = Git(repo)
        self._histories: dict[str, set[str]] = {}
        self.notes = notes.read_all(repo)
        self.findings: list[Finding] = []
        self.sound: list[Opened] = []  # those that bear themselves out, whoever signed them
        for commit, note in self.notes.items():
            try:
                opened = envelopes.open_envelope(note)
                _check(opened.statement, commit)
                self.sound.append(opened)
            except BadReceipt as fault:
                message = f"The note on {commit[:12]} {fault}."
                self.findings.append(finding("bad_receipt", message, None, commit))

    @cached_property
    def _on_forge(self) -> set[str]:
        facts = (fact for each in self.sound for fact in each.statement.predicate.evidence)
        return {fact["base"] for fact in facts if fact["kind"] == "merged"}

    def holds(self, base: str, commit: str) -> bool:
        if base not in self._histories:
            tip = self._tip(base)
            self._histories[base] = set(self._git.text("rev-list", tip).split() if tip else ())
        return commit in self._histories[base]

    def why_not_held(self, base: str, commit: str) -> str:
        if self._tip(base) is None:
            return f"{self.repo} has no branch {base}, on which {commit[:12]} landed."
        if self._git.text("rev-parse", "--is-shallow-repository") == "true":
            return (
                f"{commit[:12]} is not in this shallow clone; `git fetch --unshallow` deepens it."
            )
        return f"{commit[:12]} landed on {base}, and is no longer there in {self.repo}."

    def without_receipt(self, base: str, receipts: Collection[Opened]) -> Iterator[Finding]:
        """The base's own line of commits, back to where its first receipt's work began."""
        if (tip := self._tip(base)) is None:
            return
        said = [each.statement.predicate for each in receipts]
        began = {p.landed: _built_on(p.facts()[0]) for p in said if p.base == base}
        listing = self._git.run("rev-list", "--first-parent", "--no-commit-header", _LINE, tip)
        line = [entry.partition(" ")[::2] for entry in listing.split("\n")[:-1]]
        ends = set(began.values())
        end = max((at for at, (commit, _) in enumerate(line) if commit in ends), default=len(line))
        unproved = [(commit, subject) for commit, subject in line[:end] if commit not in began]
        for commit, subject in unproved[:MOST_LISTED]:
            message = f"{commit[:12]} on {base} has no receipt: {one_line(readable(subject), 100)}"
            yield finding("commit_without_receipt", message, None, commit)
        if more := unproved[MOST_LISTED:]:
            yield finding("commit_without_receipt", f"So do {len(more)} older commits on {base}.")

    def _tip(self, base: str) -> str | None:
        """A fresh clone has most branches only as its remote's. So has work that a forge merged."""
        refs = [HEADS + base, tracking_ref(self._remote or "origin", base)]
        for ref in reversed(refs) if self._remote or base in self._on_forge else refs:
            if tip := self._git.text("rev-parse", "--verify", "--quiet", ref, accept=(0, 1)):
                return tip
        return None


def _check(statement: Statement, commit: str) -> None:
    said = statement.predicate
    if {statement.subject[0].digest.git_commit, said.landed} != {commit}:
        raise BadReceipt("is the receipt of another commit")
    facts = said.facts()
    if not (verdict := checker.verdict(facts)).verified:
        raise BadReceipt(f"holds evidence that does not verify it ({verdict.reason})")
    if not any(isinstance(f, Landed) and (f.commit, f.base) == (commit, said.base) for f in facts):
        raise BadReceipt("holds the evidence of another commit")


def _built_on(hand_in: object) -> str | None:
    return hand_in.base_commit if isinstance(hand_in, HandIn) else None
