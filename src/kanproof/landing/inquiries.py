"""All that is known about a candidate before its checks run."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.proof import preflights
from kanproof.judge import suites
from kanproof.judge.paths import CI_FILES
from kanproof.judge.rulebook import Rulebook
from kanproof.judge.trees import tree_of
from kanproof.model.cards import Card
from kanproof.model.checker import approved_findings
from kanproof.model.evidence import Candidate, Suite
from kanproof.model.findings import ABOUT_A_TEST, Finding
from kanproof.model.limits import EARLIER_SUITES
from kanproof.model.settings import Landing
from kanproof.repo import versions
from kanproof.repo.git import Git, readable
from kanproof.store import checks, evidence


class Inquiry:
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
            if versions.exists(self.git, suite.commit)  # the user may have rewritten the base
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

    def _rulebook(self, board: Board, rules: Landing) -> Rulebook:
        card = self.card
        commands = [rules.setup, *rules.checks.values(), card.check_command, card.hidden_check]
        config = Path(board.config.path or "")
        own = [f"/{config.relative_to(rules.repo)}"] if config.is_relative_to(rules.repo) else []
        ci = CI_FILES if rules.forge != "local" else []  # there, they are the check
        return Rulebook(
            self.tree(self.candidate.onto),
            filter(None, commands),
            later_commands=checks.own(board.db, rules.repo),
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
