"""Asking for tests, and holding work that is not proven, with real git and a real test runner."""

import pytest

from kanproof.board.next_actions import notes_on
from kanproof.board.runs.task_prompt import task_prompt
from kanproof.board.verdicts import forgery
from kanproof.config.loading import load_config
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.landing.queue import MergeQueue
from kanproof.model.evidence import HandIn
from kanproof.store import evidence, runs
from tests.support import repos
from tests.support.asking import CHECKS, CODE, PROJECT, RED_TEST, TEST, end, run, start, with_lanes
from tests.support.boards import do
from tests.support.project import cli, create

slow, extra = pytest.mark.slow, pytest.mark.extra
SUMMARY = "Added double()."


@pytest.fixture
def make(tmp_path, make_queue):
    repo = repos.make_repo(tmp_path / "calc", PROJECT)
    return lambda **rules: with_lanes(make_queue(repo, **{"checks": CHECKS} | rules), max_runs=9)


def land(queue, card_id):
    MergeQueue(queue.board).tick()  # a new one each time, as after a restart
    return queue.card(card_id)


def grade(queue, card_id):
    return evidence.proof_of(queue.board.db, queue.card(card_id)).grade


def asked(queue):
    card_id = run(queue, queue.create(), CODE, summary=SUMMARY)
    card = land(queue, card_id)
    assert (card.status, card.send_backs, card.runs_spent) == ("ready", 0, 0)
    return card_id


def assert_first_lands(queue, card_id):
    card = land(queue, card_id)
    hand_ins = [each for each in evidence.of_card(queue.board.db, card_id) if type(each) is HandIn]
    assert card.verified
    assert hand_ins[-1] == hand_ins[0]
    assert not forgery(queue.board, card)
    assert repos.files_in(queue.repo, "main") == set(PROJECT)
    assert (card.send_backs, card.consecutive_failures, card.rework_count) == (0, 0, 0)
    assert runs.last_hand_off(queue.board.db, card_id).summary == SUMMARY


def test_only_workers_that_are_agents_are_asked_by_default(tmp_path):
    (config := tmp_path / "kanproof.toml").write_text(
        """[lanes]
        agent = {agent = "claude"}
        quiet = {agent = "claude", ask_for_tests = false}
        examiner = {agent = "claude", role = "examiner"}
        script = {command = "true"}
        keen = {command = "true", ask_for_tests = true}"""
    )
    lanes = load_config(config).lanes.values()
    assert [lane.name for lane in lanes if lane.asks_for_tests] == ["agent", "keen"]


@slow
def test_the_worker_is_told_the_parts_and_adds_a_test(make):
    card_id = asked(queue := make(require_proof=True))
    assert "Untested: calc.py:4-5" in task_prompt(queue.board, queue.card(card_id))
    run(queue, card_id, TEST, summary="Tested it.")
    assert land(queue, card_id).verified
    assert grade(queue, card_id) == "tested"


@slow
@pytest.mark.parametrize("no_change", [True, pytest.param(False, marks=extra)])
def test_the_worker_says_why_there_is_no_test(make, no_change):
    card_id = asked(queue := make())
    run(queue, card_id, summary="A speed-up.", no_change=no_change)
    assert_first_lands(queue, card_id)
    said = 'Asked for tests, its worker said: "A speed-up."'
    assert said in " ".join(notes_on(queue.board, queue.card(card_id)))


@slow
def test_a_night_quotes_the_worker_and_passes_an_audit(project):
    project.repo(PROJECT, checks=CHECKS)
    script = f"""
        if grep -q 'Untested: calc.py'; then exec kanproof complete --summary 'A speed-up.'; fi
        printf %s '{CODE["calc.py"]}' > calc.py
        kanproof complete --summary '{SUMMARY}'"""
    project.lane("builder", script, ask_for_tests=True)
    card_id = create("Add double()")
    report = cli("run").out
    assert 'Asked for tests, its worker said: "A speed-up."' in report
    assert f'Worker: "{SUMMARY}"' in report
    assert "Asked for tests, its worker said:\n  A speed-up." in cli("show", card_id).out
    assert cli("audit").status == 0


def cannot_start(queue, card_id):
    do(queue.person, "pause_lane", lane="builder")
    Dispatcher(queue.board).update_cards()


SETBACKS = {
    "crashes": lambda q, c: end(q, start(q, c, RED_TEST), "signaled"),
    "is sent back": lambda q, c: run(q, c, RED_TEST, summary="Tested."),
    "blocks": lambda q, c: run(q, c, RED_TEST, "block", reason="review-required: look"),
    "cannot start": cannot_start,
    "times out": lambda q, c: end(q, start(q, c), "timed_out"),
    "meets a limit": lambda q, c: end(q, start(q, c), "rate_limited"),
    "puts it off": lambda q, c: run(q, c, None, "schedule"),
    "is held": lambda q, c: run(q, c, TEST | {"test_old.py": ""}, summary="Tested."),
    "drops the code": lambda q, c: run(q, c, PROJECT | {"README.md": "Hi\n"}, summary="Gone."),
}


@slow
@pytest.mark.parametrize(
    "setback", [pytest.param(name, marks=[extra] * (n > 3)) for n, name in enumerate(SETBACKS)]
)
def test_the_first_hand_in_lands_after_a_setback(make, setback):
    card_id = asked(queue := make())
    SETBACKS[setback](queue, card_id)
    assert_first_lands(queue, card_id)
    assert not {"blocked", "gave_up", "sent_back"} & {*queue.events(card_id)}


@slow
def test_the_first_hand_in_keeps_its_review_when_the_second_is_rejected(make):
    queue = make()
    card_id = run(queue, queue.create(reviewer="critic"), CODE, summary=SUMMARY)
    run(queue, card_id, None, "review", approve=True, score=0.9)
    assert land(queue, card_id).status == "ready"
    run(queue, card_id, TEST, summary="Tested.")
    run(queue, card_id, None, "review", approve=False, score=0.1)
    assert_first_lands(queue, card_id)
    assert queue.card(card_id).qc_score == 0.9


@slow
def test_a_persons_block_stops_the_first_hand_in_too(make):
    card_id = asked(queue := make())
    do(queue.person, "block", task_id=card_id)
    card = land(queue, card_id)
    assert (card.status, card.first_hand_in_id) == ("blocked", None)


@slow
@extra
def test_edited_evidence_is_not_copied(make):
    card_id = asked(queue := make())
    sql = """INSERT INTO evidence (card_id, kind, created_at, fact)
             SELECT card_id, kind, created_at, fact FROM evidence WHERE kind = 'sent_back'"""
    queue.board.db.execute(sql)
    end(queue, start(queue, card_id), "signaled")
    assert queue.card(card_id).status == "ready"


@slow
def test_require_proof_holds_code_until_it_is_approved(make):
    queue = make()
    options = {"require_proof": True, "assignee": "script"}
    docs = run(queue, queue.create(**options), {"README.md": "Hi\n"}, summary="Docs.")
    code = run(queue, queue.create(**options), CODE, summary=SUMMARY)
    assert "it is not proven (no code changed)" in land(queue, docs).reason
    assert queue.card(code).awaits_approval
    assert "it is not proven (untested: calc.py:4-5)" in queue.card(code).reason
    do(queue.person, "approve", task_id=code)
    assert land(queue, code).verified
    assert grade(queue, code) == "untested"


@slow
def test_the_configs_require_proof_holds_what_could_not_be_measured_but_not_docs(make):
    queue = make(checks={"tests": "sh test_it.sh"}, require_proof=True)
    repos.commit(queue.repo, {"test_it.sh": "true\n"})
    assert land(queue, run(queue, queue.create(), {"README.md": "Hi\n"}, summary="Docs.")).verified
    card_id = run(queue, queue.create(), CODE | TEST, summary=SUMMARY)
    assert "it is not proven (not measured)" in land(queue, card_id).reason
