"""Running a receipt's checks again, confined, on the commit that landed."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.landing.attempts import TROUBLE
from kanproof.landing.decisions import last_words, tell
from kanproof.landing.trials import Rig, try_commit
from kanproof.model.checker import last_trial
from kanproof.model.evidence import Candidate, CheckResult
from kanproof.model.settings import Config, Landing
from kanproof.model.text import one_line
from kanproof.receipts.findings import Finding, finding
from kanproof.receipts.statements import Predicate
from kanproof.receipts.withholding import MARK
from kanproof.repo.files import remove_path
from kanproof.system.places import Places


class Rerunner(Struct, frozen=True):
    """The commands come from the receipt. `config` gives the sandbox, `env`, `copy` and so on."""

    config: Config
    places: Places
    announce: Callable[[str], None]

    def __call__(self, repo: Path, said: Predicate) -> Iterator[Finding]:
        about = said.card.id, said.landed
        candidate, _ = last_trial(said.facts())
        assert candidate is not None
        is_set_up = not (candidate.setup or "").startswith(MARK)
        known = [c for c in candidate.checks if is_set_up and not c.command.startswith(MARK)]
        if skipped := [one_line(check.name) for check in candidate.checks if check not in known]:
            message = f"Not run again, as the receipt withholds a command: {', '.join(skipped)}."
            yield finding("not_rerun", message, *about)
        if not known:
            return
        self.announce(f"Running the checks of {said.card.id} again on {said.landed[:12]}")
        try:
            results = self._try(repo, replace(candidate, checks=tuple(known)))
        except TROUBLE as trouble:
            yield finding("rerun_failed", one_line(str(trouble)), *about)
            return
        for result in results:
            if result.result != "pass":
                message = f"{tell(result)} when run again{last_words(result)}."
                yield finding("rerun_failed", message, *about)

    def _try(self, repo: Path, candidate: Candidate) -> list[CheckResult]:
        rules = self.config.landing
        if rules is None or Path(rules.repo) != repo:
            rules = Landing(repo=str(repo))
        scratch = Path(tempfile.mkdtemp(prefix="kanproof-audit-"))
        rig = Rig(
            landing=replace(rules, setup=candidate.setup),
            config=self.config,
            places=self.places,
            bench=scratch,
            logs=scratch / "logs",
            cancelled=lambda: False,
        )
        try:
            return try_commit(rig, candidate.commit, candidate.checks)
        finally:
            remove_path(scratch)
