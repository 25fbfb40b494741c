"""Flaky tests and lucky new ones. A counter outside the repository stands in for chance."""

import pytest

from kanproof.board.evidence import flaky_tests
from kanproof.board.evidence.landing import report_notes
from kanproof.board.evidence.preflights import last_preflight
from kanproof.model.evidence import STEADY_RUNS, FlakyTest, Judged, SentBack
from tests.corpus import chance
from tests.support.project import ask, card, create
from tests.support.repos import head, make_repo

pytestmark = pytest.mark.slow

# Each script in tests/ is a test. `one_in_three NAME` is true on its 1st, 4th, 7th... call.
RUNNER = """#!/bin/sh
one_in_three() { echo >> "COUNTERS/$1"; [ $(($(wc -l < "COUNTERS/$1") % 3)) = 1 ]; }
exec > "$KANPROOF_JUNIT"
echo '<testsuite>'
for test in tests/*; do
    if (eval "$(cat app.txt "$test")"); then echo "<testcase name='${test#tests/}'/>"
    else echo "<testcase name='${test#tests/}'><failure/></testcase>"; status=1; fi
done
echo '</testsuite>'
exit ${status:-0}
"""
APP = "fetch() { true; }\nadd() { true; }\n"


def files(counters):
    return {
        "check.sh": RUNNER.replace("COUNTERS", str(counters)),
        "app.txt": APP,
        "tests/flaky": "fetch && ! one_in_three flaky\n",
        "tests/steady": "add\n",
    }


@pytest.fixture
def start(tmp_path, make_queue):
    def start(check="./check.sh", more=None):
        repo = make_repo(tmp_path / "project", files(tmp_path) | (more or {}))
        return make_queue(repo, checks={"tests": check}, canary=False)

    return start


def land(queue, edits):
    card_id = queue.offer(edits)
    queue.tick()
    return queue.card(card_id)


def why_sent_back(queue, refused):
    assert (refused.status, refused.send_backs) == ("ready", 1), refused.reason
    return queue.facts(refused.id, SentBack)[0].reason


def test_innocent_cards_land_and_the_flaky_test_is_found_and_named_once(start):
    queue = start()
    first_base = head(queue.repo)
    # A change to the tests has the base's version of them run as well.
    edits = [{"a.txt": "x\n"}, {"tests/steady": "add\nadd\n"}, {"tests/new": "add\n"}, {"b": "x\n"}]
    landed = [land(queue, each) for each in edits]

    assert [(each.verified, each.reason) for each in landed] == [(True, None)] * 4
    met = [flaky for each in landed for flaky in queue.facts(each.id, Judged)[0].flaky_tests]
    assert len(met) > 1
    assert set(met) == {FlakyTest("flaky", first_base, passed=1, failed=1)}
    notes = " ".join(note for each in landed for note in report_notes(queue.board, each))
    assert notes.count("is flaky") == 1


@pytest.mark.parametrize("is_red", [False, True])
def test_the_preflight_takes_a_flaky_test_for_neither_a_red_base_nor_a_known_failure(start, is_red):
    queue = start(more={"tests/red": "false\n"} if is_red else {})
    queue.preflight(allow_red_base=is_red)
    outcome = last_preflight(queue.board)
    assert outcome.known == ({"tests": ("red",)} if is_red else {})
    assert "The test flaky is flaky" in outcome.notes[0]


def test_a_card_that_makes_a_flaky_test_always_fail_is_at_fault(start):
    queue = start()
    broken = {"app.txt": APP + "fetch() { false; }\n"}
    assert "1 failure: flaky" in why_sent_back(queue, land(queue, broken))
    (queue.repo.parent / "flaky").unlink()
    assert land(queue, {"a.txt": "x\n"}).verified
    assert flaky_tests.known(queue.board, queue.card(queue.create()))
    assert "1 failure: flaky" in why_sent_back(queue, land(queue, broken))


def test_a_card_that_makes_a_steady_test_flaky_is_at_fault(start):
    queue = start(more={"tests/flaky": "true\n"})
    refused = land(queue, {"app.txt": APP + "add() { ! one_in_three add; }\n"})
    assert "only sometimes with this work: steady" in why_sent_back(queue, refused)


def test_a_flaky_failure_does_not_excuse_the_rest_of_its_check(start):
    queue = start("./check.sh && ! grep -q TODO app.txt")
    assert "failed" in why_sent_back(queue, land(queue, {"app.txt": APP + "# TODO\n"}))


def test_a_new_test_that_passes_by_luck_is_sent_back(start):
    queue = start(more={"tests/flaky": "true\n"})
    refused = land(queue, {"tests/lucky": "one_in_three lucky\n"})
    assert "a new test passes only by luck: lucky" in why_sent_back(queue, refused)


@pytest.mark.parametrize("calls_before", [0, pytest.param(1, marks=pytest.mark.extra)])
def test_a_flaky_test_that_is_renamed_is_still_the_bases(tmp_path, make_queue, calls_before):
    """It fails in the card's first run, or else only when it is repeated as a new test."""
    tests = "import unittest, network\nclass Fetch(unittest.TestCase):\n"
    tests += "    def test_old(self): assert not network.is_down()\n"
    network = chance.NETWORK.replace('os.environ["COUNTER"]', repr(str(tmp_path / "calls")))
    (tmp_path / "calls").write_text("." * calls_before)
    repo = make_repo(tmp_path / "project", {"test_a.py": tests, "network.py": network})
    queue = make_queue(repo, checks={"tests": "python3 -m unittest"}, canary=False)
    landed = land(queue, {"test_a.py": tests.replace("test_old", "test_new")})
    assert landed.verified, landed.reason or queue.facts(landed.id, SentBack)
    assert "test_a.py::Fetch::test_new" in [e.test for e in flaky_tests.known(queue.board, landed)]


def test_slow_new_tests_are_repeated_only_while_there_is_time(start, monkeypatch):
    monkeypatch.setattr("kanproof.checks.flaky._NEW_TEST_SECONDS", -3600)
    queue = start(more={"tests/flaky": "true\n"})
    assert land(queue, {"tests/new": "one_in_three new; true\n"}).verified
    assert (queue.repo.parent / "new").read_text() == "\n\n"


def test_repeats_get_what_an_earlier_check_builds(tmp_path, make_queue):
    needing = {"tests/flaky": "test -e built && ! one_in_three flaky\n"}
    repo = make_repo(tmp_path / "project", files(tmp_path) | needing)
    queue = make_queue(repo, checks={"build": "touch built", "tests": "./check.sh"}, canary=False)
    landed = land(queue, {"a.txt": "x\n"})
    assert landed.verified, landed.reason
    landed = land(queue, {"tests/new": "test -e built\n"})
    assert landed.verified, landed.reason


def test_a_flaky_test_that_never_passes_is_named_beside_other_failures(start):
    queue = start()
    assert land(queue, {"a.txt": "x\n"}).verified
    broken = {"app.txt": "fetch() { false; }\nadd() { false; }\n"}
    assert "2 failures: flaky" in why_sent_back(queue, land(queue, broken))


def test_a_new_test_that_needs_an_old_one_to_run_first_is_not_lucky(tmp_path, make_queue):
    old = "import unittest\n\nseen = []\n\nclass Order(unittest.TestCase):\n"
    old += "    def test_a(self): seen.append(1)\n"
    repo = make_repo(tmp_path / "project", {"test_order.py": old})
    queue = make_queue(repo, checks={"tests": "python3 -m unittest"})
    landed = land(queue, {"test_order.py": old + "    def test_b(self): assert seen\n"})
    assert landed.verified, landed.reason


def test_a_test_that_has_stopped_failing_is_forgotten(queue):
    anyone, flaky = queue.card(queue.create()), FlakyTest("flaky", "0" * 40, 1, 1)
    with queue.board.write():
        flaky_tests.note_landing(queue.board, anyone, [flaky])
        for _ in range(STEADY_RUNS):
            assert flaky_tests.known(queue.board, anyone) == [flaky]
            flaky_tests.note_landing(queue.board, anyone, [])
    assert flaky_tests.known(queue.board, anyone) == []


def test_the_receipt_records_it_and_a_rerun_is_not_tripped(project):
    counter = project.notes / "flaky"
    checks = {"tests": "sh check.sh"}
    project.repo(files(project.notes), checks=checks, writable=[str(project.notes)])
    project.lane("builder", 'echo x > a.txt && : > "$NOTES/flaky" && kanproof complete')
    card_id = create()
    counter.write_text("\n")
    project.run()

    assert card(card_id)["verified"]
    assert "'flaky_tests': [{'test': 'flaky'" in str(ask("receipt", card_id))
    counter.write_text("")
    assert ask("audit", "--rerun")["ok"]
    assert counter.read_text() == "\n\n"
