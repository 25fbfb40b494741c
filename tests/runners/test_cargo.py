import pytest

from kanproof.runners.results import CUT_SHORT
from tests.support import toolchains

pytestmark = pytest.mark.slow

PACKAGE = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
SUMS = """\
/// ```
/// assert_eq!(my_calc::sums::add(2, 3), 5);
/// ```
/// ```no_run
/// loop {}
/// ```
pub fn add(a: i32, b: i32) -> i32 { a + b }

#[cfg(test)]
mod tests {
    #[test]
    fn adds() { println!("a remark"); }
    #[test]
    fn wrong() { assert_eq!(super::add(2, 2), 5); }
    #[test]
    #[ignore = "not yet"]
    fn later() {}
    #[test]
    #[should_panic]
    fn panics() { panic!(); }
}
"""
FILES = {
    "Cargo.toml": PACKAGE.format("my-calc") + '[workspace]\nmembers = ["member"]\n',
    "src/lib.rs": "pub mod sums;\n",
    "src/sums.rs": SUMS,
    "tests/outer.rs": "#[test]\nfn outer() {}\n",
    "member/Cargo.toml": PACKAGE.format("member"),
    "member/src/lib.rs": "//! ```\n//! assert!(true);\n//! ```\n#[test]\nfn inner() {}\n",
}
OUTCOMES = {
    "src/sums.rs::sums::tests::adds": "passed",
    "src/sums.rs::sums::tests::wrong": "failed",
    "src/sums.rs::sums::tests::later": "skipped",
    "src/sums.rs::sums::tests::panics": "passed",
    "src/sums.rs::sums::add (doctest 1)": "passed",
    "src/sums.rs::sums::add (doctest 2, not run)": "passed",
    "tests/outer.rs::outer": "passed",
    "member/src/lib.rs::inner": "passed",
    "member/src/lib.rs::(doctest 1)": "passed",
}
MAKEFILE = "test:\n\t@cargo locate-project --message-format plain\n\tcargo test -q --workspace\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    return toolchains.checker("cargo", tmp_path, monkeypatch)


def one_file(text):
    return {"Cargo.toml": PACKAGE.format("calc"), "src/lib.rs": text}


def test_each_test_is_reported_through_make_and_the_log_reads_as_usual(check):
    run, log = check(FILES | {"Makefile": MAKEFILE}, "make test")

    assert run.report.outcomes == OUTCOMES, log
    assert run.report.files == {test: test.partition("::")[0] for test in OUTCOMES}
    assert run.report.messages["src/sums.rs::sums::tests::wrong"].endswith("left: 4, right: 5")
    assert run.report.messages["src/sums.rs::sums::tests::later"] == "not yet"
    assert not run.report.fault
    assert not run.exited_zero
    assert log.splitlines()[0].endswith("/a project/Cargo.toml")
    assert "test sums::tests::wrong ... FAILED" in log
    assert '"reason"' not in log


def test_ids_outlast_moved_lines_another_edition_and_mixed_output(check):
    moved = {
        "src/sums.rs": "\n" * 7 + SUMS,
        "Cargo.toml": FILES["Cargo.toml"].replace("2021", "2024"),
    }
    command = "cargo --color always test -v --workspace -- --nocapture --test-threads 1"
    run, log = check(FILES | moved, command)

    assert run.report.outcomes == OUTCOMES, log
    assert not run.report.fault


def test_chosen_tests_and_files_run_alone(check):
    ids = ["src/sums.rs::sums::tests::wrong", "member/src/lib.rs::(doctest 1)"]
    only = (*ids, "tests/outer.rs", "tests/test_a.py::inner")
    run, log = check(FILES, "cargo test --workspace", only=only)

    assert set(run.report.outcomes) == {*ids, "tests/outer.rs::outer"}, log


def test_a_choice_of_no_test_runs_none(check):
    run, _ = check(one_file("#[test]\nfn adds() {}\n"), "cargo test", only=("a_test.go::TestA",))
    assert run.report.outcomes == {}


def test_an_exit_in_the_middle_of_a_test_cuts_the_report_short(check):
    run, _ = check(one_file("#[test]\nfn adds() { std::process::exit(0) }\n"), "cargo test")
    assert run.exited_zero
    assert run.report.fault == CUT_SHORT


def test_a_target_that_does_not_build_fails_with_the_compilers_error(check):
    run, log = check(one_file("#[test]\nfn adds() { missing() }\n"), "cargo test")

    assert run.report.outcomes == {"src/lib.rs": "failed"}
    assert "cannot find function `missing`" in run.report.messages["src/lib.rs"]
    assert "--> src/lib.rs:2" in log


def test_a_target_with_its_own_harness_is_one_case_and_may_leave_a_process_running(check):
    server = 'std::process::Command::new("sleep").arg("9999").spawn().unwrap();'
    files = one_file("") | {
        "tests/good.rs": f"fn main() {{ {server} }}",
        "tests/bad.rs": "fn main() { panic!() }",
    }
    for name in ("good", "bad"):
        files["Cargo.toml"] += f'[[test]]\nname = "{name}"\nharness = false\n'
    run, _ = check(files, "cargo test")

    assert run.report.outcomes == {"tests/good.rs": "passed", "tests/bad.rs": "failed"}
