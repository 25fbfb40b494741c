"""Real runs of pytest and unittest, however a project starts them."""

import os
import subprocess
import sys

import pytest

from kanproof.checks.results import Collector
from kanproof.guard.command_analysis import CommandFiles
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.runners.results import CUT_SHORT
from tests.support.programs import require, require_library
from tests.support.repos import write
from tests.support.trees import tree

pytestmark = pytest.mark.slow

CALC = "def add(a, b):\n    return a + b\n\ndef unused():\n    return 0\n"
TESTS = """
import os, unittest, calc
class T(unittest.TestCase):
    def test_add(self): assert calc.add(2, 3) == 5
    def test_ci(self): assert os.environ["CI"] == "true"
"""
PROJECT = {"calc.py": CALC, **{f"test_{name}.py": TESTS for name in "abc"}}
ONLY = ("test_a.py::T::test_add", "test_b.py", "calc.test.js > adds")
CHOSEN = ["test_a.py::T::test_add", "test_b.py::T::test_add", "test_b.py::T::test_ci"]
RUNNERS = ["pytest", "python -m unittest"]


@pytest.fixture
def check(tmp_path):
    """Run a command as a check does, and return its exit status and report."""
    root = tmp_path / "a checkout"

    def run(command, files, **options):
        write(root, files)
        env = {
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "HOME": str(tmp_path),
            "CI": "true",
            "PYTHONPATH": str(root),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        with Collector(tmp_path / f"reports {len(os.listdir(tmp_path))}") as collector:
            commands = CommandFiles(tree(files), [command])
            env |= collector.variables(env, commands, RunOptions(**options))
            status = subprocess.run(command, shell=True, cwd=root, env=env).returncode
        return status, collector.report(root)

    return run


def assert_ran_the_chosen(status, report):
    assert (status, report.fault) == (0, None)
    assert report.outcomes == dict.fromkeys(CHOSEN, "passed")
    assert report.files == {test: test.partition("::")[0] for test in CHOSEN}


@pytest.mark.parametrize("starter", ["make", "make own-path", "uv", "tox"])
def test_chosen_tests_run_and_report_whoever_starts_the_runner(check, starter):
    require(starter.split()[0])
    commands = "".join(f"\n\t{runner}" for runner in RUNNERS)
    tox = f"""
[testenv]
skip_install = true
allowlist_externals = pytest
setenv =
    PYTHONPATH = {{toxinidir}}
    PYTEST_DISABLE_PLUGIN_AUTOLOAD = 1
commands = {commands}
"""
    command = {
        "uv": " && ".join(f"uv run --offline --no-project {runner}" for runner in RUNNERS),
        "tox": "VIRTUALENV_NO_SEED=1 tox -e py --no-list-dependencies",
    }.get(starter, starter)
    makefile = f"test own-path:{commands}\nown-path: export PYTHONPATH = .\n"
    files = PROJECT | {"Makefile": makefile, "tox.ini": tox}
    status, report = check(command, files, only=ONLY)
    assert_ran_the_chosen(status, report)
    assert report.runners == ["pytest", "unittest"]


def test_pytest_still_reports_where_the_hook_is_kept_out(check):
    report = check("python -E -m pytest", PROJECT, only=ONLY)[1]
    assert len(report.having("passed")) == len(report.files) == 6


def test_pytest_under_xdist_with_a_coverage_threshold_and_its_own_report(check, tmp_path):
    require_library("pytest_cov")
    command = "pytest -p xdist -p pytest_cov -n 2 --cov=calc --cov-fail-under=100 --junitxml=r.xml"
    assert_ran_the_chosen(*check(command, PROJECT, only=ONLY))
    assert (tmp_path / "a checkout/r.xml").read_text().count("<testcase") == len(CHOSEN)


def test_a_whole_run_keeps_the_threshold_and_the_report_that_the_project_configures(
    check, tmp_path
):
    require_library("pytest_cov")
    settings = {
        "pytest.ini": "[pytest]\naddopts = -p pytest_cov --cov=calc --junitxml=r.xml",
        ".coveragerc": "[report]\nfail_under = 100",
    }
    status, report = check("pytest", PROJECT | settings)
    assert (status, len(report.having("passed"))) == (1, 6)
    assert (tmp_path / "a checkout/r.xml").exists()
    assert_ran_the_chosen(*check("pytest", {}, only=ONLY))


def test_pytest_chooses_by_parameter_and_from_a_folder_with_its_own_settings(check):
    tests = """
import pytest
@pytest.mark.parametrize("n", ["a::b", "c", pytest.param("d", id=__file__)])
def test_n(n): pass
@pytest.mark.parametrize("n", [1, 2])
def test_m(n): pass
"""
    files = {"api/pytest.ini": "", "api/tests/test_a.py": tests, "api/tests/test_b.py": "1 / 0"}
    whole = check("cd api && pytest", files)[1].having("passed")
    status, report = check("cd api && pytest", files, only=(whole[2], whole[3]))
    assert (status, [*report.outcomes]) == (0, whole[:4])
    assert {*report.files.values()} == {"api/tests/test_a.py"}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_command_with_no_chosen_test_lets_the_next_start_but_is_no_pass(check, runner):
    status, report = check(f"{runner} test_c.py && {runner}", PROJECT, only=ONLY)
    assert_ran_the_chosen(status, report)
    report = check(runner, PROJECT, only=("test_gone.py",))[1]
    assert junit.fault(report, None, expects_report=False) == "ran no test that passed"


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_exit_from_the_function_under_test_is_no_pass(check, runner):
    hard = {"calc.py": "import os\ndef add(a, b): os._exit(0)"}
    status, report = check(runner, PROJECT | hard)
    assert (status, report.fault) == (0, CUT_SHORT)
    report = check(runner, {"calc.py": "import sys\n\ndef add(a, b): sys.exit(0)"})[1]
    assert report.outcomes["test_a.py::T::test_add"] == "failed"


def test_a_file_that_pytest_cannot_load_fails_with_the_underlying_error(check):
    report = check("pytest test_a.py", PROJECT | {"calc.py": "import missing"})[1]
    assert [*report.messages.values()] == ["ModuleNotFoundError: No module named 'missing'"]


def test_an_exit_while_unittest_loads_a_named_module_cuts_the_report_short(check):
    status, report = check("python -m unittest test_a", PROJECT | {"calc.py": "raise SystemExit"})
    assert (status, report.fault) == (0, CUT_SHORT)


MIXED = """
import doctest, subprocess, sys, unittest, inner
def load_tests(loader, tests, pattern):
    tests.addTests(doctest.DocTestSuite(inner))
    return tests
class T(unittest.TestCase):
    def test_subtests(self):
        for n in range(3):
            with self.subTest(n=n): self.assertNotEqual(n, 1)
    def test_good_subtests(self):
        with self.subTest(n=0): pass
    @unittest.skip("no database")
    def test_skip(self): pass
    @unittest.expectedFailure
    def test_expected(self): 1 / 0
    @unittest.expectedFailure
    def test_unexpected(self): pass
    def test_runs_others(self):
        unittest.main(inner, argv=["inner"], exit=False)
        subprocess.run([sys.executable, "-m", "unittest", "inner"])
class Broken(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError("no disk")
    def test_a(self): pass
"""
INNER = '''"""
>>> 1 + 1
2
"""
import unittest
class T(unittest.TestCase):
    def test_inner(self): 1 / 0
'''


def test_unittest_reports_every_kind_of_outcome(check):
    files = {"inner.py": INNER, "t/test_a.py": MIXED, "t/test_b.py": "import missing"}
    report = check("python -m unittest discover -s t", files)[1]
    assert report.fault is None
    seen = {test: (outcome, report.messages.get(test)) for test, outcome in report.outcomes.items()}
    assert seen == {
        "inner.py::inner": ("passed", None),
        "t/test_a.py::Broken::test_a": ("failed", "OSError: no disk"),
        "t/test_a.py::T::test_expected": ("skipped", "expected failure"),
        "t/test_a.py::T::test_good_subtests": ("passed", None),
        "t/test_a.py::T::test_runs_others": ("passed", None),
        "t/test_a.py::T::test_skip": ("skipped", "no database"),
        "t/test_a.py::T::test_subtests": ("failed", "(n=1) AssertionError: 1 == 1"),
        "t/test_a.py::T::test_unexpected": ("failed", "unexpected success"),
        "t/test_b.py": ("failed", "ModuleNotFoundError: No module named 'missing'"),
    }
    for test in ("inner.py::inner", "t/test_a.py::Broken::test_a", "t/test_b.py"):
        alone = check("python -m unittest discover -s t", {}, only=(test,))[1]
        assert alone.outcomes == {test: report.outcomes[test]}


def test_a_script_reports_and_the_projects_own_sitecustomize_still_loads(check):
    script = TESTS + "import sitecustomize\nassert sitecustomize.OWN\nunittest.main()"
    files = {"calc.py": CALC, "sitecustomize.py": "OWN = True", "run.py": script}
    status, report = check("python run.py", files)
    assert (status, report.having("passed")) == (0, ["run.py::T::test_add", "run.py::T::test_ci"])
