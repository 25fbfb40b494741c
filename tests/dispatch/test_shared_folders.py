from kanproof.board.proof import landing
from tests.support.boards import do


def started(stage):
    return [each.task_id for each in stage.dispatcher.tick().spawned]


def test_cards_that_share_a_folder_take_turns_and_hold_up_no_other(stage, tmp_path):
    first, second, *_ = [stage.create(workspace=f"dir:{tmp_path}/a") for _ in range(6)]
    apart = stage.create(workspace=f"dir:{tmp_path}/b")
    assert started(stage) == [first, apart]
    assert started(stage) == []
    assert f"waiting for {first}" in stage.card(second).reason

    do(worker := stage.worker(first), "complete")
    assert started(stage) == []  # its processes may still write there
    stage.exit(worker)
    assert started(stage) == [second]


def test_a_folder_is_in_use_while_it_is_checked_or_claimed_by_hand(stage, tmp_path):
    checked = stage.create(workspace=f"dir:{tmp_path}", check="true")
    by_hand, last = (stage.create(workspace=f"dir:{tmp_path}") for _ in range(2))
    stage.work(checked)
    assert started(stage) == []
    with stage.system.write():
        landing.accept(stage.system, stage.system.card(checked))

    do(stage.person, "claim", task_id=by_hand)
    assert started(stage) == []
    do(stage.person, "complete", task_id=by_hand)
    assert started(stage) == [last]
