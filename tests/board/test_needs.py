"""A worker that finds it needs another card."""

from tests.support.boards import do


def test_it_runs_again_once_that_card_is_done_with_no_person_and_no_try_spent(harness):
    first, needed = harness.create("first"), harness.create("needed")
    worker = harness.worker(first)
    assert do(worker, "block", reason="No lexer yet.", needs=[needed]).status == "todo"
    harness.exit(worker)
    card = harness.person.card(first)
    assert (card.runs_spent, card.consecutive_failures, card.needs_person) == (0, 0, False)
    harness.work(needed, summary="The lexer is in lex.py.")
    assert harness.card(first).status == "ready"
    assert "lex.py" in do(harness.worker(first), "context").context


def test_a_card_that_landed_during_the_run_sends_it_straight_back_to_the_queue(harness):
    first, needed = harness.create("first"), harness.create("needed")
    worker = harness.worker(first)
    harness.work(needed)
    assert do(worker, "block", reason="No lexer.", needs=[needed]).status == "ready"
    harness.exit(worker)
    harness.clock.now += 1
    again = harness.refusal("block", harness.worker(first), reason="Still.", needs=[needed])
    assert "nothing to wait for" in str(again)


def test_circles_and_cards_that_will_never_land_are_refused_and_nothing_is_linked(harness):
    first, other, dropped = (harness.create(title) for title in ("first", "other", "dropped"))
    grandchild = harness.create(parents=[harness.create(parents=[first])])
    do(harness.person, "cancel", task_id=dropped)
    worker = harness.worker(first)
    for bad, said in ((first, "cycle"), (grandchild, "cycle"), (dropped, "will not land")):
        assert said in str(harness.refusal("block", worker, reason="Why.", needs=[other, bad]))
    assert (harness.card(first).status, harness.card(first).parents) == ("running", [])


def test_waiting_for_a_card_of_its_own_making_counts_towards_max_runs(harness):
    first = harness.create("first")
    worker = harness.worker(first)
    do(worker, "block", reason="Split.", needs=[do(worker, "create", title="more").id])
    assert harness.person.card(first).runs_spent == 1
