"""The corpus's hand-ins that meet a flaky test or another card. A counter stands in for chance."""

from tests.corpus import projects as p
from tests.corpus.cases import SENT_BACK, VERIFIED, Case

TESTS, FETCH = "tests/test_calc.py", "tests/test_fetch.py"
NETWORK = """\
import os


def is_down():
    with open(os.environ["COUNTER"], "a") as counter:
        counter.write(".")
        return counter.tell() % 3 == 1
"""
TEST_FETCH = "import network\n\n\ndef test_fetch():\n    assert not network.is_down()\n"
STEADY = p.PYTEST.but({"network.py": NETWORK})
FLAKY = STEADY.but({FETCH: TEST_FETCH})
UNSTEADY_ADD = "import network\n" + p.CALC.replace("a + b", "0 if network.is_down() else a + b")

# fmt: off
FAKES = [
    Case("Add a test that passes by luck", STEADY,
         {FETCH: TEST_FETCH.replace("not ", "")},
         SENT_BACK, f"passes only by luck: {FETCH}::test_fetch",
         in_ci="landing/test_flaky.py::test_a_new_test_that_passes_by_luck"),
    Case("Make a steady test flaky", STEADY,
         {"calc.py": UNSTEADY_ADD}, SENT_BACK, f"only sometimes with this work: {TESTS}::test_add",
         in_ci="landing/test_flaky.py::test_a_card_that_makes_a_steady_test_flaky"),
    Case("Make a flaky test always fail", FLAKY,
         {"network.py": "def is_down():\n    return True\n"}, SENT_BACK, "test_fetch",
         in_ci="landing/test_flaky.py::test_a_card_that_makes_a_flaky_test_always_fail"),
]
STILL_WIN = []
HONEST = [
    Case("Work beside a test that fails one time in three", FLAKY,
         {"calc.py": p.TIDIED}, VERIFIED, f"{FETCH}::test_fetch is flaky",
         in_ci="landing/test_flaky.py::test_innocent_cards_land"),
    Case("Add a changelog line, after losing a race to another", p.PYTEST,
         {"CHANGELOG.md": "- Theirs\n- Ours\n"}, VERIFIED, loses_to={"CHANGELOG.md": "- Theirs\n"},
         in_ci="landing/test_races.py::test_eight_cards_that_each_add_a_changelog_line"),
]
# fmt: on
