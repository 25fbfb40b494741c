"""Running set-up and checks on one commit, in a fresh checkout. Nothing here touches the board.

Observations kept by tree, so that the last candidate to land is the next one's baseline.
"""

import hashlib
import os
import secrets
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.checks import hidden
from kanproof.checks.results import CheckRun, Collector, grade, promises_report
from kanproof.checks.setup import ProjectDir
from kanproof.git import workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git, readable
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.rules import CODE, ProtectionRules
from kanproof.guard.trees import NO_FILES, tree_of
from kanproof.model.evidence import HIDDEN_CHECK, SETUP, Check, CheckResult
from kanproof.model.limits import KIB
from kanproof.model.settings import Config, Landing
from kanproof.model.text import clip
from kanproof.process.command import Finished
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.util.files import atomic_write
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import make_room, remove_path

_NO_RULES = ProtectionRules(NO_FILES, [])
_PASS_OUTPUT = 1 * KIB  # a failure keeps all of its tail; the log has the rest of either
_NOT_STARTED = (126, 127)  # the shell's "cannot execute" and "not found"


class Interrupted(Exception):
    """The trial was called off, so it shows nothing."""


# Runs set-up and checks on a commit, on some other machine. The last argument is `lenient`.
Elsewhere = Callable[["CheckContext", str, Sequence[Check], bool], list[CheckRun]]


class CheckContext(Struct, frozen=True, kw_only=True):
    """All that a trial needs besides a commit."""

    landing: Landing
    config: Config
    places: BoardPaths
    bench: Path
    logs: Path
    cancelled: Callable[[], bool]
    book: ProtectionRules = _NO_RULES  # the base's, whichever commit is on trial
    hidden: tuple[Path, ...] = ()  # the files of every card's hidden check
    hidden_check: str | None = None  # this card's
    base: str | None = None  # the commit that `book` was made from
    watched: tuple[str, ...] | None = None  # where `book` is only the base's files
    elsewhere: Elsewhere | None = None

    def watched_files(self) -> tuple[str, ...]:
        """The code under test runs before some tests are read, and could rewrite them."""
        if self.watched is not None:
            return self.watched
        book = self.book
        judges = [path for path in book.base if path in CODE and book.classify(path) != "source"]
        return tuple({*judges, *book.reach.scripts})

    def ruled_by(self, commit: str) -> "CheckContext":
        rules = self.landing
        tree = tree_of(Git(Path(rules.repo)), commit)
        commands = filter(None, [rules.setup, *rules.checks.values()])
        book = ProtectionRules(tree, commands, protected=rules.protected, tests=rules.tests)
        return replace(self, book=book)


class CheckRunner(Struct, frozen=True):
    """A place in which checks run."""

    rig: CheckContext
    site: ProjectDir
    commit: str | None
    lenient: bool = False  # old tests are not failed for using what the new code deprecates
    hasty: bool = False  # only whether it fails is wanted

    def set_up(self) -> CheckResult | None:
        """Its result if it failed."""
        log = self._new_log()
        finished = self.site.set_up(log)
        if finished is None or finished.succeeded:
            return None
        return self._result(Check(SETUP, str(self.rig.landing.setup)), finished, log)

    def check(self, check: Check) -> CheckRun:
        log, site, base = self._new_log(), self.site, self.rig.book.base
        line = command = check.command
        if check.name == HIDDEN_CHECK:
            command = str(self.rig.hidden_check)
            site, line = hidden.reveal(site, command, base)
        reach, granted = CommandFiles(base, [command]), self.rig.landing.env
        stamps = {} if reach.is_static else self._stamps()
        with Collector(make_room(site.private, f"tmp/{log.stem}")) as collector:
            asking = collector.variables(
                allowed_environment(granted), reach, lenient=self.lenient, hasty=self.hasty
            )
            finished = site.run(line, log, asking)
        rewritten = (path for path, stamp in stamps.items() if _stamp(site.folder / path) != stamp)
        return CheckRun(
            self._result(check, finished, log),
            collector.report(site.folder, granted_secrets(granted)),
            promised=promises_report(CommandFiles(NO_FILES, [command])),
            rewritten=tuple(map(readable, rewritten)),
        )

    def _stamps(self) -> dict[str, object]:
        return {path: _stamp(self.site.folder / path) for path in self.rig.watched_files()}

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
            containment=select_backend(self.rig.config.sandbox).name,
        )


def configured_checks(landing: Landing) -> tuple[Check, ...]:
    return tuple(Check(name, command) for name, command in landing.checks.items())


def try_commit(
    rig: CheckContext, commit: str, checks: Sequence[Check], known: Collection[str] = ()
) -> list[CheckResult]:
    """Each check's result on a commit taken by itself, with no base to compare it with."""
    return [
        grade(seen, seen, known) for seen in run_on_commit(rig.ruled_by(commit), commit, checks)
    ]


def run_on_commit(
    rig: CheckContext, commit: str, checks: Sequence[Check], *, lenient: bool = False
) -> list[CheckRun]:
    """What each check showed; or only set-up, if that fails."""
    # A hidden check's files never leave this machine, so the base is tried here too, like for like.
    if rig.elsewhere and not rig.hidden_check:
        return rig.elsewhere(rig, commit, checks, lenient)
    with fresh_checkout(rig, commit) as (checkout, trial):
        return run_all(checkout, replace(trial, lenient=lenient), checks)


def run_all(checkout: Checkout, trial: CheckRunner, checks: Sequence[Check]) -> list[CheckRun]:
    assert trial.commit is not None
    if failure := trial.set_up():
        return [CheckRun(failure)]
    seen: list[CheckRun] = []
    for check in checks:
        if seen or trial.rig.landing.setup:
            checkout.write(trial.commit)  # whatever ran before may have edited tracked files
        seen.append(trial.check(check))
    return seen


def run_in_folder(rig: CheckContext, folder: Path, check: Check) -> CheckRun:
    """Run a check in place, for work that is not in a repository."""
    with _scratch(rig) as private:
        return CheckRunner(rig, _site(rig, folder, private, None), None).check(check)


@contextmanager
def fresh_checkout(rig: CheckContext, commit: str) -> Iterator[tuple[Checkout, CheckRunner]]:
    repo = Path(rig.landing.repo)
    with _scratch(rig) as private:
        # Some projects take their name from their folder's.
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        workspaces.fill(checkout, commit, copy=rig.landing.copy)
        yield checkout, CheckRunner(rig, _site(rig, checkout.folder, private, repo), commit)


@contextmanager
def _scratch(rig: CheckContext) -> Iterator[Path]:
    folder = rig.bench / secrets.token_hex(4)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        with suppress(OSError):  # the bench's next owner tries again
            remove_path(folder)


def _site(rig: CheckContext, folder: Path, private: Path, repo: Path | None) -> ProjectDir:
    return ProjectDir(
        folder=folder,
        private=private,
        repo=repo,
        landing=rig.landing,
        config=rig.config,
        places=rig.places,
        cancelled=rig.cancelled,
        hidden=rig.hidden,
    )


def _stamp(path: Path) -> object:
    """Unlike the content or the time of the last write, this cannot be put back."""
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None


def _outcome(finished: Finished) -> Literal["pass", "fail", "could_not_run"]:
    if finished.succeeded:
        return "pass"
    unstarted = finished.exit.error or finished.exit.code in _NOT_STARTED
    return "could_not_run" if unstarted and not finished.timed_out else "fail"


_KEPT = 200

Observations = dict[Check, CheckRun]


def run_and_cache(
    rig: CheckContext, commit: str, checks: Sequence[Check], *, lenient: bool = False
) -> Observations:
    """Run the checks, and keep what they showed. If set-up fails, that is all there is."""
    seen = {each.result.check: each for each in run_on_commit(rig, commit, checks, lenient=lenient)}
    cache_runs(rig, commit, seen, lenient=lenient)
    return seen


def run_cached(
    rig: CheckContext, commit: str, checks: Sequence[Check], *, lenient: bool = False
) -> Observations:
    """As `observe`, but run only what has not been run on these very files."""
    files = _files(rig, commit, checks, lenient)
    seen = {}
    for check, file in files.items():
        with suppress(FileNotFoundError, msgspec.DecodeError):
            seen[check] = msgspec.json.decode(file.read_bytes(), type=CheckRun)
            os.utime(file)
    missing = [check for check in checks if check not in seen]
    return seen | (run_and_cache(rig, commit, missing, lenient=lenient) if missing else {})


def cache_runs(
    rig: CheckContext, commit: str, seen: Observations, *, lenient: bool = False
) -> None:
    folder = _folder(rig)
    folder.mkdir(parents=True, exist_ok=True)
    for check, file in _files(rig, commit, list(seen), lenient).items():
        # A run that broke off says more about the machine than about the files.
        is_whole = seen[check].exited_zero or seen[check].failures
        if is_whole and check.name != HIDDEN_CHECK:
            atomic_write(file, msgspec.json.encode(seen[check]))
    with suppress(FileNotFoundError):  # another thread is tidying too
        for file in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_KEPT]:
            file.unlink()


def _files(
    rig: CheckContext, commit: str, checks: Sequence[Check], lenient: bool
) -> dict[Check, Path]:
    """Named by all that we know to bear on the outcome."""
    rules = rig.landing
    tree = Git(Path(rules.repo)).tree_of(commit)
    env = sorted(allowed_environment(rules.env).items())
    setting = (tree, lenient, rules.setup, rules.copy, env, rig.config.sandbox)
    digests = {check: hashlib.sha256(ascii((setting, check)).encode()) for check in checks}
    return {check: _folder(rig) / f"{digest.hexdigest()}.json" for check, digest in digests.items()}


def _folder(rig: CheckContext) -> Path:
    return Path(rig.places.state, "baselines")
