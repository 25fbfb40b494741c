"""Runs set-up and checks in a sandbox, and caches the runs by the tree that they tested."""

import hashlib
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kanproof.checks import hidden
from kanproof.checks.indexes import Indexes
from kanproof.checks.network import CLOSED, explain_failure, network_for, with_network
from kanproof.checks.results import CheckRun, Collector, builds, describe_failure, expects_report
from kanproof.checks.scripts import check_scripts
from kanproof.checks.setup import makes_own_venv, project_environment, venv_command
from kanproof.checks.warm_caches import WarmCaches
from kanproof.git import workspaces
from kanproof.git.checkouts import Checkout
from kanproof.git.command import Git, readable
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import NO_FILES, tree_of
from kanproof.model.errors import KanproofError, StaleRun
from kanproof.model.evidence import HIDDEN_CHECK, SETUP, Check, CheckResult
from kanproof.model.limits import KIB
from kanproof.model.settings import Config, Landing
from kanproof.model.text import clip
from kanproof.process.command import Command, Finished, run, shell
from kanproof.process.locks import Lock
from kanproof.process.resources import Limits
from kanproof.runners.base import DEFAULT_OPTIONS, RunOptions
from kanproof.runners.registry import CODE
from kanproof.sandbox import tmpdirs
from kanproof.sandbox.backends import select_backend
from kanproof.sandbox.environment import allowed_environment, copied_secrets, granted_secrets
from kanproof.sandbox.rights import cache_folder, confine
from kanproof.util.files import atomic_write, check_disk_space
from kanproof.util.paths import BoardPaths
from kanproof.util.untrusted_folders import make_room, remove_path

_PASS_OUTPUT = 1 * KIB  # a failure keeps all of its tail; the log has the rest of either
_NOT_STARTED = (126, 127)  # the shell's "cannot execute" and "not found"
_CACHED_RUNS = 200
_SLOT_POLL_SECONDS = 0.2
_SETUP_CANCELLED = "Set-up was cancelled."
# Under CI, tools refuse to write snapshots and lock files, to focus on one test or to ask anything.
_AS_IN_CI = {"CI": "true"}

RunsByCheck = dict[Check, CheckRun]


class Interrupted(Exception):
    """The run was cancelled, so it has no result."""


class CheckExecutor(Protocol):
    """Does what `run_on_commit` does, on another machine or in a checkout that it keeps."""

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
    rules: ProtectionRules = ProtectionRules(NO_FILES, [])  # always made from the base
    hidden: tuple[Path, ...] = ()  # the files of every card's hidden check
    hidden_check: str | None = None  # this card's hidden command
    persons_check: str | None = None  # this card's own command, unless an agent made the card
    base: str | None = None  # the commit that `rules` was made from
    watched: tuple[str, ...] | None = None  # if set, replaces what `watched_files` computes
    executor: CheckExecutor | None = None
    approved: str | None = None  # a commit that has been tested, held and approved

    def watched_files(self) -> tuple[str, ...]:
        """Return the tests and scripts that the code under test must not rewrite as it runs."""
        if self.watched is not None:
            return self.watched
        rules = self.rules
        tests = [path for path in rules.base if path in CODE and rules.classify(path) != "source"]
        return tuple({*tests, *rules.commands.scripts})

    def with_rules_of(self, commit: str) -> "CheckContext":
        """Return a copy that takes its protection rules from `commit`."""
        landing = self.landing
        tree = tree_of(Git(Path(landing.repo)), commit)
        commands = filter(None, [landing.setup, *landing.checks.values()])
        rules = ProtectionRules(tree, commands, protected=landing.protected, tests=landing.tests)
        return replace(self, rules=rules)


class CheckRunner(Struct, frozen=True):
    """Runs a project's commands in one folder, sandboxed and with a minimal environment."""

    context: CheckContext
    folder: Path
    private: Path  # a throw-away folder for its temporary files and caches
    repo: Path | None = None  # None where the folder is no copy of a repository
    commit: str | None = None
    revealed: tuple[Path, ...] = ()  # the files of the hidden check that is being run

    def set_up(self, log: Path | None = None) -> CheckResult | None:
        """Run set-up. Return its result if it failed, or else None."""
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
        """Run set-up in an agent's workspace, and raise if it fails."""
        try:
            failure = self.set_up(log)
        except Interrupted:
            raise StaleRun(_SETUP_CANCELLED) from None
        if failure:
            output = clip(failure.output.strip(), 2000, keep_end=True)
            raise KanproofError(f"{describe_failure(failure)} in its workspace: {output}")

    def check(self, check: Check, options: RunOptions = DEFAULT_OPTIONS) -> CheckRun:
        log, base = self._new_log(), self.context.rules.base
        runner, line, script = self, check.command, check.command
        if check.name == HIDDEN_CHECK:
            script = str(self.context.hidden_check)
            line, revealed = hidden.reveal(script, self.repo, self.folder, self.temporary, base)
            runner = replace(self, revealed=revealed)
        command_files, command = CommandFiles(base, [script]), runner._command(shell(line))
        if check.name == HIDDEN_CHECK:  # or the code under test could send its files away
            command = with_network(command, CLOSED)
        watched = () if command_files.is_static else self.context.watched_files()
        change_times = {path: _change_time(self.folder / path) for path in watched}
        with Collector(make_room(self.temporary, log.stem)) as collector:
            command.env.update(collector.variables(command.env, command_files, options))
            result = self._run(check, command, log, options.timeout)
        rewritten = (
            path
            for path, before in change_times.items()
            if _change_time(self.folder / path) != before
        )
        return CheckRun(
            result,
            collector.report(self.folder, command.secrets),
            expects_report=expects_report(CommandFiles(NO_FILES, [script])),
            rewritten=tuple(map(readable, rewritten)),
        )

    @property
    def temporary(self) -> Path:
        """Its commands' `$TMPDIR`."""
        return tmpdirs.make(self.context.paths, self.private)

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
            readable=[*self.revealed, *map(Path, context.landing.readable)],
            scripts=check_scripts(
                context.config, context.paths, context.persons_check, context.hidden_check
            ),
            hidden=[path for path in context.hidden if path not in self.revealed],
        )
        env = allowed_environment(context.landing.env) | rights.env | _AS_IN_CI
        command = Command(
            argv=argv,
            cwd=self.folder,
            env=project_environment(self.folder, env, repo=repo, for_setup=for_setup),
            sandbox=rights.sandbox,
            limits=Limits(
                context.landing.max_memory, context.landing.max_processes, "[landing]", rights.own
            ),
            secrets=(*granted_secrets(context.landing.env), *copied_secrets(context.landing)),
        )
        packages = Indexes(context.paths, self.repo, context.landing.base or "HEAD")
        return with_network(command, network_for(context.landing.network, env, packages))

    def _run(
        self, check: Check, command: Command, log: Path, timeout: float | None = None
    ) -> CheckResult:
        """Run one command. A fault of the machine raises, so that the work is not blamed."""
        context = self.context
        if context.cancelled():
            raise Interrupted
        log.parent.mkdir(parents=True, exist_ok=True)
        finished = run(
            command,
            timeout=timeout or context.landing.timeout,
            log=log,
            cancelled=context.cancelled,
        )
        if finished.lost_keeper:
            raise ChildProcessError("A check or set-up was cut short, as its keeper was killed")
        if finished.cancelled:
            raise Interrupted
        if not finished.overrun:  # even one that exited 0 may have had no room for its report
            check_disk_space(context.paths.state, self.folder, self.private)
        output = finished.tail
        if finished.succeeded:
            output = clip(output, _PASS_OUTPUT, keep_end=True)
        elif check.name != HIDDEN_CHECK:
            output += "".join(f"\n{line}\n" for line in explain_failure(command, finished))
        return CheckResult(
            check=check,
            commit=self.commit,
            result=_outcome(finished),
            exit_code=None if finished.overrun else finished.exit.code,
            overrun=finished.overrun.phrase if finished.overrun else None,
            timed_out=finished.timed_out,
            seconds=round(finished.seconds, 3),
            log=log.name,
            log_digest=finished.log_digest,
            output=output,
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
    """Run the checks in a fresh checkout. If set-up fails, return only that run."""
    if context.executor:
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
    with _scratch_folder(context) as private:
        return CheckRunner(context, folder, private).check(check)


def run_setup(context: CheckContext, workspace: Path, log: Path, tree: str | None = None) -> None:
    """Set up a workspace. Give its `tree` only if no worker has had it yet."""
    slot = _setup_slot(context) if context.landing.setup else nullcontext()
    with slot, _scratch_folder(context) as private:
        caches = cache_folder(context.paths, workspace, private)
        warm = WarmCaches(context.paths, context.landing, caches, workspace)
        is_cold = not (caches.exists() or warm.restore())
        CheckRunner(context, workspace, private, Path(context.landing.repo)).set_up_workspace(log)
        if is_cold and tree:  # a machine that runs no checks has no other source of snapshots
            warm.save(tree, still_in_use=True)


def _setup_slot(context: CheckContext) -> Lock:
    """Allow a workspace's set-up for each core but one, which is left for the landing queue."""
    slots = [context.paths.locks / f"setup-{n}" for n in range((os.cpu_count() or 1) - 1 or 1)]
    while not (slot := next(filter(None, map(Lock.try_acquire, slots)), None)):
        if context.cancelled():
            raise StaleRun(_SETUP_CANCELLED)
        time.sleep(_SLOT_POLL_SECONDS)
    return slot


@contextmanager
def fresh_checkout(
    context: CheckContext, commit: str, *, save_caches: bool = False
) -> Iterator[tuple[Checkout, CheckRunner]]:
    """Check out `commit` with warm caches. Saved ones are handed out once its files have landed."""
    repo = Path(context.landing.repo)
    with _scratch_folder(context) as private:
        # Some projects take their name from their folder's.
        checkout = Checkout(repo, private / "files" / repo.name, private / "index")
        workspaces.fill(checkout, commit, copy=context.landing.copy)
        caches = cache_folder(context.paths, checkout.folder, private)
        warm = WarmCaches(context.paths, context.landing, caches, checkout.folder)
        warm.restore()
        yield checkout, CheckRunner(context, checkout.folder, private, repo, commit)
        if save_caches and not context.cancelled():
            warm.save(Git(repo).tree_of(commit))


@contextmanager
def _scratch_folder(context: CheckContext) -> Iterator[Path]:
    if parent := context.scratch:
        parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="" if parent else "kanproof-", dir=parent))
    try:
        yield folder
    finally:
        with suppress(OSError):  # the parent's next owner tries again
            remove_path(folder)
        tmpdirs.sweep(context.paths)


def run_uncached(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunsByCheck:
    """Run the checks without reading or writing the cache, as a repeat must."""
    return {each.result.check: each for each in run_on_commit(context, commit, checks, options)}


def run_and_cache(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunsByCheck:
    """Run the checks on a commit and cache the runs. If set-up fails, return only that run.

    Checks that have all passed on this very commit are not run again once it is approved.
    """
    if commit == context.approved and checks:
        cached = _cached_runs(context, commit, checks, options)
        passed = [run for run in cached.values() if run.exited_zero and run.result.commit == commit]
        if len(passed) == len(checks):
            return cached
    return cache_runs(context, commit, run_on_commit(context, commit, checks, options), options)


def run_cached(
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunsByCheck:
    """Return the cached runs for the commit's tree, and run the checks that have none."""
    by_check = _cached_runs(context, commit, checks, options)
    if not (missing := [check for check in checks if check not in by_check]):
        return by_check
    wanted = {*missing, *builds(by_check.values(), context.rules.base)}
    needed = [check for check in checks[: checks.index(missing[-1]) + 1] if check in wanted]
    return by_check | run_and_cache(context, commit, needed, options)


def cache_runs(
    context: CheckContext,
    commit: str,
    runs: Sequence[CheckRun],
    options: RunOptions = DEFAULT_OPTIONS,
) -> RunsByCheck:
    """Cache runs by tree, so that a landed candidate's runs are the next one's baseline."""
    by_check = {each.result.check: each for each in runs}
    folder = _cache_folder(context)
    folder.mkdir(parents=True, exist_ok=True)
    for check, file in _cache_files(context, commit, list(by_check), options).items():
        if check.name not in (SETUP, HIDDEN_CHECK):
            atomic_write(file, msgspec.json.encode(by_check[check]))
    with suppress(FileNotFoundError):  # another thread is pruning too
        for file in sorted(folder.glob("*.json"), key=os.path.getmtime)[:-_CACHED_RUNS]:
            file.unlink()
    return by_check


def _change_time(path: Path) -> object:
    """Return the file's ctime, which unlike its content or mtime cannot be restored."""
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None


def _outcome(finished: Finished) -> Literal["pass", "fail", "could_not_run"]:
    if finished.succeeded:
        return "pass"
    unstarted = finished.exit.error or finished.exit.code in _NOT_STARTED
    return "could_not_run" if unstarted and not (finished.timed_out or finished.overrun) else "fail"


def _cached_runs(
    context: CheckContext, commit: str, checks: Sequence[Check], options: RunOptions
) -> RunsByCheck:
    files = _cache_files(context, commit, checks, options)
    by_check = {}
    for check, file in files.items():
        with suppress(FileNotFoundError, msgspec.DecodeError):
            by_check[check] = msgspec.json.decode(file.read_bytes(), type=CheckRun)
            os.utime(file)
    if context.approved and Git(Path(context.landing.repo)).contains(commit, context.approved):
        return by_check  # these are the runs that the person judged
    # A run that broke off says more about the machine than about the files.
    return {check: run for check, run in by_check.items() if run.exited_zero or run.failures}


def _cache_files(
    context: CheckContext, commit: str, checks: Sequence[Check], options: RunOptions
) -> dict[Check, Path]:
    """Name each check's cache file by a digest of everything known to affect its result."""
    landing = context.landing
    tree = Git(Path(landing.repo)).tree_of(commit)
    env = sorted(allowed_environment(landing.env).items())
    sandbox = (context.config.sandbox, landing.network, landing.max_memory, landing.max_processes)
    setting = (tree, options, landing.setup, landing.copy, env, sandbox)
    digests = {check: hashlib.sha256(ascii((setting, check)).encode()) for check in checks}
    return {
        check: _cache_folder(context) / f"{digest.hexdigest()}.json"
        for check, digest in digests.items()
    }


def _cache_folder(context: CheckContext) -> Path:
    return Path(context.paths.state, "baselines")
