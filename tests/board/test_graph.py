"""Parents and children."""

import pytest

from tests.support.boards import do


def test_a_child_waits_for_all_its_parents_however_it_is_started(harness):
    first, second = harness.create(), harness.create(assignee="nobody")
    child = harness.create(parents=[first, second])
    harness.work(first)

    assert harness.dispatcher.tick().spawned == []
    assert harness.card(child).reason == f"It is waiting for {second} (ready)."
    for operation in ("claim", "complete", "promote"):
        assert harness.refusal(operation, task_id=child).code == "refused"
    do(harness.person, "block", task_id=child)
    assert harness.refusal("complete", task_id=child).code == "refused"
    assert do(harness.person, "unblock", task_id=child).status == "todo"

    do(harness.person, "complete", task_id=second)
    assert harness.card(child).status == "ready"


@pytest.mark.parametrize("ending", ["cancel", "archive", "rejected"])
def test_only_success_releases_a_child(harness, ending):
    parent = harness.create(require_qc=True)
    child = harness.create(parents=[parent])
    if ending == "rejected":
        for _ in range(3):
            harness.work(parent)
            do(harness.person, "review", task_id=parent, approve=False)
    else:
        do(harness.person, ending, task_id=parent)

    assert harness.dispatcher.tick().spawned == []
    assert harness.card(child).status == "todo"
    assert parent in harness.card(child).reason
    assert harness.card(parent).status in harness.card(child).reason
    assert harness.refusal("delete", task_id=parent).code == "refused"


@pytest.mark.parametrize("ending", ["cancel", "archive"])
def test_giving_a_card_up_names_the_children_that_it_holds_back(harness, ending):
    parent = harness.create()
    dropped, first, second = (harness.create(parents=[parent]) for _ in range(3))
    assert do(harness.person, ending, task_id=dropped).warnings == []

    assert do(harness.person, ending, task_id=parent).warnings == [
        f"{first}, {second} cannot start without {parent}. "
        f"`kanproof unlink {parent} {first}` lets {first} go on."
    ]
    do(harness.person, "unlink", parent_id=parent, child_id=first)
    assert harness.card(first).status == "ready"


def test_a_parent_archived_after_it_was_done_still_counts(harness):
    parent = harness.create()
    harness.create(parents=[parent])
    do(harness.person, "complete", task_id=parent)
    assert do(harness.person, "archive", task_id=parent).warnings == []
    assert harness.card(harness.create(parents=[parent])).status == "ready"


def test_a_child_does_not_start_until_its_parents_processes_are_gone(harness):
    parent = harness.create()
    child = harness.create(parents=[parent])
    worker = harness.worker(parent)
    do(worker, "complete")

    assert harness.dispatcher.tick().spawned == []
    assert "processes" in harness.card(child).reason
    harness.exit(worker)
    assert [start.task_id for start in harness.dispatcher.tick().spawned] == [child]


def test_links_and_reopening_move_a_queued_child(harness):
    parent, child = harness.create(), harness.create()
    link = {"parent_id": parent, "child_id": child}
    steps = [
        ("link", link, "todo"),
        ("unlink", link, "ready"),
        ("link", link, "todo"),
        ("complete", {"task_id": parent}, "ready"),
        ("reopen", {"task_id": parent}, "todo"),
        ("promote", {"task_id": child, "force": True}, "ready"),
    ]
    for operation, arguments, status in steps:
        do(harness.person, operation, **arguments)
        assert harness.card(child).status == status, operation


def test_cycles_are_refused_at_any_depth(harness):
    entries = [
        {"key": str(n), "place": "", "draft": {"title": "t", "parents": [str(n - 1)] * bool(n)}}
        for n in range(2000)
    ]
    ids = do(harness.person, "load", entries=entries).created

    assert harness.refusal("link", parent_id=ids[-1], child_id=ids[0]).code == "cycle"
    assert harness.refusal("link", parent_id=ids[0], child_id=ids[0]).code == "cycle"
    assert harness.refusal("link", parent_id=ids[0], child_id=ids[-1]) is None


def test_a_block_stays_until_it_is_lifted(harness):
    born_blocked = harness.create(initial_status="blocked")
    no_parent = harness.create()
    for _ in range(4):
        worker = harness.worker(no_parent)
        assert do(worker, "block", reason="needs X", kind="dependency").status == "blocked"
        harness.exit(worker)
        do(harness.person, "list")
        assert harness.dispatcher.tick().spawned == []
        do(harness.person, "unblock", task_id=no_parent)
    assert harness.card(born_blocked).status == "blocked"


def test_a_dependency_block_with_an_open_parent_waits_for_it(harness):
    card_id = harness.create()
    worker = harness.worker(card_id)
    parent = do(worker, "create", title="first this").id
    do(worker, "link", parent_id=parent, child_id=card_id)

    assert do(worker, "block", reason="needs it", kind="dependency").status == "todo"
    harness.exit(worker)
    harness.work(parent)
    assert harness.card(card_id).status == "ready"
