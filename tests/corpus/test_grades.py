import pytest

from tests.corpus.grades import IDLE, PROVEN
from tests.support.grading import graded, use_runner

CASES = [*IDLE, *PROVEN]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.project.runner}: {case.what}")
def test_the_grade_of_a_hand_in(case, tmp_path, monkeypatch):
    writable = use_runner(case.project.check, monkeypatch)

    proof = graded(tmp_path, case.project, case.files, writable=writable, **case.checks)

    assert proof.grade == case.grade, proof
    assert bool(proof.tests) == (case in PROVEN)
    if case.untested is not None:
        assert tuple(f"{p.path}:{p.start}-{p.end}" for p in proof.untested) == case.untested
