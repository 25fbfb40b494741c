import pytest

from kanproof.git.command import Git
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.model.proof import Part, Proof, in_brief
from kanproof.proof import grading
from kanproof.proof.changes import Change
from tests.corpus import projects as p
from tests.corpus.grades import TRIPLE, python
from tests.corpus.projects import NO_REPORT, UNITTEST
from tests.support import repos
from tests.support.grading import graded, merged

pytestmark = pytest.mark.slow

NEW = "test_calc.py::TestCalc::test_new"
TESTS_TRIPLE = "self.assertEqual(calc.triple(2), 6)"


def test_with_no_candidate_nothing_is_run_and_a_fault_is_only_a_reason(tmp_path, monkeypatch):
    with merged(tmp_path, UNITTEST, python(TESTS_TRIPLE)) as arguments:
        assert grading.grade(*arguments, carried=[NEW]) == Proof("independent", (NEW,))
        monkeypatch.setattr(grading.execution, "run_uncached", None)
        untested = Proof("untested", untested=(Part("calc.py", 9, 10),))
        assert grading.grade(*arguments, flaky=[NEW]) == untested
        assert grading.grade(*arguments) == Proof("unknown", reason="Grading failed (TypeError).")


def test_it_says_when_a_budget_ran_out(tmp_path, monkeypatch):
    files = python(TESTS_TRIPLE, TRIPLE.replace("2 * n", "n + n"))
    with merged(tmp_path, UNITTEST, files) as arguments:
        monkeypatch.setattr(grading, "PARTS_BUDGET", (0, 0))
        proof = grading.grade(*arguments)
        assert proof.grade == "tested"
        assert "tried 0 of 2 parts" in proof.reason
        assert in_brief(proof) == "tested by 1 test, but not every part was tried"
        monkeypatch.setattr(grading, "WITNESS_BUDGET", (0, 0))
        proof = grading.grade(*arguments)
        assert proof.grade == "unknown"
        assert "cut short" in proof.reason


@pytest.mark.extra
def test_a_test_that_hangs_without_the_change_is_stopped_and_is_a_witness(tmp_path):
    hanging = p.CALC.replace("return 2 * n", "while n < 0:\n        __import__('time').sleep(1)")
    files = python("self.assertEqual(calc.double(-1), -2)", p.CALC)
    assert graded(tmp_path, UNITTEST.but({"calc.py": hanging}), files).tests == (NEW,)


def test_a_hidden_check_is_a_witness_by_no_other_name(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (exam := tmp_path / "exam").mkdir()
    (exam / "test_secret.py").write_text(f"import calc{p.TEST_ADD.replace('add(2, 3)', 'five()')}")
    files = {"calc.py": f"{p.CALC}\n\ndef five():\n    return 5\n"}
    proof = graded(tmp_path, UNITTEST, files, hidden=f"pytest -q {exam}/test_secret.py")
    assert proof == Proof("independent", ("(hidden)",))


def test_a_test_that_fails_by_chance_is_no_witness(tmp_path):
    """It fails on its third run, which is the first without the change."""
    body = (
        "runs = pathlib.Path(__import__('os').environ['PYTEST_DISABLE_RUNS'])  # as if random\n"
        "runs.write_text(random := runs.read_text() + '.')\nself.assertNotEqual(len(random), 3)"
    )
    (runs := tmp_path / "runs").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_RUNS", str(runs))
        proof = graded(tmp_path, UNITTEST, python(body, p.TIDIED), writable=(str(runs),))
    assert proof.grade == "untested"
    assert len(runs.read_text()) > 3


def test_what_the_product_may_read_or_run_is_code_whatever_it_looks_like(tmp_path):
    old = {"app/__init__.py": ""}
    code = {
        "app/texts/system.md": "Be brief.\n",
        "bin/todo": "#!/bin/sh\necho\n",
        "web/templates/mail.md": "Hello\n",
    }
    prose = ["TODO", "app/README.md", "design/plan.md", "docs/templates/a.md", "src/.gitignore"]
    repo = repos.make_repo(tmp_path / "app", old)
    rules = ProtectionRules(tree_of(git := Git(repo), repos.head(repo)), [])
    repos.commit(repo, code | dict.fromkeys(prose, "Words\n"))
    commit = repos.head(repo)
    assert sorted(Change(git, rules, commit, tree_of(git, commit)).paths) == [*code]


SCRIPT = p.Project("no report", "true", {"app.sh": "echo old\n", "rates.json": "1\n"})


@pytest.mark.parametrize(
    ("project", "files", "own", "grade"),
    [
        (SCRIPT, {"app.sh": "echo new\n"}, "sh app.sh | grep new", "independent"),
        (SCRIPT, {"app.sh": "echo new\n"}, "grep new app.sh", "untested"),
        (SCRIPT, {"app.sh": "# Says it.\necho old\n", ".gitignore": "x\n"}, None, "no-code"),
        (SCRIPT, {"rates.json": "2\n"}, None, "untested"),
        (NO_REPORT, python(TESTS_TRIPLE), None, "unknown"),
        (UNITTEST, python(TESTS_TRIPLE, TRIPLE + "\n\nSIX = triple(2) + 0\n"), None, "unknown"),
    ],
    ids=["script", "search", "comment", "data", "no report", "does not load"],
)
def test_other_files_and_what_cannot_be_measured(project, files, own, grade, tmp_path):
    assert graded(tmp_path, project, files, own=own).grade == grade
