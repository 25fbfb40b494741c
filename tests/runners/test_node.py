"""Real runs of `node --test`, jest, vitest and mocha."""

import json
import os
import subprocess

import pytest

from kanproof.checks.results import Collector
from kanproof.guard.command_analysis import CommandFiles
from kanproof.runners.base import RunOptions
from kanproof.runners.results import CUT_SHORT
from tests.support.javascript import PACKAGES, use_javascript_tools
from tests.support.repos import write
from tests.support.trees import tree

pytestmark = pytest.mark.slow

PREAMBLE = "const { describe, it } = globalThis.it ? globalThis : require('node:test');\n"
SUMS = """
describe('sums', () => {
  it('adds (1 + 1)', () => {});
  it('twice', () => {});
  it('twice', () => {});
  it.skip('later', () => {});
});
"""
MIXED = "it('fails', () => { throw new Error('no luck') }); it('ok', () => {});"
STARTS_MOCHA = """
it('a', function () {
  this.timeout?.(0);
  require('assert').equal(require('child_process').spawnSync('mocha', ['inner.js']).status, 1);
});
"""
FILES = {
    "one/a.test.js": PREAMBLE + SUMS,
    "one/b.test.js": PREAMBLE + "it('twice', () => {});",
    "two/c.test.js": PREAMBLE + MIXED,
}
OUTCOMES = {
    "one/a.test.js::sums > adds (1 + 1)": "passed",
    "one/a.test.js::sums > twice": "passed",
    "one/a.test.js::sums > twice #2": "passed",
    "one/a.test.js::sums > later": "skipped",
    "one/b.test.js::twice": "passed",
    "two/c.test.js::fails": "failed",
    "two/c.test.js::ok": "passed",
}
# Each starts its runner twice, and first with a reporter of its own that writes own.txt.
SCRIPTS = {
    "node": "node --test --test-reporter=tap --experimental-test-coverage one/* >own.txt"
    " && NODE_OPTIONS=--no-warnings node --test two/*",
    "jest": "jest one -i --coverage --json --outputFile=own.txt"
    " && NODE_OPTIONS=--no-warnings jest two --reporters=summary",
    "vitest": "vitest run one --globals --coverage --reporter junit --outputFile=own.txt"
    " && vitest run two --globals",
    "mocha": "mocha one --timeout 0 --reporter json >own.txt"
    " && mocha two --timeout 0 --no-warnings --parallel --jobs 2",
}
CHECKS = {"node": "make", "jest": "npm test", "vitest": "pnpm test", "mocha": "make"}
UNREACHABLE_COVERAGE = {
    "jest.config.json": '{"coverageThreshold": {"global": {"lines": 100}},'
    ' "collectCoverageFrom": ["unused.js"]}',
    "vitest.config.mjs": "export default {test: {coverage: {thresholds: {lines: 100}}}}",
    "unused.js": "console.log(1);",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    use_javascript_tools(monkeypatch)
    root = tmp_path / "a checkout"

    def run(check, files, only=()):
        write(root, files)
        (tmp_path / "node_modules").symlink_to(PACKAGES)
        with Collector(tmp_path / "the reports") as collector:
            env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CI": "true"}
            env |= {"TMPDIR": str(tmp_path), "npm_config_update_notifier": "false"}
            commands = CommandFiles(tree(files), [check])
            env |= collector.variables(env, commands, RunOptions(only=only))
            subprocess.run(check, shell=True, cwd=root, env=env, stdin=subprocess.DEVNULL)
        return collector.report(root)

    run.root = root
    return run


def project(runner):
    package = json.dumps({"scripts": {"test": SCRIPTS[runner]}})
    return FILES | {"package.json": package, "Makefile": f"test:\n\t{SCRIPTS[runner]}\n"}


@pytest.mark.parametrize("runner", SCRIPTS)
def test_each_test_is_reported_with_its_file_beside_the_projects_own_report(run, runner):
    report = run(CHECKS[runner], project(runner))
    assert (report.outcomes, report.fault) == (OUTCOMES, None)
    assert report.files == {test: test.partition("::")[0] for test in OUTCOMES}
    assert "no luck" in report.messages["two/c.test.js::fails"]
    assert "adds (1 + 1)" in (run.root / "own.txt").read_text()


@pytest.mark.parametrize(
    "runner", ["node", "jest", pytest.param("vitest", marks=pytest.mark.extra), "mocha"]
)
def test_chosen_tests_run_whatever_the_coverage(run, runner):
    only = ("one/a.test.js::sums > adds (1 + 1)", "two/c.test.js::ok", "test_other.py::test_a")
    report = run(CHECKS[runner], project(runner) | UNREACHABLE_COVERAGE, only)
    if runner == "node":  # it runs whole files
        assert {*report.files.values()} == {"one/a.test.js", "two/c.test.js"}
        assert report.outcomes["two/c.test.js::ok"] == "passed"
    elif runner == "mocha":  # as does its parallel mode
        assert {*report.outcomes} == {*only[:2], "two/c.test.js::fails"}
    else:
        assert report.outcomes == dict.fromkeys(only[:2], "passed")
    assert report.fault is None


@pytest.mark.parametrize(
    "runner", ["node", pytest.param("jest", marks=pytest.mark.extra), "vitest", "mocha"]
)
def test_a_chosen_file_runs_though_the_scripts_first_command_has_none_of_it(run, runner):
    report = run("make", project(runner), ("two/c.test.js",))
    assert report.outcomes == {"two/c.test.js::fails": "failed", "two/c.test.js::ok": "passed"}


@pytest.mark.parametrize("check", ["node --test", "jest", "vitest run --globals", "mocha ."])
def test_a_file_that_cannot_be_loaded_is_one_failure(run, check):
    report = run(check, {"package.json": "{}", "a.test.js": "throw new Error('no luck')"})
    assert (report.outcomes, report.fault) == ({"a.test.js": "failed"}, None)


@pytest.mark.parametrize("check", ["node --test", "jest", "mocha ."])
def test_an_exit_in_the_middle_cuts_the_report_short(run, check):
    tests = PREAMBLE + "it('a', () => {}); it('b', () => process.exit(0));"
    assert run(check, {"package.json": "{}", "a.test.js": tests}).fault == CUT_SHORT


@pytest.mark.parametrize("check", ["node --test a.test.js", "mocha a.test.js"])
def test_a_runner_that_a_test_starts_does_not_report(run, check):
    files = {
        "a.test.js": PREAMBLE + STARTS_MOCHA,
        "inner.js": "it('inner', () => { throw new Error() });",
    }
    assert run(check, files).outcomes == {"a.test.js::a": "passed"}
