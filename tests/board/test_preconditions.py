"""No write happens twice, and none overwrites what its caller has not seen."""

from tests.support.boards import do
from tests.support.project import ask, cli, create


def version(harness, card_id):
    return do(harness.person, "show", task_id=card_id).version


def test_an_edit_is_refused_only_for_a_field_that_has_changed(harness):
    card_id = harness.create(body="First")
    seen = {"task_id": card_id, "if_version": version(harness, card_id)}
    do(harness.person, "edit", task_id=card_id, body="Theirs")
    harness.worker(card_id)
    refusal = harness.refusal("edit", **seen, body="Mine", title="New")
    assert (refusal.code, harness.card(card_id).title) == ("outdated", "a card")
    assert "ada has changed its body" in str(refusal)
    assert harness.payload(card_id, "edited")["replaced"] == {"body": "First"}
    do(harness.person, "edit", **seen, title="New")
    assert (harness.card(card_id).title, harness.card(card_id).body) == ("New", "Theirs")


def test_the_command_line_can_ask_the_same(project):
    card_id = create("Card", "--workspace", "scratch")
    seen = ask("show", card_id)["version"]
    ask("edit", card_id, "--body", "Theirs", "--if-version", seen)
    again = cli("edit", card_id, "--body", "Mine", "--if-version", seen, "--json")
    assert again.json["code"] == "outdated"


def test_an_answer_is_for_the_question_that_was_read(harness):
    card_id = harness.create()
    do(harness.person, "block", task_id=card_id, reason="Which rate?")
    seen = {"task_id": card_id, "if_version": version(harness, card_id)}
    do(harness.person, "unblock", **seen)
    do(harness.person, "block", task_id=card_id, reason="Drop the table?")
    assert harness.refusal("unblock", **seen, reason="Yes").code == "outdated"
    assert "Yes" not in str(do(harness.person, "show", task_id=card_id).comments)
    do(harness.person, "comment", **seen, body="A comment is in nobody's way")


def test_a_repeat_changes_nothing_and_says_whether_it_differed(harness):
    assert harness.refusal("create", title="A", parents=["nobody"], request_id="1")
    card_id = harness.create("A", request_id="1")  # a refusal did not use the id up
    for more, is_same in (({}, True), ({"require_approval": True}, False)):
        refusal = harness.refusal("create", title="A", request_id="1", **more)
        assert refusal.details == {"is_same": is_same, "task_id": card_id}
    assert len(do(harness.person, "list")) == 1
    do(harness.person, "cancel", task_id=card_id, request_id="2")
    assert harness.refusal("cancel", task_id=card_id, request_id="2").code == "already_done"
    assert harness.refusal("cancel", task_id=card_id, request_id="\0").code == "invalid_input"


def test_a_job_is_guarded_as_a_card_is(harness):
    new = {"action": "create", "schedule": "every 1h", "prompt": "Audit"}
    one, other = (do(harness.person, "cronjob", **new)["job_id"] for _ in range(2))
    change = {
        "action": "update",
        "prompt": "Mine",
        "if_version": do(harness.person, "jobs").version,
    }
    do(harness.person, "cronjob", job_id=one, **change)
    assert harness.refusal("cronjob", job_id=one, **change).code == "outdated"
    do(harness.person, "cronjob", job_id=other, **change)


def test_a_blank_clears_a_number(harness):
    card_id = harness.create(budget_usd=2, max_retries=5, require_qc=True, qc_threshold=0.9)
    do(harness.person, "edit", task_id=card_id, budget_usd="", max_retries="", qc_threshold="")
    card = harness.person.card(card_id)
    assert (card.budget_usd, card.max_retries, card.qc_threshold) == (None, None, 0.7)


def test_the_default_lane_counts_the_cards_that_will_run_in_it(harness):
    harness.create()
    harness.create(assignee="builder")
    do(harness.person, "cancel", task_id=harness.create())
    assert do(harness.person, "stats").by_assignee == {"builder": {"ready": 2}}


def test_the_default_lane_lists_the_cards_that_will_run_in_it(harness):
    queued = harness.create("ÜBERSICHT", body="Корзина")
    harness.create(assignee="second")
    assert [card.id for card in do(harness.person, "list", assignee="builder")] == [queued]
    for filters in ({"assignee": "builder"}, {"q": "übersicht"}, {"q": "корзина Über"}):
        assert [card.id for card in do(harness.person, "browse", **filters).cards] == [queued]
