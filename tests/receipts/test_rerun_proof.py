import pytest

from kanproof.model.proof import Part, Proof
from kanproof.receipts.regrading import overstatements
from tests.corpus.grades import TRIPLE, python
from tests.corpus.projects import UNITTEST
from tests.support import proof
from tests.support.project import cli
from tests.support.proof import faults


@pytest.mark.slow
def test_a_receipt_shows_the_proof_and_a_rerun_measures_it_again(project):
    proof.start(project, UNITTEST.files, checks={"tests": UNITTEST.check})
    body = (
        f"if not pathlib.Path('{project.notes}/lenient').exists():\n"
        "    self.assertEqual(calc.triple(2), 6)"
    )
    card_id = proof.land(python(body, TRIPLE.replace("2 * n", "n + n")))

    page = " ".join(cli("receipt", card_id).out.split())
    assert "proof: tested." in page
    assert "test_calc.py::TestCalc::test_new Untested: calc.py:6 " in page
    assert faults("--rerun") == set()
    project.touch("lenient")
    assert faults("--rerun") == {"proof_differs"}


def test_only_a_receipt_that_claims_too_much_is_at_fault():
    tested, part = Proof("tested", ("a",)), (Part("app.py", 1, 2),)
    for recorded, measured, is_fault in [
        (tested, Proof("independent", ("b", "a")), False),
        (Proof("untested", untested=part), tested, False),
        (Proof("tested", ("a",), reason="Cut short."), Proof("tested", ("a",), part), False),
        (Proof("independent", ("a",)), tested, True),
        (Proof("no-code"), Proof("untested"), True),
        (tested, Proof("tested", ("b",)), True),
        (tested, Proof("tested", ("a",), part), True),
    ]:
        assert any(overstatements(recorded, measured)) == is_fault, (recorded, measured)
