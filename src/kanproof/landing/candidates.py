"""Builds a hand-in's candidate: the merge commit that is tested and then lands."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.evidence import carried_tests, preflights
from kanproof.checks.execution import configured_checks
from kanproof.checks.hidden import hidden_check
from kanproof.forges.text import headline
from kanproof.git import commits
from kanproof.git.command import Git, readable, some_of
from kanproof.git.commits import commit_tree, merge
from kanproof.guard import suites
from kanproof.guard.renames import renamed_functions
from kanproof.guard.rules import CI_FILES, ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.landing.attempts import Block, Refusal
from kanproof.model.cards import TRAILER, Card
from kanproof.model.checker import approved_findings, last_trial, latest_candidate
from kanproof.model.evidence import (
    ABOUT_A_TEST,
    OWN_CHECK,
    Approval,
    Candidate,
    Check,
    Cleared,
    Evidence,
    HandIn,
    Held,
    SentBack,
    Suite,
    Trial,
)
from kanproof.model.settings import Landing
from kanproof.model.text import one_line
from kanproof.runners.registry import CODE
from kanproof.store import cards, evidence
from kanproof.syntax.source import read

_CONFLICTS_LISTED = 100
_SUPPORT_SHOWN = 8


def own_checks(card: Card) -> tuple[Check, ...]:
    """Return the card's checks, the hidden one last so that no other can print its files."""
    own = (Check(OWN_CHECK, card.check_command),) if card.check_command else ()
    return (*own, *hidden_check(card))


def cleared_candidate(evidence: Sequence[Evidence]) -> Candidate | None:
    """Return the candidate that was cleared to land but is not yet recorded as landed."""
    candidate, since = latest_candidate(evidence)
    return candidate if candidate and Cleared(commit=candidate.commit) in since else None


def approved_candidate(evidence: Sequence[Evidence]) -> Candidate | None:
    """Return the latest candidate, if a person has approved the card since it was tested."""
    candidate, since = latest_candidate(evidence)
    return candidate if any(isinstance(fact, Approval) for fact in since) else None


def is_reusable(candidate: Candidate, card: Card, landing: Landing, onto: str) -> bool:
    """Whether a cleared candidate needs no new test: nothing has changed, or it has landed."""
    if candidate.onto == onto and matches_config(candidate, card, landing):
        return True
    return Git(Path(landing.repo)).contains(onto, candidate.commit)


def matches_config(candidate: Candidate, card: Card, landing: Landing) -> bool:
    """Whether the candidate was built for the present set-up, checks and way of landing."""
    return (
        (candidate.setup, candidate.checks) == (landing.setup, _required_checks(card, landing))
        and (candidate.needs_deploy, candidate.by_pull)
        == (bool(landing.deploy), bool(landing.remote))
        and candidate.environment == landing.environment
    )


def build(
    card: Card,
    evidence: Sequence[Evidence],
    landing: Landing,
    onto: str,
    start: str,
    tick: Callable[[Git, str, Sequence[str]], str | None],
) -> Candidate | Refusal:
    """Merge the hand-in onto the commit `onto`, or return why it cannot be tested.

    `start` is `onto` with any carried tests. The merge has them all until they have had a trial.
    `tick` marks the card done in a tree's plan, so that the tick is tested with the rest.
    """
    hand_in = evidence[0] if evidence else None
    if not (isinstance(hand_in, HandIn) and hand_in.commit and hand_in.base_commit):
        return Block(f"It has no hand-in to land; `kanproof unblock {card.id}` runs it again.")
    checks = _required_checks(card, landing)
    if not (checks or landing.remote) and not any(_approves(fact, hand_in) for fact in evidence):
        return Held(reason=f"no check covers this change; `kanproof approve {card.id}` lands it.")
    git = Git(Path(landing.repo))
    approved = approved_candidate(evidence)
    is_current = approved and approved.onto == onto and matches_config(approved, card, landing)
    trials = (fact for fact in reversed(evidence) if isinstance(fact, Trial))
    trial = next((t for t in trials if t.start == start and commits.exists(git, t.tree)), None)
    is_current = is_current and trial == last_trial(evidence) and bool(trial or start == onto)
    kept = (approved.commit, approved.tree or approved.commit) if approved else ()
    if approved and is_current and all(commits.exists(git, each) for each in kept):
        return approved  # the same commit, so that its results still count
    merged = merge(git, hand_in.commit, start, built_on=hand_in.base_commit)
    if conflicts := merged.conflicts:
        return SentBack(
            reason=f"The work conflicts with changes on {card.base}, in {some_of(conflicts)}.",
            output=f"Merge conflict in {some_of(conflicts, _CONFLICTS_LISTED)}",
            lost_race="conflict",
        )
    if start != onto:  # the worker's history has the tests that are left out
        merged = replace(merged, tree=trial.tree if trial else merged.tree, replayed=True)
    if merged.tree == git.tree_of(onto):
        return Block(
            f"Its work changes nothing on {card.base}, which has the same changes already. If "
            f"that is as it should be, `kanproof cancel {card.id}` closes it."
        )
    title = one_line(card.title, 200)
    if landing.remote:  # the agent's own commits are not pushed: their messages could close issues
        parents, subject = [onto], headline(title)
    else:
        work = commit_tree(git, merged.tree, [onto], title) if merged.replayed else hand_in.commit
        parents, subject = [onto, work], f"Merge {card.id}: {title}"
    message, tree = f"{subject}\n\n{TRAILER}: {card.id}", merged.tree
    tests = trial.passed if trial else ()
    if (trial or start == onto) and (ticked := tick(git, tree, tests)):
        tree = ticked
        # A rebase drops what only a merge has, so the tick gets a commit of its own as well.
        if not landing.remote and (alone := tick(git, onto, tests)):
            parents.append(commit_tree(git, alone, [onto], f"Tick the task of {card.id}"))
    commit = commit_tree(git, tree, parents, message, may_sign=True)
    commits.pin_candidate(git, card.id, commit)
    return Candidate(
        commit=commit,
        hand_in=hand_in.commit,
        onto=onto,
        setup=landing.setup,
        checks=checks,
        tree=merged.tree,
        needs_deploy=bool(landing.deploy),
        by_pull=bool(landing.remote),
        environment=landing.environment,
    )


class CandidateContext:
    """What is known about a candidate before its checks run.

    It is built on the queue's thread, because the thread that runs the checks cannot use the board.
    """

    def __init__(
        self,
        board: Board,
        card: Card,
        landing: Landing,
        candidate: Candidate,
        kept: Sequence[Suite],
        start: str,
    ) -> None:
        self.card = card
        self.candidate = candidate
        self.git = Git(Path(landing.repo))
        self.tree = cache(lambda commit: tree_of(self.git, commit))
        self.new = self.tree(candidate.tree or candidate.commit)  # without the board's own tick
        self.rules = self._protection_rules(board, landing)
        self.history = evidence.of_card(board.db, card.id)
        facts = evidence.of_hand_in(board.db, card)
        self.approved = approved_findings(facts)
        self.reverts = facts[0].reverts if facts and isinstance(facts[0], HandIn) else ()
        self.start = start
        self.carried = [tests for _, tests in carried_tests.carried_to(board, card)]
        self.must_pass = carried_tests.must_pass(board, card)
        trial = last_trial([*facts, candidate])
        self.trial = trial if trial and trial.start == start else None
        preflight = preflights.last_preflight(board) if landing is board.config.landing else None
        self.red_allowed = bool(preflight and preflight.red_allowed)
        self.known_failures = preflight.known if preflight else {}
        self.changed = self.new.changed_from(self.rules.base)
        self.changed_tests = self.rules.changed_tests(self.rules.base, self.new)
        self.allowed_tests = [path for path in self.changed_tests if path in self.rules.may_edit]
        self.renames = renamed_functions(
            self.rules, self.new, lambda word: self.mentioning(word, candidate.commit)
        )
        self.earlier = [
            _excusing(suite, self._accepted())
            for suite in kept
            if commits.exists(self.git, suite.commit)  # the user may have rewritten the base
        ]
        comparison = suites.Comparison(self.rules, self.tree, self.new, self.renames)
        self.old_tests = self._old_tests(comparison)
        self.suites = self._suites_after(comparison)

    @property
    def changed_support(self) -> list[str]:
        """The changed helpers and data files that a hold shows beside a changed expectation."""
        base = self.rules.base
        edited = (path for path in self.changed_tests if path in base)
        return [path for path in edited if not read(path, base.text(path)).cases][:_SUPPORT_SHOWN]

    def mentioning(self, word: str, commit: str) -> list[str]:
        """List the files of code in a commit that hold a word."""
        found = self.git.fields("grep", "-z", "-lwF", "-e", word, commit, "--", accept=(0, 1))
        return [path for each in found if (path := each.partition(":")[2]) in CODE]

    def _protection_rules(self, board: Board, landing: Landing) -> ProtectionRules:
        card = self.card
        commands = [landing.setup, *landing.checks.values(), card.check_command, card.hidden_check]
        config = Path(board.config.path or "")
        own = (
            [f"/{config.relative_to(landing.repo)}"] if config.is_relative_to(landing.repo) else []
        )
        ci = CI_FILES if landing.forge != "local" else []  # there, they are the check
        return ProtectionRules(
            self.tree(self.candidate.onto),
            filter(None, commands),
            later_commands=cards.own_checks(board.db, landing.repo),
            protected=[*landing.protected, *own, *ci],
            tests=landing.tests,
            may_edit=card.may_edit,
        )

    def _accepted(self) -> list[str]:
        """Return the tests and files whose replacement a person has approved or allowed."""
        approved = [finding.subject for finding in self.approved if finding.rule in ABOUT_A_TEST]
        if any(finding.rule == "changed_expectation" for finding in self.approved):
            approved += map(readable, self.changed_support)
        return [*map(readable, self.allowed_tests), *approved]

    def _old_tests(self, comparison: suites.Comparison) -> list[suites.OldTests]:
        """Return the old tests that this candidate must pass, the base's first."""
        base = Suite(self.candidate.onto, tuple(self.allowed_tests))
        (on_base,) = comparison.old_tests([base], with_inserted=True)
        if self.reverts:
            return [on_base]  # a person asked for the old behaviour
        if all(self.rules.classify(path) == "tests" for path in self.changed):
            return [on_base]  # the earlier ones have judged this very code
        return [on_base, *filter(None, comparison.old_tests(self.earlier, on_base.cases))]

    def _suites_after(self, comparison: suites.Comparison) -> tuple[Suite, ...]:
        """Return the suites whose old tests later cards must pass once this one has landed."""
        retired = [] if self.reverts else [_excusing(Suite(self.candidate.onto), self._accepted())]
        return tuple(
            replace(old.suite, renames=(*old.suite.renames, *self.renames))
            for old in comparison.old_tests([*self.earlier, *retired])
            if old
        )


def _required_checks(card: Card, landing: Landing) -> tuple[Check, ...]:
    return (*configured_checks(landing), *own_checks(card))


def _approves(fact: Evidence, hand_in: HandIn) -> bool:
    return isinstance(fact, Approval) and fact.commit == hand_in.commit


def _excusing(suite: Suite, accepted: Iterable[str]) -> Suite:
    return replace(suite, excused=tuple(sorted({*suite.excused, *accepted})))
