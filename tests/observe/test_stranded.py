import pytest

from kanproof.dispatch import courier_process
from tests.support.boards import do
from tests.support.project import ask, create, spawn, wait_for
from tests.support.sinks import post


@pytest.mark.slow
def test_a_daemon_tells_of_a_card_whose_lane_is_unknown(project, sink):
    project.lane("builder", "true")
    ask("notify-subscribe", sink.hook)
    card_id = create("a card", "--assignee", "biulder")
    with spawn("daemon") as daemon:
        try:
            wait_for(lambda: sink.messages)
        finally:
            daemon.terminate()
    assert sink.titles == [f"{card_id} needs you"]
    assert "biulder" in sink.messages[0]["message"]


def test_a_lane_is_told_of_once_until_its_cards_can_start(harness, sink):
    def told():
        courier_process.log_unstartable_cards(harness.system)
        post(harness.system)
        return len(sink.messages)

    do(harness.person, "subscribe", url=sink.hook)
    harness.create()
    assert told() == 0
    lost = [harness.create(assignee="nobody") for _ in range(2)]
    assert [told(), told()] == [1, 1]
    for card_id in lost:
        do(harness.person, "cancel", task_id=card_id)
    assert told() == 1
    harness.create(assignee="nobody")
    assert told() == 2
