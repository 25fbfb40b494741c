"""The canary: garble the source, and each check must fail. One that passes reads another copy."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from kanproof.checks.execution import CheckRunner, fresh_checkout
from kanproof.checks.results import CheckRun, grade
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


def watched(landing: Landing, checks: Sequence[Check]) -> list[Check]:
    """The checks that must notice."""
    if isinstance(landing.canary, bool):
        return list(checks) if landing.canary else []
    return [check for check in checks if check.name in landing.canary]


def blind_pass(
    checkout: Checkout, runner: CheckRunner, base: CheckRun
) -> tuple[CheckResult, list[str]] | None:
    """The check's result and the garbled files, if it passed regardless. `runner` is set up."""
    assert runner.commit is not None
    check = base.result.check
    checkout.write(runner.commit)
    if not (victims := source_files(_files_with_content(checkout), check, runner.context.rules)):
        return None
    _garble(checkout, victims)
    result = _try_garbled(runner, base)
    if result.result == "pass" and runner.context.landing.setup:
        # It may rightly read what set-up built from the source, so garble before set-up too.
        with fresh_checkout(runner.context, runner.commit) as (second, second_runner):
            _garble(second, victims)
            second_runner.set_up()
            result = _try_garbled(second_runner, base)
    return (result, victims) if result.result == "pass" else None


def _try_garbled(runner: CheckRunner, base: CheckRun) -> CheckResult:
    """One failure is enough, unless it could be one that the base has too."""
    seen = runner.check(base.result.check, RunOptions(fail_fast=not base.failures))
    return grade(seen, base, base.failures)


def source_files(files: Sequence[str], check: Check, book: ProtectionRules) -> list[str]:
    """The files to garble for one check. Where there are none, it has nothing to notice."""
    programs = _programs(check.command)
    fair = [f for f in files if f not in programs and not _is_spared(f)]
    fair = [file for file in fair if book.classify(file) == "source"]
    source, scripts = _ending_in(_SOURCE, fair), _ending_in(_SHELL, fair)
    # In most projects a shell script only starts things, the checks among them.
    scripts_count = len(scripts) >= len(source) or re.search(_READS_SHELL, check.command)
    return source + scripts if scripts_count else source


def _programs(command: str) -> set[str]:
    """The files that a command line runs, as opposed to those it only names."""
    started = {word.removeprefix("./") for word in started_words(["sh", "-c", command])}
    return started | {module.replace(".", "/") + ".py" for module in started}  # after `python -m`


def _ending_in(suffixes: str, files: Sequence[str]) -> list[str]:
    endings = tuple(f".{suffix}" for suffix in suffixes.split())
    return [file for file in files if file.lower().endswith(endings)]


def _is_spared(file: str) -> bool:
    """Wider than the class of tests: sparing a file by mistake does no harm here."""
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
