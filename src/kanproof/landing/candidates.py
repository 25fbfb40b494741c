"""Turning a hand-in into a candidate: the very merge commit that is tested, and then lands.

All that is known about a candidate before its checks run.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.proof import preflights
from kanproof.checks.execution import configured_checks
from kanproof.checks.hidden import hidden_check
from kanproof.forges.text import headline
from kanproof.git import commits
from kanproof.git.command import Git, readable, some_of
from kanproof.git.commits import commit_tree, merge
from kanproof.guard import suites
from kanproof.guard.rules import CI_FILES, ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.landing.attempts import Block, Refusal
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import approved_findings, last_trial
from kanproof.model.evidence import (
    ABOUT_A_TEST,
    OWN_CHECK,
    Approval,
    Candidate,
    Check,
    Cleared,
    Evidence,
    Finding,
    HandIn,
    Held,
    SentBack,
    Suite,
)
from kanproof.model.limits import EARLIER_SUITES
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.store import cards, evidence

_CONFLICTS_LISTED = 100


def required_checks(card: Card, rules: Landing) -> tuple[Check, ...]:
    return (*configured_checks(rules), *own_checks(card))


def own_checks(card: Card) -> tuple[Check, ...]:
    """The hidden one is last: no check whose output is shown may run beside its files."""
    own = (Check(OWN_CHECK, card.check_command),) if card.check_command else ()
    return (*own, *hidden_check(card))


def cleared_candidate(evidence: Sequence[Evidence]) -> Candidate | None:
    """One that was found fit to land, but is not recorded as landed yet."""
    candidate, since = last_trial(evidence)
    return candidate if candidate and Cleared(commit=candidate.commit) in since else None


def still_stands(candidate: Candidate, card: Card, rules: Landing, onto: str) -> bool:
    """Whether testing it again would only repeat what was done, or it has landed unrecorded."""
    if candidate.onto == onto and is_by_these_rules(candidate, card, rules):
        return True
    return Git(Path(rules.repo)).contains(onto, candidate.commit)


def is_by_these_rules(candidate: Candidate, card: Card, rules: Landing) -> bool:
    return (
        (candidate.setup, candidate.checks) == (rules.setup, required_checks(card, rules))
        and (candidate.needs_deploy, candidate.by_pull) == (bool(rules.deploy), bool(rules.remote))
        and candidate.environment == rules.environment
    )


def build(
    card: Card, evidence: Sequence[Evidence], rules: Landing, onto: str
) -> Candidate | Refusal:
    hand_in = evidence[0] if evidence else None
    if not (isinstance(hand_in, HandIn) and hand_in.commit and hand_in.base_commit):
        return Block(f"It has no hand-in to land; `kanproof unblock {card.id}` runs it again.")
    checks = required_checks(card, rules)
    if not (checks or rules.remote) and not any(_approves(fact, hand_in) for fact in evidence):
        return Held(reason=f"no check covers this change; `kanproof approve {card.id}` lands it.")
    git = Git(Path(rules.repo))
    merged = merge(git, hand_in.commit, onto, built_on=hand_in.base_commit)
    if conflicts := merged.conflicts:
        return SentBack(
            reason=f"The work conflicts with changes on {card.base}, in {some_of(conflicts)}.",
            output=f"Merge conflict in {some_of(conflicts, _CONFLICTS_LISTED)}",
        )
    if merged.tree == git.tree_of(onto):
        return Block(
            f"Its work changes nothing on {card.base}, which has the same changes already. If "
            f"that is as it should be, `kanproof cancel {card.id}` closes it."
        )
    title = one_line(card.title, 200)
    if rules.remote:  # the agent's own commits stay at home: their messages could close issues
        parents, subject = [onto], headline(title)
    else:
        work = commit_tree(git, merged.tree, [onto], title) if merged.replayed else hand_in.commit
        parents, subject = [onto, work], f"Merge {card.id}: {title}"
    message = f"{subject}\n\n{TRAILER}: {card.id}"
    commit = commit_tree(git, merged.tree, parents, message, may_sign=True)
    commits.pin_candidate(git, card.id, commit)
    return Candidate(
        commit=commit,
        hand_in=hand_in.commit,
        onto=onto,
        setup=rules.setup,
        checks=checks,
        tree=merged.tree,
        needs_deploy=bool(rules.deploy),
        by_pull=bool(rules.remote),
        environment=rules.environment,
    )


def _approves(fact: Evidence, hand_in: HandIn) -> bool:
    return isinstance(fact, Approval) and fact.commit == hand_in.commit


class CandidateContext:
    """Put together on the lander's thread, and then used by one other, which has no board."""

    def __init__(
        self, board: Board, card: Card, rules: Landing, candidate: Candidate, kept: Sequence[Suite]
    ) -> None:
        self.card = card
        self.candidate = candidate
        self.git = Git(Path(rules.repo))
        self.tree = cache(lambda commit: tree_of(self.git, commit))
        self.new = self.tree(candidate.commit)
        self.book = self._rulebook(board, rules)
        self.history = evidence.of_card(board.db, card.id)
        self.approved = approved_findings(evidence.of_hand_in(board.db, card))
        preflight = preflights.last_preflight(board) if rules is board.config.landing else None
        self.red_allowed = bool(preflight and preflight.red_allowed)
        self.known = preflight.known if preflight else {}
        self.changed = self.new.changed_from(self.book.base)
        self.changed_tests = self.book.changed_tests(self.book.base, self.new)
        self.allowed_tests = [path for path in self.changed_tests if path in self.book.may_edit]
        self.earlier = [
            _excusing(suite, self._accepted())
            for suite in kept
            if commits.exists(self.git, suite.commit)  # the user may have rewritten the base
        ]
        self.suites = self._suites_after()

    @property
    def backlog(self) -> list[Finding]:
        """Rather than let a replaced test go unasked, or the runs grow for ever, ask a person."""
        if len(self.earlier) < EARLIER_SUITES or not self._replaces_tests():
            return []
        oldest = self.earlier[0].commit
        files = self.book.changed_tests(self.tree(oldest), self.new)
        return [Finding("backlog", readable(path), f"since {oldest[:12]}") for path in files]

    def _rulebook(self, board: Board, rules: Landing) -> ProtectionRules:
        card = self.card
        commands = [rules.setup, *rules.checks.values(), card.check_command, card.hidden_check]
        config = Path(board.config.path or "")
        own = [f"/{config.relative_to(rules.repo)}"] if config.is_relative_to(rules.repo) else []
        ci = CI_FILES if rules.forge != "local" else []  # there, they are the check
        return ProtectionRules(
            self.tree(self.candidate.onto),
            filter(None, commands),
            later_commands=cards.own_checks(board.db, rules.repo),
            protected=[*rules.protected, *own, *ci],
            tests=rules.tests,
            may_edit=card.may_edit,
        )

    def _accepted(self) -> list[str]:
        """The tests and files whose successors a person has accepted, now or up front."""
        approved = [finding.subject for finding in self.approved if finding.rule in ABOUT_A_TEST]
        return [*map(readable, self.allowed_tests), *approved]

    def _suites_after(self) -> tuple[Suite, ...]:
        if any(finding.rule == "backlog" for finding in self.approved):
            return ()
        retired = _excusing(Suite(self.candidate.onto), self._accepted())
        return (*self.earlier, retired) if self._replaces_tests() else tuple(self.earlier)

    def _replaces_tests(self) -> bool:
        """The first suite is kept whatever the change, as an added test can undo another."""
        book = self.book
        paths = [path for path in self.changed_tests if path not in self._accepted()]
        if not self.earlier:
            return bool(paths) and book.has_tests()
        kept = [(self.tree(suite.commit), suite.excused) for suite in self.earlier] if paths else []
        return bool(suites.replaced_files(book, self.new, paths, kept, self._accepted()))


def _excusing(suite: Suite, accepted: Iterable[str]) -> Suite:
    return replace(suite, excused=tuple(sorted({*suite.excused, *accepted})))
