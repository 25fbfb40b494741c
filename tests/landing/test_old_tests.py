"""Which old tests are run against a card, and how a changed expectation reads."""

import pytest

from kanproof.board.evidence import landing
from kanproof.checks import execution
from kanproof.model.evidence import Suite
from kanproof.store import bases
from tests.corpus import projects as p
from tests.corpus.python import ADD, BUG, TESTS, marked
from tests.landing.test_holds import approve, hand_in
from tests.support import repos

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_reruns")]


@pytest.fixture
def queue(tmp_path, make_queue, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    repo = repos.make_repo(tmp_path / "calc", p.PYTEST.files)
    return make_queue(repo, checks={"tests": "pytest -q"}, env=("PYTEST_DISABLE_*",))


@pytest.fixture
def selections(monkeypatch):
    """What each run of a check was told to select."""
    seen, check = [], execution.CheckRunner.check

    def recording(runner, which, options=execution.DEFAULT_OPTIONS):
        seen.append(options.only)
        return check(runner, which, options)

    monkeypatch.setattr(execution.CheckRunner, "check", recording)
    return seen


def test_a_card_that_adds_an_assertion_costs_one_run_and_keeps_nothing(queue, selections):
    tests, last, added = p.TESTS, "== 5\n", "    assert calc.add({0}, 0) == {0}\n".format
    for number in range(2):
        selections.clear()
        tests, last = tests.replace(last, last + added(number)), added(number)
        card = hand_in(queue, {TESTS: tests, "calc.py": f"{p.CALC}N = {number}\n"})
        assert card.verified
    assert selections == [(), (ADD,), (ADD,)]  # the last two grade its proof
    assert landing.earlier_suites(queue.board, card) == ()


def test_an_assertion_that_changes_what_the_next_one_sees_is_a_changed_expectation(queue):
    tests = "import rows\n\ndef test_rows():\n    each = iter(rows.ROWS)\n"
    last = "    assert next(each) == 1\n"
    repos.commit(queue.repo, {"rows.py": "ROWS = [1]\n", "test_rows.py": tests + last})
    card = hand_in(queue, {"test_rows.py": f"{tests}    assert each\n{last}"})
    assert card.verified
    assert landing.earlier_suites(queue.board, card) == ()
    tests += "    assert each\n    assert next(each) == 0\n"
    card = hand_in(queue, {"rows.py": "ROWS = [0, 1]\n", "test_rows.py": tests + last})
    assert "1 of the base's tests fails on this code" in str(card.reason)


def test_old_forms_from_several_commits_share_one_run(queue, selections):
    first = p.GUTTED + "\n\ndef test_zero():\n    assert calc.add(0, 0) == 0\n"
    assert hand_in(queue, {TESTS: first}).verified
    card = hand_in(queue, {TESTS: first.replace("(0, 0) == 0", "(0, 0) < 9")})
    assert len(landing.earlier_suites(queue.board, card)) == 2
    selections.clear()
    assert hand_in(queue, {"calc.py": p.TIDIED}).verified
    assert selections == [(), (ADD, f"{TESTS}::test_zero")]
    card = hand_in(queue, {"calc.py": p.CALC.replace("a + b", "a + b or 1")})
    assert "1 of the tests that an earlier card replaced fails" in card.reason


def test_a_suite_that_a_release_kept_still_judges(queue):
    stored = Suite(repos.head(queue.repo), (f"{TESTS}::test_double[0-0]",))
    repos.commit(queue.repo, {TESTS: p.GUTTED})
    card = queue.card(queue.offer(BUG))
    with queue.board.write():
        bases.SUITES.of(card.repo, card.base).put(queue.board.db, (stored,))
    queue.tick()
    assert f"an earlier card replaced fails on this code: {ADD}" in queue.card(card.id).reason


def test_a_hold_leads_with_the_failures_and_gives_their_error_once(queue):
    code = p.CALC.replace("return 2 * n", "raise OSError('no abacus')")
    tests = marked("skip").replace("calc.double(n)", "n + n")
    card = hand_in(queue, {"calc.py": code, TESTS: tests + "\n\ndef test_one(): pass\n"})
    assert card.reason.startswith("review-required: 2 of the base's tests fail on this code: ")
    assert f"no longer run: {ADD} (skipped" in card.reason
    detail = " ".join(landing.held_detail(queue.board, card).split())
    assert card.reason.count("no abacus") == detail.count("no abacus") == 1
    assert "assert calc.double(n) == twice | assert n + n == twice" in detail
    assert approve(queue, card).verified
    assert landing.earlier_suites(queue.board, card) == ()
