"""Running a receipt's checks again, confined, on the commit that landed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.proof.preflights import hidden_paths
from kanproof.checks.execution import CheckContext, run_on_commit
from kanproof.checks.results import describe_failure, grade, last_output_line
from kanproof.landing.attempts import TROUBLE
from kanproof.model.checker import last_judgement, last_trial
from kanproof.model.evidence import HIDDEN_CHECK, WITHHELD, Candidate, Check, CheckResult
from kanproof.model.settings import Config, Landing
from kanproof.model.text import one_line
from kanproof.receipts import trust
from kanproof.receipts.audit import AuditFinding, finding
from kanproof.receipts.statements import Opened, Predicate
from kanproof.sandbox.backends import select_backend
from kanproof.store import cards
from kanproof.util.paths import BoardPaths


class Rerunner(Struct, frozen=True):
    """The commands come from the receipt. `config` gives the sandbox, `env`, `copy` and so on."""

    config: Config
    config_was_named: bool
    paths: BoardPaths
    board: Board | None  # which alone has the hidden checks
    announce: Callable[[str], None]

    def __call__(self, repo: Path, receipt: Opened) -> Iterator[AuditFinding]:
        # The kanproof.toml that comes with a stranger's clone must not switch the sandbox off.
        is_ours = self.config_was_named or receipt.key_id in trust.own()
        rerunner = self if is_ours else replace(self, config=Config())
        return rerunner._rerun(repo, receipt.statement.predicate)

    def _rerun(self, repo: Path, said: Predicate) -> Iterator[AuditFinding]:
        about, (candidate, _) = (said.card.id, said.landed), last_trial(said.facts())
        assert candidate is not None
        card = cards.get(self.board.db, said.card.id) if self.board else None
        hidden_check = card.hidden_check if card else None
        checks = _at_hand(candidate, hidden_check)
        if skipped := [one_line(check.name) for check in candidate.checks if check not in checks]:
            message = f"Not run again, as the receipt withholds a command: {', '.join(skipped)}."
            yield finding("not_rerun", message, *about)
        if not checks:
            return
        sandbox = select_backend(self.config.sandbox).name
        self.announce(f"Checking {said.card.id} again on {said.landed[:12]} (sandbox: {sandbox})")
        try:
            results = self._try(self._rules(repo, candidate), said, checks, hidden_check)
        except TROUBLE as trouble:
            yield finding("rerun_failed", one_line(str(trouble)), *about)
            return
        for result in results:
            if result.result != "pass":
                message = f"{describe_failure(result)} when run again{last_output_line(result)}."
                yield finding("rerun_failed", message, *about)

    def _rules(self, repo: Path, candidate: Candidate) -> Landing:
        rules = self.config.landing
        if rules is None or Path(rules.repo) != repo:
            rules = Landing(repo=str(repo))
        checks = {check.name: check.command for check in candidate.checks}
        return replace(rules, setup=candidate.setup, checks=checks)

    def _try(
        self, rules: Landing, said: Predicate, checks: Sequence[Check], hidden_check: str | None
    ) -> list[CheckResult]:
        judged = last_judgement(said.facts())
        context = CheckContext(
            landing=rules,
            config=self.config,
            paths=self.paths,
            hidden=tuple(hidden_paths(self.board)) if self.board else (),
            hidden_check=hidden_check,
        )
        runs = run_on_commit(context.with_rules_of(said.landed), said.landed, checks)
        return [grade(run, run, judged.known_failures if judged else ()) for run in runs]


def _at_hand(candidate: Candidate, hidden_check: str | None) -> list[Check]:
    if (candidate.setup or "").startswith(WITHHELD):
        return []
    return [
        check
        for check in candidate.checks
        if not check.command.startswith(WITHHELD) or (check.name == HIDDEN_CHECK and hidden_check)
    ]
