"""Parents and children."""

import pytest

from tests.support.boards import do


def test_a_child_waits_for_all_its_parents_however_it_is_started(stage):
    first, second = stage.create(), stage.create(assignee="nobody")
    child = stage.create(parents=[first, second])
    stage.work(first)

    assert stage.dispatcher.tick().spawned == []
    assert stage.card(child).reason == f"It is waiting for {second} (ready)."
    for operation in ("claim", "complete", "promote"):
        assert stage.refusal(operation, task_id=child).code == "refused"
    do(stage.person, "block", task_id=child)
    assert stage.refusal("complete", task_id=child).code == "refused"
    assert do(stage.person, "unblock", task_id=child).status == "todo"

    do(stage.person, "complete", task_id=second)
    assert stage.card(child).status == "ready"


@pytest.mark.parametrize("ending", ["cancel", "archive", "rejected"])
def test_only_success_releases_a_child(stage, ending):
    parent = stage.create(require_qc=True)
    child = stage.create(parents=[parent])
    if ending == "rejected":
        for _ in range(3):
            stage.work(parent)
            do(stage.person, "review", task_id=parent, approve=False)
    else:
        do(stage.person, ending, task_id=parent)

    assert stage.dispatcher.tick().spawned == []
    assert stage.card(child).status == "todo"
    assert parent in stage.card(child).reason
    assert stage.card(parent).status in stage.card(child).reason
    assert stage.refusal("delete", task_id=parent).code == "refused"


def test_a_parent_archived_after_it_was_done_still_counts(stage):
    parent = stage.create()
    do(stage.person, "complete", task_id=parent)
    do(stage.person, "archive", task_id=parent)
    assert stage.card(stage.create(parents=[parent])).status == "ready"


def test_a_child_does_not_start_until_its_parents_processes_are_gone(stage):
    parent = stage.create()
    child = stage.create(parents=[parent])
    worker = stage.worker(parent)
    do(worker, "complete")

    assert stage.dispatcher.tick().spawned == []
    assert "processes" in stage.card(child).reason
    stage.exit(worker)
    assert [start.task_id for start in stage.dispatcher.tick().spawned] == [child]


def test_links_and_reopening_move_a_queued_child(stage):
    parent, child = stage.create(), stage.create()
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
        do(stage.person, operation, **arguments)
        assert stage.card(child).status == status, operation


def test_cycles_are_refused_at_any_depth(stage):
    entries = [
        {"key": str(n), "place": "", "draft": {"title": "t", "parents": [str(n - 1)] * bool(n)}}
        for n in range(2000)
    ]
    ids = do(stage.person, "load", entries=entries).created

    assert stage.refusal("link", parent_id=ids[-1], child_id=ids[0]).code == "cycle"
    assert stage.refusal("link", parent_id=ids[0], child_id=ids[0]).code == "cycle"
    assert stage.refusal("link", parent_id=ids[0], child_id=ids[-1]) is None


def test_a_block_stays_until_it_is_lifted(stage):
    born_blocked = stage.create(initial_status="blocked")
    no_parent = stage.create()
    for _ in range(4):
        worker = stage.worker(no_parent)
        assert do(worker, "block", reason="needs X", kind="dependency").status == "blocked"
        stage.exit(worker)
        do(stage.person, "list")
        assert stage.dispatcher.tick().spawned == []
        do(stage.person, "unblock", task_id=no_parent)
    assert stage.card(born_blocked).status == "blocked"


def test_a_dependency_block_with_an_open_parent_waits_for_it(stage):
    card_id = stage.create()
    worker = stage.worker(card_id)
    parent = do(worker, "create", title="first this").id
    do(worker, "link", parent_id=parent, child_id=card_id)

    assert do(worker, "block", reason="needs it", kind="dependency").status == "todo"
    stage.exit(worker)
    stage.work(parent)
    assert stage.card(card_id).status == "ready"
