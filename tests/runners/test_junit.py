import os
import subprocess

import pytest

from kanproof.checks.results import Collector
from kanproof.guard.command_analysis import CommandFiles
from kanproof.runners import junit
from kanproof.runners.base import RunOptions
from kanproof.runners.junit import JUnitReport, read_report
from tests.support.repos import write
from tests.support.trees import tree

MIXED = """
import subprocess, pytest
class TestGroup:
    @pytest.mark.parametrize("path", [__file__])
    def test_path(self, path): pass
@pytest.mark.skip(reason="no database")
def test_skip(): pass
@pytest.mark.xfail
def test_xfail(): assert False
def test_starts_pytest(): subprocess.run(["pytest", "inner.py"])
"""


def collect(folder, command, files):
    root = folder / "a checkout"
    write(root, files)
    with Collector(folder / "the reports") as collector:
        env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        del env["PYTEST_CURRENT_TEST"]
        env |= collector.variables(env, CommandFiles(tree(files), [command]), RunOptions())
        subprocess.run(command, shell=True, cwd=root, env=env, capture_output=True)
    return collector.report(root)


@pytest.mark.slow
def test_pytest_reports_each_time_that_the_check_starts_it(tmp_path):
    files = {
        "tests/test_a.py": MIXED,
        "inner.py": "def test_inner(): assert False",
        "more/test_b.py": "def test_b(): assert False",
        "more/test_c.py": "import missing",
    }
    report = collect(tmp_path, "pytest tests; PYTHONPATH=. pytest more", files)
    assert report.outcomes == {
        "tests/test_a.py::TestGroup::test_path[tests/test_a.py]": "passed",
        "tests/test_a.py::test_skip": "skipped",
        "tests/test_a.py::test_xfail": "skipped",
        "tests/test_a.py::test_starts_pytest": "passed",
        "more/test_b.py::test_b": "failed",
        "more/test_c.py": "failed",
    }
    assert junit.skips(report)["no database"] == ["tests/test_a.py::test_skip"]


def test_any_runner_can_write_to_the_named_file_but_not_link_it(tmp_path):
    files = {"r.xml": '\ufeff<testsuite><testcase classname="pkg" name="TestA"/></testsuite>'}
    copied = collect(tmp_path / "1", 'cp r.xml "$KANPROOF_JUNIT"', files)
    assert copied.outcomes == {"pkg::TestA": "passed"}
    assert collect(tmp_path / "2", 'ln -s "$PWD/r.xml" "$KANPROOF_JUNIT"', files) is None


def document(inside):
    return f'<?xml version="1.0"?><testsuites><testsuite>{inside}</testsuite></testsuites>'.encode()


# As CTest 3.25 and GoogleTest 1.12 wrote them, less times and line numbers.
CTEST = """
<testcase name="ok" classname="ok" status="run"><system-out></system-out></testcase>
<testcase name="bad" classname="bad" status="fail"><failure message=""/></testcase>
<testcase name="off" classname="off" status="disabled"><system-out>Disabled</system-out></testcase>
<testcase name="skip" classname="skip" status="notrun">
  <skipped message="SKIP_RETURN_CODE=1"/></testcase>
"""
GOOGLETEST = """
<testcase name="Ok" status="run" result="completed" classname="A" />
<testcase name="Bad" status="run" result="completed" classname="A">
  <failure message="Failed&#x0A;&lt;?xml version" type=""><![CDATA[Failed
<?xml version]]></failure></testcase>
<testcase name="DISABLED_Off" status="notrun" result="suppressed" classname="A" />
<testcase name="Skip" status="run" result="skipped" classname="A">
  <skipped message="&lt;?xml version"><![CDATA[<?xml version]]></skipped></testcase>
"""
BY_STATUS_ALONE = """
<testcase name="a" status="PASSED"/><testcase name="b" status="failed"/><!-- <?xml version -->
<testcase name="c" status="unheard-of"/><testcase name="d" status="run" result="skipped"/>
"""


@pytest.mark.parametrize("cases", [CTEST, GOOGLETEST, BY_STATUS_ALONE], ids=["c", "g", "other"])
def test_only_a_case_that_ran_and_passed_counts_as_passed(tmp_path, cases):
    report = read_report({"other": document(cases) * 2}, tmp_path)
    assert report.fault is None
    assert [*report.outcomes.values()] == ["passed", "failed", "skipped", "skipped"]


def test_a_second_run_cannot_take_back_a_failure(tmp_path):
    red = document('<testcase classname="m" name="t"><failure/></testcase>')
    green = document('<testcase classname="m" name="t"/>')
    assert read_report({"pytest": red + green}, tmp_path).outcomes == {"m::t": "failed"}


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (document("")[:-5], "is cut short"),
        (b"\xff\x00", "is not XML"),
        (document('<testcase time="0"/>'), "ends in the middle"),
        (document(" " * 1000), "over the limit"),
    ],
)
def test_a_report_that_cannot_be_trusted_says_why(tmp_path, monkeypatch, data, fault):
    monkeypatch.setattr(junit, "REPORT_BYTES", 1000)
    report = read_report({"other": data}, tmp_path)
    assert fault in junit.fault(report, None, expects_report=False)


def report(passed="", skipped="", failed=""):
    groups = {"passed": passed, "skipped": skipped, "failed": failed}
    return JUnitReport(outcomes={t: outcome for outcome, ts in groups.items() for t in ts.split()})


@pytest.mark.parametrize(
    ("new", "base", "fault"),
    [
        (None, None, None),
        (None, report("a"), "gave no test report, with no pass for a"),
        (report(skipped="a"), None, "ran no test that passed"),
        (report("a", failed="known b"), None, "reported 1 failure: b"),
        (report("a", failed="known"), None, None),
    ],
)
def test_what_is_not_green(new, base, fault):
    assert junit.fault(new, base, expects_report=False, known=["known"]) == fault


def test_lost_tests_include_failing_ones_but_not_a_file_that_now_loads():
    base = report("a b c", skipped="d", failed="e f.py")
    new = report("a f.py::g", skipped="b")
    assert junit.lost(base, new) == {"b": "skipped", "c": "gone", "e": "gone"}


@pytest.mark.parametrize(
    ("new", "forgiven"),
    [
        (report("t[1] t[two]"), {"t[2]"}),
        (report("t[1]"), set()),
        (report("t[1] t[3]", skipped="t[2]"), set()),
        (report("t[1] u[2]"), set()),
    ],
)
def test_a_parameter_id_may_change_if_as_many_cases_pass(new, forgiven):
    base = report("t[1] t[2]")
    assert junit.renumbered(junit.lost(base, new), base, new) == forgiven


def test_a_failing_test_that_passes_only_in_its_new_form_is_weakened():
    base = report("a", failed="b still_red", skipped="strict_xfail")
    old_tests = report("a", failed="b still_red strict_xfail")
    new = report("a b strict_xfail", failed="still_red")
    assert junit.weakened(base, old_tests, new) == {"b": "failed"}


def test_a_test_that_only_one_start_of_its_runner_skips_is_still_in_force(tmp_path):
    def starts(*marks):
        document = "<?xml version='1.0'?><testsuite><testcase name='a'>{}</testcase></testsuite>"
        return read_report(
            {junit.ANY_RUNNER: "".join(map(document.format, marks)).encode()}, tmp_path
        )

    skip, fail = "<skipped/>", "<failure/>"
    for base in (starts(skip, ""), starts("", skip)):
        assert junit.broken(base, starts(skip, fail)) == {"a": "failed"}
        assert junit.lost(base, starts(skip, skip)) == {"a": "skipped"}
        assert junit.lost(base, base) == {}
    assert junit.lost(starts("", ""), base) == {"a": "skipped in one of its runs"}
