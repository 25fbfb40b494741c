"""The repository's half of an audit, which needs nothing but its notes and its history."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from kanproof.model import checker
from kanproof.model.evidence import HandIn, Landed, Located, Reverted
from kanproof.model.text import one_line
from kanproof.receipts import envelopes, notes
from kanproof.receipts.envelopes import Opened
from kanproof.receipts.findings import Finding, finding
from kanproof.receipts.statements import BadReceipt, Statement
from kanproof.repo import packs, tips, tracing
from kanproof.repo.git import Git, readable

MOST_LISTED = 1000
_LINE = "--format=%H %s"


class RepoAudit:
    def __init__(self, repo: Path, remote: str | None = None) -> None:
        self.repo, self._remote = repo, remote
        self._git = Git(repo)
        self._tips: dict[str, tips.Tip | None] = {}  # by base
        self._fates: dict[str, dict[str, tracing.Fate]] = {}  # by base and landed commit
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

    def follow(self, base: str, landed: Collection[str], last_seen_as: Mapping[str, str]) -> None:
        """Look for the work that landed on the base. Call it before asking after any of it."""
        remote = self._remote or ("origin" if base in self._on_forge else None)
        self._tips[base] = tip = tips.of_base(self.repo, base, remote, landed)
        commit = tip.commit if tip else None
        self._fates[base] = tracing.trace(self._git, commit, landed, last_seen_as)

    def holds(self, base: str, commit: str) -> bool:
        return self._fates[base][commit].commit is not None

    def has_commit(self, commit: str) -> bool:
        return bool(packs.present(self._git, [commit]))

    def what_became_of(self, base: str, card_id: str, commit: str) -> Iterator[Finding]:
        """Nothing, for work that is still as and where it landed."""
        tip, fate = self._tips[base], self._fates[base][commit]
        if tip is None or fate.commit is None:
            yield finding("left_base", self.why_not_held(base, commit), card_id, commit)
        elif fate.reverted_by:
            message = checker.spell_reverted(Reverted(branch=tip.branch, by=fate.reverted_by))
            yield finding("reverted", message, card_id, commit)
        elif (tip.branch, fate.commit) != (base, commit):
            now = Located(branch=tip.branch, commit=fate.commit)
            yield finding("moved", checker.spell_located(now, base, commit), card_id, commit)

    def why_not_held(self, base: str, commit: str) -> str:
        if (tip := self._tips[base]) is None or tip.branch != base:
            return f"{self.repo} has no branch {base}, and no other has the work of {commit[:12]}."
        if self._git.text("rev-parse", "--is-shallow-repository") == "true":
            return (
                f"{commit[:12]} is not in this shallow clone; `git fetch --unshallow` deepens it."
            )
        gone = f"{commit[:12]} landed on {base}, and is no longer there in {self.repo}."
        if self.has_commit(commit):
            return gone
        return f"{gone} If it was rebased, fetch that commit so that its work can be followed."

    def without_receipt(self, base: str, receipts: Collection[Opened]) -> Iterator[Finding]:
        """The base's own line of commits, back to where its first receipt's work began."""
        if (tip := self._tips[base]) is None or tip.branch != base:
            return
        said = [each.statement.predicate for each in receipts]
        began = {p.landed: _built_on(p.facts()[0]) for p in said if p.base == base}
        listing = self._git.run(
            "rev-list", "--first-parent", "--no-commit-header", _LINE, tip.commit
        )
        line = [entry.partition(" ")[::2] for entry in listing.split("\n")[:-1]]
        ends = set(began.values())
        end = max((at for at, (commit, _) in enumerate(line) if commit in ends), default=len(line))
        proved = {self._fates[base][landed].commit for landed in began}
        unproved = [(commit, subject) for commit, subject in line[:end] if commit not in proved]
        for commit, subject in unproved[:MOST_LISTED]:
            message = f"{commit[:12]} on {base} has no receipt: {one_line(readable(subject), 100)}"
            yield finding("commit_without_receipt", message, None, commit)
        if more := unproved[MOST_LISTED:]:
            yield finding("commit_without_receipt", f"So do {len(more)} older commits on {base}.")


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
