import shlex

from kanproof.cli import parsing, verbs
from kanproof.model.settings import Landing
from kanproof.observe.diagnostics import STRANDED_SECONDS, diagnose
from tests.support.boards import Harness, do
from tests.support.project import ask, cli, create


def found(harness, card_id):
    """Its findings by kind. Every command that they offer must be a real one."""
    findings = [it for card in diagnose(harness.person, card_id) for it in card.diagnostics]
    for finding in findings:
        assert finding.actions
        for action in finding.actions:
            name, words = parsing.split(shlex.split(action.payload["command"])[1:])
            parsing.parse(verbs.find(name), words)
    return {finding.kind: finding for finding in findings}


def test_a_card_that_no_dispatcher_takes_is_stranded_but_one_in_a_queue_is_not(harness):
    busy, card = harness.create(), harness.create(assignee="second")
    do(harness.person, "pause_lane", lane="second")
    worker = harness.worker(busy)
    assert (
        found(harness, card)["stranded_in_ready"].actions[0].label == "kanproof lanes resume second"
    )

    do(harness.person, "resume_lane", lane="second")
    harness.clock.now += 1800
    assert found(harness, card) == {}
    do(worker, "complete")
    harness.exit(worker)
    assert found(harness, card)["stranded_in_ready"].actions[0].label == "kanproof run"


def test_a_run_lost_in_a_reboot_is_stranded_and_does_not_hide_those_behind_it(harness):
    harness.worker(lost := harness.create())
    waiting = harness.create()
    assert found(harness, lost) == {}
    harness.clock.now += 7200
    assert found(harness, lost)["stranded_in_running"].actions[0].label == "kanproof run"
    assert list(found(harness, waiting)) == ["stranded_in_ready"]


def test_a_child_of_a_cancelled_card_is_stranded(harness):
    parent = harness.create()
    child = harness.create(parents=[parent])
    assert found(harness, child) == {}
    do(harness.person, "cancel", task_id=parent)
    assert found(harness, child)["stranded_in_todo"].actions[0].label == f"kanproof reopen {parent}"


def test_a_block_is_long_after_a_day_and_cycling_the_third_time(harness):
    card = harness.create()
    do(harness.person, "block", task_id=card, reason="Which port?")
    harness.clock.now += 86399
    assert found(harness, card) == {}
    harness.clock.now += 1
    assert found(harness, card)["stuck_in_blocked"].detail == "Which port?"
    for expected in ([], ["block_unblock_cycling"]):
        do(harness.person, "unblock", task_id=card)
        do(harness.person, "block", task_id=card, reason="Again")
        assert list(found(harness, card)) == expected


def test_work_that_keeps_being_rejected_is_cycling(harness):
    card = harness.create(require_qc=True)
    for _ in range(3):
        assert found(harness, card) == {}
        harness.work(card)
        do(harness.person, "review", task_id=card, approve=False, feedback="No tests")
    assert found(harness, card)["rework_cycling"].detail == "No tests"


def test_failures_grow_worse_until_a_run_succeeds(harness):
    card, seen = harness.create(max_retries=9), []
    for kind in ("signaled", "signaled", "timed_out", "signaled"):
        harness.exit(harness.worker(card), kind, code=9)
        seen.append([(it.kind, it.severity) for it in found(harness, card).values()])
    assert seen == [
        [],
        [("repeated_crashes", "error")],
        [("repeated_failures", "error")],
        [("repeated_failures", "critical")],
    ]
    do(harness.worker(card), "block", reason="A question")
    assert found(harness, card) == {}


def test_phantom_claims_stand_until_they_are_put_right(harness):
    card = harness.create()
    worker = harness.worker(card)
    assert harness.refusal("complete", worker, created_cards=["t_deadbeef"])
    assert found(harness, card)["hallucinated_cards"].data == {"phantom_ids": ["t_deadbeef"]}
    do(worker, "complete", summary="See t_deadbeef")
    assert list(found(harness, card)) == ["prose_phantom_refs"]
    do(harness.person, "edit", task_id=card, summary="No follow-up")
    assert found(harness, card) == {}


def test_the_command_filters_and_gives_hermess_keys():
    assert cli("diag").out == "Nothing found.\n"
    card = create("no lane")
    assert f"$ kanproof assign {card} LANE" in cli("diagnostics", "--task", card).out
    assert ask("diagnostics", "--severity", "critical") == []
    (listed,) = ask("diagnostics", "--severity", "error")
    assert set(listed) == {"task_id", "title", "status", "assignee", "diagnostics"}
    keys = "kind severity title detail actions first_seen_at last_seen_at count run_id data"
    assert list(listed["diagnostics"][0]) == keys.split()
    assert cli("diagnostics", "--task", "t_00000000").status == 1


def test_a_code_card_whose_base_nobody_has_tried_is_stranded_in_time(project):
    project.repo()
    with Harness(landing=Landing(repo=str(project.folder), checks={"tests": "true"})) as harness:
        harness.create()
        assert diagnose(harness.person) == []
        harness.clock.now += STRANDED_SECONDS
        (stranded,) = diagnose(harness.person)
    assert [each.kind for each in stranded.diagnostics] == ["stranded_in_ready"]
