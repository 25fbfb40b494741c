"""Confirms, before any agent starts, that the checks run on the base, pass and can fail."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.evidence import flaky_tests, preflights
from kanproof.board.evidence.preflights import Preflight
from kanproof.board.runs.checks import context_for
from kanproof.checks import canary, execution
from kanproof.checks.execution import CheckContext, Interrupted, configured_checks
from kanproof.checks.flaky import FlakyTests
from kanproof.checks.results import CheckRun, describe_failure, last_output_line, result_of
from kanproof.checks.shared_checkouts import SharedCheckouts
from kanproof.git import bases, commits
from kanproof.git.command import Git, check_version, some_of
from kanproof.git.locate import resolve_base
from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.rules import ProtectionRules
from kanproof.landing.attempts import RECOVERABLE_ERRORS, LockedWorkDir
from kanproof.model.checker import describe_check
from kanproof.model.errors import (
    ForgeError,
    GitError,
    InvalidConfig,
    Outage,
    PreflightFailed,
    StorageError,
)
from kanproof.model.evidence import SETUP, CheckResult
from kanproof.model.limits import KIB
from kanproof.model.settings import Landing
from kanproof.model.text import clip, count_of, one_line
from kanproof.runners import junit
from kanproof.util import files
from kanproof.util.globs import expand
from kanproof.util.untrusted_folders import remove_path

_SKIP_REASONS_SHOWN = 10

_OUTPUT_SHOWN = 3 * KIB
_LOCK_POLL = 0.1
_GIT_PAUSE = 2
_REPAIR_PAUSE = 300  # a person must act, and each try may ask for a passphrase


def ensure(
    board: Board,
    *,
    allow_red_base: bool = False,
    retry: bool = False,
    cancelled: Callable[[], bool] | None = None,
) -> None:
    """Raise `PreflightFailed` unless the checks are fit to test work.

    A pass is remembered until set-up or the checks change, a failure until the base or the config
    does, and a failure of git itself only briefly. `retry` forgets a failure, and also an earlier
    `allow_red_base`. If it is cancelled, nothing is raised or remembered.
    """
    landing = board.config.landing
    if landing is None or board.repos.elsewhere(landing.repo):
        return
    # A key or a token can expire while a pass is remembered, so every `run` tries them.
    unsigned = commits.signing_problem(Git(Path(landing.repo))) if retry else None
    if not preflights.needs_preflight(landing):
        if unsigned:
            raise PreflightFailed(unsigned, reason=unsigned)
        return
    outcome = preflights.last_preflight(board)
    is_due = outcome and outcome.retry_at and outcome.retry_at <= board.now()
    is_stale = is_due or unsigned or (outcome and _is_stale(outcome, allow_red_base, retry))
    if outcome is None or is_stale or (retry and _forge_problem(landing)):
        try:
            outcome = _run_once(
                board, landing, outcome, allow_red_base, cancelled or (lambda: False)
            )
        except Interrupted:
            return
    if outcome.failure:
        shown = clip(outcome.output.strip(), _OUTPUT_SHOWN, keep_end=True)
        raise PreflightFailed(
            f"{outcome.failure}\n\n{shown}".strip(),
            reason=outcome.failure,
            git_failed=bool(outcome.retry_at)
            and not (outcome.cannot_sign or outcome.forge_refuses),
        )
    if (allow_red_base or retry) and outcome.red_allowed != allow_red_base:
        with board.write():
            preflights.remember_preflight(board, replace(outcome, red_allowed=allow_red_base))


def try_again(board: Board, landing: Landing) -> Preflight:
    """Run the preflight now, whatever is remembered.

    Only a pass is remembered, so that a trial in another shell cannot stop a dispatcher.
    """
    with _locked(board, landing, lambda: False) as work_dir:
        last = preflights.last_preflight(board)
        allow_red = bool(last and last.red_allowed)
        outcome = _run(_context(board, landing, lambda: False, work_dir), allow_red, board.now)
        if not (outcome.failure or allow_red):
            with board.write():
                preflights.remember_preflight(board, outcome)
        return outcome


def _notes_on_base(
    rules: ProtectionRules, runs: Sequence[CheckRun], allow_red: bool
) -> Iterator[str]:
    """Yield warnings about the checks: skipped tests, missing reports and known failures."""
    for each in runs:
        check = each.result.check
        name = f"The check '{one_line(check.name, 40)}'"
        if each.report:
            yield from _skips(name, junit.skips(each.report))
        elif each.exited_zero and not CommandFiles(rules.base, [check.command]).is_static:
            yield (
                f"{name} gives no test report, so only its exit status is seen. If it runs tests, "
                "have it write JUnit XML to $KANPROOF_JUNIT."
            )
        if allow_red and each.failures:
            known = count_of(len(each.failures), "known failure")
            yield f"{name} has {known}: {junit.some(each.failures)}."
        elif allow_red and not each.exited_zero:
            yield f"{name} fails without naming a test, so no card lands until one fixes it."


def _skips(name: str, by_reason: dict[str, list[str]]) -> Iterator[str]:
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for reason, tests in commonest[:_SKIP_REASONS_SHOWN]:
        yield f"{name} skips {count_of(len(tests), 'test')} ({reason}): {junit.some(tests)}."
    if rest := sum(len(tests) for _, tests in commonest[_SKIP_REASONS_SHOWN:]):
        yield f"{name} skips {count_of(rest, 'more test')}, for other reasons."


def _is_stale(last: Preflight, allow_red_base: bool, retry: bool) -> bool:
    if not last.failure and (last.red_allowed or not allow_red_base):
        return last.is_red and retry and not allow_red_base
    try:
        if not last.failure:  # it may have gone red since, and then its failures are wanted
            return last.commit != _base(last.landing)[1]
        return retry or (allow_red_base and last.is_red) or last.commit != _base(last.landing)[1]
    except RECOVERABLE_ERRORS:
        return last.commit is not None


def _run_once(
    board: Board,
    landing: Landing,
    stale: Preflight | None,
    allow_red: bool,
    cancelled: Callable[[], bool],
) -> Preflight:
    """Run the preflight under a lock. A pass by another dispatcher meanwhile is reused."""
    with _locked(board, landing, cancelled) as work_dir:
        if (latest := preflights.last_preflight(board)) and latest != stale and not latest.failure:
            return latest
        outcome = _run(_context(board, landing, cancelled, work_dir), allow_red, board.now)
        if stale and _failed_alike(stale, outcome):
            # Each try names another scratch folder, and would be announced as a new failure.
            outcome = replace(outcome, failure=stale.failure)
        with board.write():
            preflights.remember_preflight(board, outcome)
        return outcome


def _failed_alike(one: Preflight, other: Preflight) -> bool:
    """Whether git failed both times, or signing did, on the same commit."""
    are_retried = all(each.retry_at and not each.forge_refuses for each in (one, other))
    return are_retried and (one.commit, one.cannot_sign) == (other.commit, other.cannot_sign)


@contextmanager
def _locked(
    board: Board, landing: Landing, cancelled: Callable[[], bool]
) -> Iterator[LockedWorkDir]:
    paths = board.paths
    while not (work_dir := LockedWorkDir.try_take(paths, "preflight", paths.state, landing.repo)):
        if cancelled():
            raise Interrupted
        time.sleep(_LOCK_POLL)
    try:
        yield work_dir
    finally:
        work_dir.release()


def _context(
    board: Board, landing: Landing, cancelled: Callable[[], bool], work_dir: LockedWorkDir
) -> CheckContext:
    logs = board.paths.logs("preflight")
    remove_path(logs)
    return context_for(board, landing, cancelled, scratch=work_dir.folder, logs=logs)


def _run(context: CheckContext, allow_red: bool, now: Callable[[], int]) -> Preflight:
    passed = Preflight(landing=context.landing, sandbox=context.config.sandbox, commit=None)
    try:
        base, commit = _base(context.landing)
        passed = replace(passed, commit=commit)
        check_version()
        if problem := commits.signing_problem(Git(Path(context.landing.repo))):
            return replace(
                passed, failure=problem, retry_at=now() + _REPAIR_PAUSE, cannot_sign=True
            )
        if problem := _forge_problem(context.landing):
            return replace(
                passed, failure=problem, retry_at=now() + _REPAIR_PAUSE, forge_refuses=True
            )
        return _check_base(context.with_rules_of(commit), base, passed, allow_red)
    except (StorageError, ChildProcessError):
        raise  # that says nothing of the base, so it is not remembered
    except RECOVERABLE_ERRORS as error:
        files.check_disk_space(context.paths.state, context.landing.repo)
        git_failed = isinstance(error, GitError) and "busy" in error.details
        retry_at = now() + _GIT_PAUSE if git_failed else None
        return replace(passed, failure=one_line(str(error)), retry_at=retry_at)


def _forge_problem(landing: Landing) -> str | None:
    """Say why no work could be merged and verified there. Agents can work through an outage."""
    if landing.remote:
        from kanproof.landing.pulls import merging  # HTTP is slow to import

        try:
            with suppress(Outage, GitError):
                merging.examine(landing)
        except (ForgeError, InvalidConfig) as error:
            return one_line(str(error))
    return None


def _check_base(context: CheckContext, base: str, passed: Preflight, allow_red: bool) -> Preflight:
    assert passed.commit is not None
    with execution.fresh_checkout(context, passed.commit, save_caches=True) as (checkout, runner):
        runs = list(execution.run_each(checkout, runner, configured_checks(context.landing)))
        with SharedCheckouts(passed.commit) as shared:
            flaky = FlakyTests(replace(context, executor=shared), passed.commit)
            runs = flaky.settle(passed.commit, runs)
        execution.cache_runs(context, passed.commit, runs)
        results = [result_of(each, each) for each in runs]
        notes = [f"The test {flaky_tests.describe(each)}." for each in flaky.met.values()]
        passed = replace(passed, notes=(*notes, *_notes_on_base(context.rules, runs, allow_red)))
        for result in results:
            if result.check.name == SETUP or result.result == "could_not_run" or result.was_stopped:
                failure = _cannot_run(result, base, context.landing)
                return replace(passed, failure=failure, output=result.output)
        red = [result for result in results if result.result == "fail"]
        if red and not allow_red:
            failure = _red_base(red[0], base, context.landing)
            output = "\n".join([red[0].output, *passed.notes])
            return replace(passed, failure=failure, output=output, is_red=True)
        green = {e.result.check: e for e in runs if result_of(e, e, e.failures).result == "pass"}
        for check in canary.covered_checks(context.landing, list(green)):
            if blind := canary.passes_when_garbled(checkout, runner, green[check]):
                return replace(
                    passed, failure=_canary_failure(*blind, context.landing), output=blind[0].output
                )
    known = {each.result.check.name: tuple(each.failures) for each in runs if each.failures}
    return replace(passed, is_red=bool(red), red_allowed=allow_red, known=known)


def _base(landing: Landing) -> tuple[str, str]:
    base = resolve_base(Path(landing.repo), landing.base)
    return base, bases.tip(Path(landing.repo), base, landing.remote)


def _cannot_run(result: CheckResult, base: str, landing: Landing) -> str:
    if result.overrun:
        return f"{describe_failure(result)} on {base}, before any card's work."
    if result.timed_out:
        return (
            f"{describe_failure(result)} on {base}. Raise `timeout` under [landing] in "
            "kanproof.toml."
        )
    return (
        f"{describe_failure(result)} in a fresh checkout of {base}{last_output_line(result)}. "
        f"Correct the command, or {_config_advice(landing)}."
    )


def _red_base(result: CheckResult, base: str, landing: Landing) -> str:
    return (
        f"{describe_failure(result)} in a fresh checkout of {base}, before any card's work"
        f"{last_output_line(result)}. If the cards are meant to fix that, run with "
        "--allow-red-base. If it passes in your own folder, commit what it needs, or "
        f"{_config_advice(landing)}."
    )


def _config_advice(landing: Landing) -> str:
    missing = [name for name in landing.copy if not expand(landing.repo, [name])]
    return (
        "supply what is missing under [landing] in kanproof.toml: `setup` installs dependencies, "
        "`copy` brings untracked files, `env` passes variables, and `readable` and `network` open "
        "other files and hosts"
    ) + (f" (`copy` names {some_of(missing)}, which you do not have)" if missing else "")


def _canary_failure(result: CheckResult, garbled: list[str], landing: Landing) -> str:
    others = [
        c for c in canary.covered_checks(landing, configured_checks(landing)) if c != result.check
    ]
    setting = "[" + ", ".join(f'"{c.name}"' for c in others) + "]" if others else "false"
    return (
        f"As a canary, Kanproof broke the source on purpose ({some_of(garbled, 3)}), and "
        f"{describe_check(result.check)} still passes, so it cannot judge work. If it tests an "
        "installed copy, have `setup` install the checkout's, as `pip install -e .` does. If it "
        f"is not meant to read the source, set `canary = {setting}` under [landing]."
    )
