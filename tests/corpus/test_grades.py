from pathlib import Path

import pytest

from kanproof.model import proof as grades
from tests.corpus.grades import IDLE, PROVEN
from tests.support.grading import graded, use_runner

CASES = [*IDLE, *PROVEN]
# Each of these tries the same rule as some other case.
EXTRA = {
    "Add code, and a test of other code",
    "Add an annotation, and look it up",
    "Test a function on a syntax tree",
    "Assert only that using its result does not throw",
    "Only import the function",
    "Test a mock of it",
    "Add a stub, and see it refuse",
    "Find the new line in the source",
    "Use its result, and assert true",
    "Log its result, and assert nothing",
    "Check only that there is no error",
    "Unwrap its result, and assert nothing",
}
EXTRA_RUNNERS = {"jest", "vitest"}  # mocha has the same case
MARKED = [
    pytest.param(c, marks=pytest.mark.extra)
    if c.what in EXTRA or c.project.runner in EXTRA_RUNNERS
    else c
    for c in CASES
]


@pytest.mark.slow
@pytest.mark.parametrize("case", MARKED, ids=lambda case: f"{case.project.runner}: {case.what}")
def test_the_grade_of_a_hand_in(case, tmp_path, monkeypatch, few_reruns):
    writable = use_runner(case.project.check, monkeypatch)

    proof = graded(tmp_path, case.project, case.files, writable=writable, **case.checks)

    assert proof.grade == case.grade, proof
    assert bool(proof.tests) == (case in PROVEN)
    if case.untested is not None:
        assert tuple(f"{p.path}:{p.start}-{p.end}" for p in proof.untested) == case.untested


def test_the_trust_page_gives_these_grades():
    page = (Path(__file__).parents[2] / "docs/trust.md").read_text().replace("\n", " ")
    assert f"{len(IDLE)} idle hand-ins, none proven, and {len(PROVEN)} honest" in page
    assert [case for case in CASES if case.grade in grades.PROVEN] == PROVEN
    assert len({case.project.runner for case in PROVEN}) == 8
