"""The canary garbles the source and expects each check to fail.

A check that still passes is testing some other copy of the project.
"""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kanproof.checks.execution import CheckRunner, fresh_checkout
from kanproof.checks.results import CheckRun, result_of
from kanproof.git.checkouts import Checkout
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.shell import started_words
from kanproof.model.evidence import Check, CheckResult
from kanproof.model.settings import Landing
from kanproof.runners.base import RunOptions
from kanproof.runners.generic import may_be_test
from kanproof.runners.registry import RUNNERS, words
from kanproof.util.globs import Globs
from kanproof.util.untrusted_folders import make_room

# A syntax error in every language below. PHP would print anything outside its opening tag.
_GARBAGE = "<?php )( ][ Kanproof has garbled this file on purpose.\n"

_SOURCE = """
    py pyx js jsx mjs cjs ts tsx mts cts vue svelte go rs c h cc cpp cxx hpp m mm cs fs java kt
    scala groovy clj swift rb php pl pm lua r jl ex exs erl hs ml dart zig nim
"""
_SHELL = "sh bash zsh"
_READS_SHELL = r"shellcheck|shfmt|bats|sh -n"

# Garbling a test, or what runs the tests, would fail a check that never reads the source.
_TEST_FOLDER = r"_*(tests?|testing|specs?|testdata|e2e|ci)_*|\..*"
_TOOLING_FILE = r"""(?x)
    (.*[._-])?(run)?(tests?|specs?)([._-].*)?\.\w+ | (run[_-]?)?(checks?|lint|ci|verify)\.\w+
  | \..* | .*\.(config|conf|setup)\.\w+
"""
_BUILD_SCRIPTS = Globs(words(runner.build_scripts for runner in RUNNERS))


def covered_checks(landing: Landing, checks: Sequence[Check]) -> list[Check]:
    """Return the checks that must fail on garbled source."""
    if isinstance(landing.canary, bool):
        return list(checks) if landing.canary else []
    return [check for check in checks if check.name in landing.canary]


def passes_when_garbled(
    checkout: Checkout, runner: CheckRunner, base: CheckRun
) -> tuple[CheckResult, list[str]] | None:
    """Return the result and the garbled files if the check still passes, or else None.

    Set-up must already have run in `checkout`.
    """
    assert runner.commit is not None
    check = base.result.check
    checkout.write(runner.commit)
    if not (targets := source_files(_files_with_content(checkout), check, runner.context.rules)):
        return None
    _garble(checkout, targets)
    result = _run_garbled(runner, base)
    if result.result == "pass" and runner.context.landing.setup:
        # It may rightly read what set-up built from the source, so garble before set-up too.
        with fresh_checkout(runner.context, runner.commit) as (second, second_runner):
            _garble(second, targets)
            second_runner.set_up()
            result = _run_garbled(second_runner, base)
    return (result, targets) if result.result == "pass" else None


def source_files(files: Sequence[str], check: Check, rules: ProtectionRules) -> list[str]:
    """Return the files to garble for one check. If there are none, the canary skips it."""
    programs = _programs(check.command)
    eligible = [f for f in files if f not in programs and not _is_spared(f)]
    eligible = [file for file in eligible if rules.classify(file) == "source"]
    source, scripts = _ending_in(_SOURCE, eligible), _ending_in(_SHELL, eligible)
    # In most projects a shell script only starts things, the checks among them.
    scripts_count = len(scripts) >= len(source) or re.search(_READS_SHELL, check.command)
    return source + scripts if scripts_count else source


def _run_garbled(runner: CheckRunner, base: CheckRun) -> CheckResult:
    """Run the check, stopping at the first failure unless the base has failures of its own."""
    run = runner.check(base.result.check, RunOptions(fail_fast=not base.failures))
    return result_of(run, base, base.failures)


def _programs(command: str) -> set[str]:
    """Return the files that a command line runs, as opposed to those it only names."""
    started = {word.removeprefix("./") for word in started_words(["sh", "-c", command])}
    return started | {module.replace(".", "/") + ".py" for module in started}  # after `python -m`


def _ending_in(suffixes: str, files: Sequence[str]) -> list[str]:
    endings = tuple(f".{suffix}" for suffix in suffixes.split())
    return [file for file in files if file.lower().endswith(endings)]


def _is_spared(file: str) -> bool:
    """Match anything like a test or tooling. Sparing a source file by mistake does no harm."""
    *folders, name = PurePosixPath(file).parts
    return (
        any(re.fullmatch(_TEST_FOLDER, folder.lower()) for folder in folders)
        or re.fullmatch(_TOOLING_FILE, name) is not None
        or may_be_test(name)
        or name in _BUILD_SCRIPTS
    )


def _files_with_content(checkout: Checkout) -> list[str]:
    files = (entry.path for entry in checkout.entries() if entry.mode.startswith("100"))
    return [file for file in files if (checkout.folder / file).stat().st_size]


def _garble(checkout: Checkout, files: Sequence[str]) -> None:
    for file in files:
        mode = (checkout.folder / file).stat().st_mode
        path = make_room(checkout.folder, file)  # an installer may have made hard links to it
        path.write_text(_GARBAGE)
        path.chmod(mode)
