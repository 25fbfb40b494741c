from kanproof.board.proof import landing
from tests.support.boards import do


def started(harness):
    return [each.task_id for each in harness.dispatcher.tick().spawned]


def test_cards_that_share_a_folder_take_turns_and_hold_up_no_other(harness, tmp_path):
    first, second, *_ = [harness.create(workspace=f"dir:{tmp_path}/a") for _ in range(6)]
    apart = harness.create(workspace=f"dir:{tmp_path}/b")
    assert started(harness) == [first, apart]
    assert started(harness) == []
    assert f"waiting for {first}" in harness.card(second).reason

    do(worker := harness.worker(first), "complete")
    assert started(harness) == []  # its processes may still write there
    harness.exit(worker)
    assert started(harness) == [second]


def test_a_folder_is_in_use_while_it_is_checked_or_claimed_by_hand(harness, tmp_path):
    checked = harness.create(workspace=f"dir:{tmp_path}", check="true")
    by_hand, last = (harness.create(workspace=f"dir:{tmp_path}") for _ in range(2))
    harness.work(checked)
    assert started(harness) == []
    with harness.system.write():
        landing.accept(harness.system, harness.system.card(checked))

    do(harness.person, "claim", task_id=by_hand)
    assert started(harness) == []
    do(harness.person, "complete", task_id=by_hand)
    assert started(harness) == [last]
