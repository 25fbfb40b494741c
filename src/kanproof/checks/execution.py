"""Running set-up and checks, in a fresh checkout or in place. Nothing here touches the board."""

import hashlib
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.checks import hidden
from kanproof.checks.results import CheckRun, Collector, describe_failure, expects_report
from kanproof.checks.setup import makes_own_venv, project_environment, venv_command
from kanproof.git import workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git, readable
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import NO_FILES, tree_of
from kanproof.model.errors import KanproofError
from kanproof.model.evidence import HIDDEN_CHECK, SETUP, Check, CheckResult
from kanproof.model.limits import KIB
from kanproof.model.settings import Config, Landing
from kanproof.model.text import clip
from kanproof.process.command import Command, Finished, run, shell
from kanproof.runners.base import DEFAULT_OPTIONS, RunOptions
from kanproof.runners.registry import CODE
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment, granted_secrets
from kanproof.sandbox.rights import confine
from kanproof.util.files import atomic_write, check_disk_space
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import make_room, remove_path

_PASS_OUTPUT = 1 * KIB  # a failure keeps all of its tail; the log has the rest of either
_NOT_STARTED = (126, 127)  # the shell's "cannot execute" and "not found"


class Interrupted(Exception):
    """The run was cancelled, so it shows nothing."""


class CheckExecutor(Protocol):
    """Does what `run_on_commit` does, on another machine."""

    def __call__(
        self, context: "CheckContext", commit: str, checks: Sequence[Check], options: RunOptions
    ) -> list[CheckRun]: ...


class CheckContext(Struct, frozen=True, kw_only=True):
    """All that running checks needs, besides a commit or a folder."""

    landing: Landing
    config: Config
    paths: BoardPaths
    scratch: Path | None = None  # where checkouts go, if not in the system's temporary folder
    logs: Path | None = None  # None if they are not kept
    cancelled: Callable[[], bool] = lambda: False
    rules: ProtectionRules = ProtectionRules(NO_FILES, [])  # the base's, whichever commit is run
    hidden: tuple[Path, ...] = ()  # the files of every card's hidden check
    hidden_check: str | None = None  # this card's
    base: str | None = None  # the commit that `rules` was made from
    watched: tuple[str, ...] | None = None  # where `rules` has only the base's files
    executor: CheckExecutor | None = None

    def watched_files(self) -> tuple[str, ...]:
        """The code under test runs before some tests are read, and could rewrite them."""
        if self.watched is not None:
            return self.watched
        rules = self.rules
        tests = [path for path in rules.base if path in CODE and rules.classify(path) != "source"]
        return tuple({*tests, *rules.reach.scripts})

    def with_rules_of(self, commit: str) -> "CheckContext":
        landing = self.landing
        tree = tree_of(Git(Path(landing.repo)), commit)
        commands = filter(None, [landing.setup, *landing.checks.values()])
        rules = ProtectionRules(tree, commands, protected=landing.protected, tests=landing.tests)
        return replace(self, rules=rules)


class CheckRunner(Struct, frozen=True):
    """Runs a project's commands in one folder: confined, and with little inherited."""

    context: CheckContext
    folder: Path
    private: Path  # a throw-away folder for its temporary files and caches
    repo: Path | None = None  # None where the folder is no copy of a repository
    commit: str | None = None
    revealed: tuple[Path, ...] = ()  # the files of the hidden check that is being run

    def set_up(self, log: Path | None = None) -> CheckResult | None:
        """Its result if it failed."""
        if not (setup := self.context.landing.setup):
            return None
        check, log = Check(SETUP, setup), log or self._new_log()
        if argv := venv_command(self.folder, setup):
            made = self._run(check, self._command(argv), log)
            if made.result != "pass" and not makes_own_venv(setup):
                return made
        result = self._run(check, self._command(shell(setup), for_setup=True), log)
        return None if result.result == "pass" else result

    def set_up_workspace(self, log: Path | None = None) -> None:
        """For a folder in which an agent is to work, where a failure is an error."""
        try:
            failure = self.set_up(log)
        except Interrupted:
            raise KanproofError("Set-up was cancelled.") from None
        if failure:
            output = clip(failure.output.strip(), 2000, keep_end=True)
            raise KanproofError(f"{describe_failure(failure)} in its workspace: {output}")

    def check(self, check: Check, options: RunOptions = DEFAULT_OPTIONS) -> CheckRun:
        log, base = self._new_log(), self.context.rules.base
        runner, line, script = self, check.command, check.command
        if check.name == HIDDEN_CHECK:
            script = str(self.context.hidden_check)
            line, revealed = hidden.reveal(script, self.repo, self.folder, self.private, base)
            runner = replace(self, revealed=revealed)
        reach, command = CommandFiles(base, [script]), runner._command(shell(line))
        watched = () if reach.is_static else self.context.watched_files()
        stamps = {path: _stamp(self.folder / path) for path in watched}
        with Collector(make_room(self.private, f"tmp/{log.stem}")) as collector:
            command.env.update(collector.variables(command.env, reach, options))
            result = self._run(check, command, log)
        rewritten = (path for path, stamp in stamps.items() if _stamp(self.folder / path) != stamp)
        return CheckRun(
            result,
            collector.report(self.folder, command.secrets),
            expects_report=expects_report(CommandFiles(NO_FILES, [script])),
            rewritten=tuple(map(readable, rewritten)),
        )

    def _new_log(self) -> Path:
        return (self.context.logs or self.private) / f"check-{secrets.token_hex(6)}.log"

    def _command(self, argv: tuple[str, ...], *, for_setup: bool = False) -> Command:
        context, repo = self.context, self.repo or self.folder
        rights = confine(
            context.config,
            context.paths,
            workdir=self.folder,
            private=self.private,
            repo=self.repo,
            writable=map(Path, context.landing.writable),
            readable=self.revealed,
            hidden=[path for path in context.hidden if path not in self.revealed],
        )
        env = allowed_environment(context.landing.env) | rights.env
        return Command(
            argv=argv,
            cwd=self.folder,
            env=project_environment(self.folder, env, repo=repo, for_setup=for_setup),
            sandbox=rights.sandbox,
            secrets=granted_secrets(context.landing.env),
        )

    def _run(self, check: Check, command: Command, log: Path) -> CheckResult:
        """Raises where the machine failed, for which the work must not get the blame."""
        context = self.context
        if context.cancelled():
            raise Interrupted
        log.parent.mkdir(parents=True, exist_ok=True)
        ended = run(command, timeout=context.landing.timeout, log=log, cancelled=context.cancelled)
        if ended.lost_keeper:
            raise ChildProcessError("A check or set-up was cut short, as its keeper was killed")
        if ended.cancelled:
            raise Interrupted
        if not ended.succeeded:
            check_disk_space(context.paths.state, self.folder, self.private)
        return CheckResult(
            check=check,
            commit=self.commit,
            result=_outcome(ended),
            exit_code=ended.exit.code,
            timed_out=ended.timed_out,
            seconds=round(ended.seconds, 3),
            log=log.name,
            log_digest=ended.log_digest,
            output=clip(ended.tail, _PASS_OUTPUT, keep_end=True) if ended.succeeded else ended.tail,
            containment=select_backend(context.config.sandbox).name,
        )


def configured_checks(landing: Landing) -> tuple[Check, ...]:
    return tuple(Check(name, command) for name, command in landing.checks.items())


def run_on_commit(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> list[CheckRun]:
    """What each check showed; or only set-up, if that fails."""
    # A hidden check's files never leave this machine, so the base is tried here too, like for like.
    if context.executor and not context.hidden_check:
        return context.executor(context, commit, checks, options)
    with fresh_checkout(context, commit) as (checkout, runner):
        return list(run_each(checkout, runner, checks, options))


def run_each(
    checkout: Checkout,
    runner: CheckRunner,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> Iterator[CheckRun]:
    """Set up, and run each check when its result is asked for."""
    assert runner.commit is not None
    if failure := runner.set_up():
        yield CheckRun(failure)
        return
    for number, check in enumerate(checks):
        if number or runner.context.landing.setup:
            checkout.write(runner.commit)  # whatever ran before may have edited tracked files
        yield runner.check(check, options)


def run_in_folder(context: CheckContext, folder: Path, check: Check) -> CheckRun:
    """Run a check in place, for work that is not in a repository."""
    with scratch_folder(context.scratch) as private:
        return CheckRunner(context, folder, private).check(check)


def run_setup(context: CheckContext, workspace: Path, log: Path) -> None:
    with scratch_folder(context.scratch) as private:
        CheckRunner(context, workspace, private, Path(context.landing.repo)).set_up_workspace(log)


@contextmanager
def fresh_checkout(context: CheckContext, commit: str) -> Iterator[tuple[Checkout, CheckRunner]]:
    repo = Path(context.landing.repo)
    with scratch_folder(context.scratch) as private:
        # Some projects take their name from their folder's.
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        workspaces.fill(checkout, commit, copy=context.landing.copy)
        yield checkout, CheckRunner(context, checkout.folder, private, repo, commit)


@contextmanager
def scratch_folder(parent: Path | None) -> Iterator[Path]:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="" if parent else "kanproof-", dir=parent))
    try:
        yield folder
    finally:
        with suppress(OSError):  # the parent's next owner tries again
            remove_path(folder)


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
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> Observations:
    """Run the checks, and keep what they showed. If set-up fails, that is all there is."""
    return cache_runs(context, commit, run_on_commit(context, commit, checks, options), options)


def run_cached(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> Observations:
    """As `run_and_cache`, but run only what has not been run on these very files."""
    files = _files(context, commit, checks, options)
    seen = {}
    for check, file in files.items():
        with suppress(FileNotFoundError, msgspec.DecodeError):
            seen[check] = msgspec.json.decode(file.read_bytes(), type=CheckRun)
            os.utime(file)
    missing = [check for check in checks if check not in seen]
    return seen | (run_and_cache(context, commit, missing, options) if missing else {})


def cache_runs(
    context: CheckContext,
    commit: str,
    runs: Sequence[CheckRun],
    options: RunOptions = DEFAULT_OPTIONS,
) -> Observations:
    """Runs are kept by tree, so that the last candidate to land is the next one's baseline."""
    seen = {each.result.check: each for each in runs}
    folder = _folder(context)
    folder.mkdir(parents=True, exist_ok=True)
    for check, file in _files(context, commit, list(seen), options).items():
        # A run that broke off says more about the machine than about the files.
        is_whole = seen[check].exited_zero or seen[check].failures
        if is_whole and check.name != HIDDEN_CHECK:
            atomic_write(file, msgspec.json.encode(seen[check]))
    with suppress(FileNotFoundError):  # another thread is tidying too
        for file in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_KEPT]:
            file.unlink()
    return seen


def _files(
    context: CheckContext, commit: str, checks: Sequence[Check], options: RunOptions
) -> dict[Check, Path]:
    """Named by all that we know to bear on the outcome."""
    landing = context.landing
    tree = Git(Path(landing.repo)).tree_of(commit)
    env = sorted(allowed_environment(landing.env).items())
    setting = (tree, options, landing.setup, landing.copy, env, context.config.sandbox)
    digests = {check: hashlib.sha256(ascii((setting, check)).encode()) for check in checks}
    return {
        check: _folder(context) / f"{digest.hexdigest()}.json" for check, digest in digests.items()
    }


def _folder(context: CheckContext) -> Path:
    return Path(context.paths.state, "baselines")
