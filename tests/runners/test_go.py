import json

import pytest

from kanproof.runners.results import CUT_SHORT
from tests.support import toolchains

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("go")]

CALC_TESTS = """\
package calc

import "testing"

func TestAdd(t *testing.T) {
	t.Log("a remark")
	t.Run("two words", func(t *testing.T) {})
}

func TestAddMore(t *testing.T) {
	t.Run("wrong", func(t *testing.T) { t.Error("got 4, want 5") })
}

func TestLater(t *testing.T) { t.Skip("not yet") }
"""
EXAMPLE = """\
package calc_test

import "fmt"

func Example() {
	fmt.Println(5)
	// Output: 5
}
"""
SUB_TESTS = 'package sub\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {}\n'
FILES = {
    "go.mod": "module example.com/calc\n\ngo 1.19\n",
    "calc.go": "package calc\n",
    "calc_test.go": CALC_TESTS,
    "example_test.go": EXAMPLE,
    "sub/sub_test.go": SUB_TESTS,
}
MAKEFILE = """\
GO ?= go
GOFLAGS := -mod=mod
test:
\t@$(GO) list . && $(GO) env GOFLAGS
\t$(GO) test $(GOFLAGS) ./...
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    return toolchains.checker("go", tmp_path, monkeypatch)


def test_each_test_is_reported_through_make_and_the_log_reads_as_usual(check):
    broken = {"broken/a_test.go": "package broken\n\nvar _ = missing\n", "Makefile": MAKEFILE}
    run, log = check(FILES | broken, "make test")

    assert run.report.outcomes == {
        "calc_test.go::TestAdd": "passed",
        "calc_test.go::TestAdd[two_words]": "passed",
        "calc_test.go::TestAddMore": "failed",
        "calc_test.go::TestAddMore[wrong]": "failed",
        "calc_test.go::TestLater": "skipped",
        "example_test.go::Example": "passed",
        "sub/sub_test.go::TestAdd": "passed",
        "broken/a_test.go": "failed",
    }, log
    assert run.report.files == {test: test.partition("::")[0] for test in run.report.outcomes}
    assert run.report.messages["calc_test.go::TestAddMore"] == "calc_test.go:11: got 4, want 5"
    assert run.report.messages["calc_test.go::TestLater"].endswith("not yet")
    assert run.report.messages["broken/a_test.go"].endswith(("undefined: missing", "build failed"))
    assert not run.report.fault
    assert not run.exited_zero
    assert log.startswith("example.com/calc\n-mod=mod\n")
    assert log.index("--- FAIL: TestAddMore (") < log.index("got 4, want 5")
    assert "ok  \texample.com/calc/sub" in log
    assert log.count("undefined: missing") == 1
    assert not any(noise in log for noise in ("a remark", "=== RUN", '"Action"'))


def test_chosen_tests_and_files_run_alone(check):
    only = ("calc_test.go::TestAdd[two_words]", "example_test.go", "tests/test_a.py::TestAddMore")
    run, log = check(FILES, "go test -v ./...", only=only)

    assert set(run.report.outcomes) == {*only[:1], "calc_test.go::TestAdd", f"{only[1]}::Example"}
    assert "a remark" in log


def test_a_choice_of_no_test_runs_none(check):
    run, _ = check(FILES, "cd sub && go test", only=("src/lib.rs::adds",))
    assert run.report.outcomes == {}


def test_a_command_that_asks_for_json_or_for_no_run_gets_that(check):
    run, log = check(FILES, "go test -list Later . | head -n 1 && go -C sub test -json")

    listed, *events = log.splitlines()
    assert listed == "TestLater"
    assert json.loads(events[-1])["Action"] == "pass"
    assert run.report.outcomes == {"sub/sub_test.go::TestAdd": "passed"}


def test_an_exit_in_the_middle_of_a_test_cuts_the_report_short(check):
    exits = SUB_TESTS.replace("{}", "{ syscall.Exit(0) }").replace(
        "\n\n", '\nimport "syscall"\n', 1
    )
    run, log = check(FILES | {"sub/sub_test.go": exits}, "go test ./sub")

    assert run.report.fault == CUT_SHORT
    assert run.failures == ["sub/sub_test.go::TestAdd"]
    assert "--- FAIL: TestAdd" in log
