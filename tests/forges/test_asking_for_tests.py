import pytest

from tests.support import repos
from tests.support.asking import CHECKS, CODE, PROJECT, TEST, run, with_lanes


@pytest.mark.slow
def test_the_first_hand_in_is_merged_if_ci_fails_the_second(make_queue, github):
    queue = with_lanes(make_queue(checks=CHECKS, canary=False))
    queue.restart()
    queue.push_as_colleague(PROJECT)
    card_id = run(queue, queue.create(), CODE, summary="Added double().")
    assert queue.look(card_id).status == "ready"
    assert not github.pulls

    assert queue.look(run(queue, card_id, TEST, summary="Tested.")).awaits_forge
    github.job(github.pulls[1]["head"], conclusion="failure")
    queue.look(card_id)
    queue.restart()
    assert queue.look(card_id).awaits_forge
    github.job(github.pulls[1]["head"])
    assert queue.look(card_id).verified
    assert len(github.pulls) == 1
    assert repos.files_in(github.bare, "main") == {"app.txt", *PROJECT}
