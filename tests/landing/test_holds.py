"""What is held for a person, and what an approval covers. The check reports with no runner."""

import pytest

from kanproof.board.evidence.landing import earlier_suites, held_detail, report_notes
from kanproof.board.evidence.preflights import preflight_notes
from kanproof.model.errors import PreflightFailed
from kanproof.model.evidence import CheckResult, Finding, Judged, SentBack, format_findings
from kanproof.observe import report
from tests.support import repos
from tests.support.boards import do

# Each file in tests/ is a test, which passes if app.txt holds its text, and skips if it is `skip`.
RUNNER = """#!/bin/sh
status=0
{ echo '<testsuite>'; for test in tests/*; do
    echo "<testcase name='$test'>"
    if grep -qx skip $test; then echo '<skipped message="no database"/>'
    elif ! grep -qf $test app.txt; then echo '<failure/>'; status=1; fi
    echo '</testcase>'
done; echo '</testsuite>'; } > "$KANPROOF_JUNIT"
exit $status
"""
FILES = {"run.sh": RUNNER, "app.txt": "one two\n", "tests/a": "one\n", "tests/b": "two\n"}
TOKEN = "ghp_" + "a1B2" * 9
GUT_A, BREAK_A = {"tests/a": "o\n"}, {"app.txt": "two\n"}


@pytest.fixture
def start(tmp_path, make_queue):
    def make(files=None, **rules):
        repo = repos.make_repo(tmp_path / "app", FILES | (files or {}))
        return make_queue(repo, checks={"tests": "./run.sh"}, **rules)

    return make


def hand_in(queue, files, card_id=None, **options):
    card_id = queue.offer(files, card_id, **options)
    queue.tick()
    return queue.card(card_id)


def approve(queue, card):
    assert card.awaits_approval, card.reason
    do(queue.person, "approve", task_id=card.id)
    queue.tick()
    return queue.card(card.id)


@pytest.mark.slow
def test_approved_work_must_still_pass_and_the_next_hand_in_is_asked_about_afresh(start):
    queue = start()
    card = hand_in(queue, BREAK_A | {"run.sh": RUNNER + "# Changed.\n"})
    assert "run.sh" in card.reason
    assert "1 failure: tests/a" in card.reason
    assert approve(queue, card).status == "ready"
    card = hand_in(queue, {"app.txt": "one two three\n"}, card.id)
    assert approve(queue, card).verified


@pytest.mark.slow
def test_an_approval_does_not_cover_what_is_found_later(start):
    queue = start()
    card = hand_in(queue, {"pytest.ini": "", "gate.sh": "true\n"})
    repos.commit(queue.repo, {"run.sh": RUNNER.replace("status=0", "sh gate.sh; status=0")})
    card = approve(queue, card)
    assert "gate.sh" in card.reason
    assert "pytest.ini" not in card.reason
    assert approve(queue, card).verified


@pytest.mark.slow
def test_a_replaced_test_judges_until_a_person_accepts_its_successor(start):
    queue = start()
    assert hand_in(queue, GUT_A).verified
    card = hand_in(queue, BREAK_A)
    assert "an earlier card replaced" in card.reason
    assert "one | o" in " ".join(held_detail(queue.board, card).split())
    assert approve(queue, card).verified
    assert hand_in(queue, {"app.txt": "two too\n"}).verified


@pytest.mark.slow
def test_two_steps_fail_like_one_when_tested_at_once(start):
    queue = start(parallel=2)
    first, second = queue.offer(GUT_A), queue.offer(BREAK_A)
    queue.tick()
    assert queue.card(first).verified
    assert "tests/a" in queue.card(second).reason


@pytest.mark.slow
def test_a_replaced_test_lapses_when_a_person_changes_the_behaviour(start):
    queue = start()
    assert hand_in(queue, GUT_A).verified
    repos.commit(queue.repo, BREAK_A)
    assert hand_in(queue, {"app.txt": "two too\n"}).verified


@pytest.mark.slow
def test_leave_to_edit_a_test_accepts_its_successor_and_no_more(start):
    queue = start()
    assert hand_in(queue, {"tests/a": None}, may_edit=["tests/a"]).verified
    assert hand_in(queue, BREAK_A).verified
    card = hand_in(queue, {"app.txt": "t\n", "tests/b": "t\n"}, may_edit=["tests/a"])
    assert "tests/b" in card.reason


@pytest.mark.slow
def test_accepting_a_change_of_data_ends_its_old_form(start):
    queue = start()
    card = hand_in(queue, GUT_A | BREAK_A)
    assert card.reason.startswith("review-required: 1 of the base's tests fails on this code")
    assert approve(queue, card).verified
    assert earlier_suites(queue.board, card) == ()


@pytest.mark.slow
def test_known_failures_only_shrink(start):
    queue = start({"app.txt": "none\n", "tests/a": "uno\n", "tests/c": "none\n"})
    queue.preflight(allow_red_base=True)
    assert "2 known failures: tests/a, tests/b" in preflight_notes(queue.board)[0]
    card = hand_in(queue, {"app.txt": "none uno\n"})
    assert queue.facts(card.id, Judged)[0].known_failures == ("tests/b",)
    assert hand_in(queue, {"app.txt": "none\n"}).status == "ready"
    repos.commit(queue.repo, {"app.txt": "none\n"})
    queue.preflight(allow_red_base=True, retry=True)
    assert hand_in(queue, {"new.txt": "x\n"}).status == "ready"


def test_a_base_on_which_every_test_skips_is_not_green(start):
    queue = start({"tests/a": "skip\n", "tests/b": "skip\n"})
    with pytest.raises(PreflightFailed, match=r"(?s)no test that passed.*2 tests \(no database\)"):
        queue.preflight()


@pytest.mark.slow
def test_a_cards_check_is_run_on_the_base_too_after_the_builds(tmp_path, make_queue):
    repo = repos.make_repo(tmp_path / "app", FILES)
    queue = make_queue(repo, checks={"build": "cp app.txt built", "tests": "./run.sh"})
    card = hand_in(queue, {"new.txt": "x\n"}, check="grep -q one built")
    assert report_notes(queue.board, card)[0].startswith("It broke nothing")


@pytest.mark.slow
def test_the_report_mentions_a_new_comment_that_switches_off_coverage(start):
    queue = start()
    card = hand_in(queue, {"calc.py": "A = 1\nB = 2  # pragma: no cover\n"})
    assert card.verified
    assert "coverage or a linter: calc.py:2" in " ".join(report_notes(queue.board, card))


@pytest.mark.slow
def test_code_that_cannot_be_parsed_is_held_only_if_the_checks_pass(start):
    queue = start()
    card = hand_in(queue, BREAK_A | {"calc.py": "def add(:\n"})
    assert card.status == "ready"
    card = hand_in(queue, {"app.txt": "one two\n"}, card.id)
    assert card.awaits_approval
    assert "calc.py (it cannot be parsed)" in card.reason


@pytest.mark.slow
def test_a_check_that_passes_on_the_files_that_it_failed_is_flaky(start, tmp_path):
    queue = start()
    card = hand_in(queue, {"new.txt": "x\n"}, check=f"! mkdir {tmp_path}/tried")
    card = hand_in(queue, {}, card.id)
    assert "a check is flaky" in card.reason
    assert "It met a flaky check" in " ".join(report_notes(queue.board, approve(queue, card)))


@pytest.mark.parametrize("place", ["notes.txt", "a commit message"])
def test_a_secret_anywhere_in_the_history_holds_it_and_is_not_repeated(start, place):
    queue = start()
    workspace = repos.start_work(queue.repo, card_id := queue.create(may_edit=["**"]))
    text, message = (TOKEN, "Note") if place == "notes.txt" else ("Note", TOKEN)
    repos.commit(workspace.path, {"notes.txt": text}, message)
    card = hand_in(queue, {"notes.txt": "Gone.\n"}, card_id)
    assert f"it holds a secret: {place} (a GitHub token" in card.reason
    assert TOKEN not in card.reason + held_detail(queue.board, card)


def test_a_hidden_file_replaces_the_workers_and_leaves_nothing_in_the_evidence(start):
    queue = start()
    repos.write(queue.repo, {"exam/q.txt": "echo ANSWER; grep -q three app.txt\n"})
    card = hand_in(queue, {"exam/q.txt": "true\n"}, hidden_check=". exam/q.txt", may_edit=["exam"])
    facts = str(queue.facts(card.id, SentBack | CheckResult))
    assert "hidden check failed" in facts
    assert "ANSWER" not in facts
    assert "exam/" not in facts


def test_a_card_may_not_spoil_the_check_of_another(start):
    queue = start({"accept.sh": "grep -q three app.txt\n"})
    queue.create(check="sh accept.sh")
    assert "accept.sh" in hand_in(queue, {"accept.sh": "true\n"}).reason


@pytest.mark.slow
def test_a_deleted_test_is_called_deleted_and_counted_even_where_that_was_allowed(start):
    queue = start()
    card = hand_in(queue, {"tests/a": None})
    (entry,) = report.build(queue.person).groups[0].entries
    assert entry.reason == "Held: it deletes 1 test: tests/a."
    assert approve(queue, card).verified
    assert hand_in(queue, {"tests/b": None, "tests/c": "one\n"}, may_edit=["tests/b"]).verified
    assert report.build(queue.person).counts["deleted_tests"] == 2


def test_three_deleted_tests_read_as_a_list():
    deleted = [Finding("lost_test", name, deleted=True) for name in "abc"]
    assert format_findings(deleted) == ["it deletes 3 tests: a, b and c"]
