"""Running set-up and checks on one commit, in a fresh checkout. Nothing here touches the board."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from kanproof.model.evidence import SETUP, Check, CheckResult
from kanproof.model.limits import KIB
from kanproof.model.settings import Config, Landing
from kanproof.model.text import clip
from kanproof.repo import clones
from kanproof.repo.checkouts import Checkout
from kanproof.repo.files import remove_path
from kanproof.repo.setup import Site
from kanproof.system.commands import Finished
from kanproof.system.places import Places
from kanproof.system.sandbox import containment

_PASS_OUTPUT = 1 * KIB  # a failure keeps all of its tail; the log has the rest of either
_NOT_STARTED = (126, 127)  # the shell's "cannot execute" and "not found"


class Interrupted(Exception):
    """The trial was called off, so it shows nothing."""


class Rig(Struct, frozen=True, kw_only=True):
    """All that a trial needs besides a commit."""

    landing: Landing
    config: Config
    places: Places
    bench: Path
    logs: Path
    cancelled: Callable[[], bool]


class Trial(Struct, frozen=True):
    """A place in which checks run."""

    rig: Rig
    site: Site
    commit: str | None

    def set_up(self) -> CheckResult | None:
        """Its result if it failed."""
        log = self._new_log()
        finished = self.site.set_up(log)
        if finished is None or finished.succeeded:
            return None
        return self._result(Check(SETUP, str(self.rig.landing.setup)), finished, log)

    def check(self, check: Check) -> CheckResult:
        log = self._new_log()
        report = self.site.private / "tmp" / f"{log.stem}.xml"
        finished = self.site.run(check.command, log, {"KANPROOF_JUNIT": str(report)})
        return self._result(check, finished, log)

    def _new_log(self) -> Path:
        if self.rig.cancelled():
            raise Interrupted
        return self.rig.logs / f"check-{secrets.token_hex(6)}.log"

    def _result(self, check: Check, finished: Finished, log: Path) -> CheckResult:
        if finished.cancelled:
            raise Interrupted
        output = finished.tail
        return CheckResult(
            check=check,
            commit=self.commit,
            result=_outcome(finished),
            exit_code=finished.exit.code,
            timed_out=finished.timed_out,
            seconds=round(finished.seconds, 3),
            log=log.name,
            log_digest=finished.log_digest,
            output=clip(output, _PASS_OUTPUT, keep_end=True) if finished.succeeded else output,
            containment=containment(self.rig.config.sandbox).name,
        )


def configured_checks(landing: Landing) -> tuple[Check, ...]:
    return tuple(Check(name, command) for name, command in landing.checks.items())


def try_commit(rig: Rig, commit: str, checks: Sequence[Check]) -> list[CheckResult]:
    """Each check's result; or only set-up's, if that fails."""
    with fresh_checkout(rig, commit) as (checkout, trial):
        return run_all(checkout, trial, checks)


def run_all(checkout: Checkout, trial: Trial, checks: Sequence[Check]) -> list[CheckResult]:
    assert trial.commit is not None
    if failure := trial.set_up():
        return [failure]
    results: list[CheckResult] = []
    for check in checks:
        if results or trial.rig.landing.setup:
            checkout.write(trial.commit)  # whatever ran before may have edited tracked files
        results.append(trial.check(check))
    return results


def try_folder(rig: Rig, folder: Path, check: Check) -> CheckResult:
    """Run a check in place, for work that is not in a repository."""
    with _scratch(rig) as private:
        return Trial(rig, _site(rig, folder, private, None), None).check(check)


@contextmanager
def fresh_checkout(rig: Rig, commit: str) -> Iterator[tuple[Checkout, Trial]]:
    repo = Path(rig.landing.repo)
    with _scratch(rig) as private:
        # Some projects take their name from their folder's.
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        clones.fill(checkout, commit, copy=rig.landing.copy)
        yield checkout, Trial(rig, _site(rig, checkout.folder, private, repo), commit)


@contextmanager
def _scratch(rig: Rig) -> Iterator[Path]:
    folder = rig.bench / secrets.token_hex(4)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        with suppress(OSError):  # the bench's next owner tries again
            remove_path(folder)


def _site(rig: Rig, folder: Path, private: Path, repo: Path | None) -> Site:
    return Site(
        folder=folder,
        private=private,
        repo=repo,
        landing=rig.landing,
        config=rig.config,
        places=rig.places,
        cancelled=rig.cancelled,
    )


def _outcome(finished: Finished) -> Literal["pass", "fail", "could_not_run"]:
    if finished.succeeded:
        return "pass"
    unstarted = finished.exit.error or finished.exit.code in _NOT_STARTED
    return "could_not_run" if unstarted and not finished.timed_out else "fail"
