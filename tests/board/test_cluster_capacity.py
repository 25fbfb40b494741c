"""What a dispatcher starts, and what cards say, given a survey of the cluster. No Ray is needed."""

import sys

import pytest

from kanproof.cluster import capacity
from kanproof.dispatch.run_until_idle import WaitPolicy
from kanproof.model.settings import ClusterError, Needs, Node, NodeHealth, Survey
from tests.support.boards import Harness, do


@pytest.fixture
def placed(postgres, chosen_database, monkeypatch):
    monkeypatch.setenv("KANPROOF_DB", postgres.new_board())
    lanes = {"builder": {"command": ("agent-of-the-nodes",), "needs": Needs(cpus=0.1)}}
    with Harness(lanes, engine="ray", max_parallel=9) as opened:
        yield opened


def node(name, free=0.3, total=1, **fitness):
    amounts = {"total": {"CPU": total}, "free": {"CPU": free}}
    return Node(id=name, name=name, **amounts, fitness=NodeHealth(**fitness))


def see(harness, *nodes, **survey):
    capacity.save_survey(harness.system, Survey(nodes=nodes, **survey))


def reason(harness, card_id):
    return harness.card(card_id).reason


def test_only_what_fits_is_started_and_the_rest_wait_unspent(placed):
    *_, last = [placed.create() for _ in range(5)]
    see(placed, node("a"), node("b", free=0.09), node("c", fault="is broken"))

    first = placed.dispatcher.tick().spawned
    assert (len(first), placed.dispatcher.tick().spawned) == (3, [])
    assert reason(placed, last).startswith("The cluster is full")
    assert do(placed.person, "show", task_id=last).runs == []

    see(placed, node("a", free=0.1), counted=tuple(start.run_id for start in first))
    assert len(placed.dispatcher.tick().spawned) == 1


def test_a_lane_that_no_node_can_serve_names_each_cause(placed):
    card_id = placed.create()
    assert "waiting for a dispatcher" in reason(placed, card_id)
    see(
        placed,
        node("a", total=0),
        node("b", missing_programs=("agent-of-the-nodes",)),
        node("c", fault="has Kanproof 9"),
    )

    assert placed.dispatcher.tick().spawned == []
    causes = "a has too little CPU; b has no 'agent-of-the-nodes'; c has Kanproof 9."
    assert causes in reason(placed, card_id)
    assert "ray" not in sys.modules


def test_a_launch_that_the_cluster_drops_spends_nothing(placed):
    def start(orders):
        see(placed, fault="The head is away.")
        raise ClusterError("The head is away.")

    card_id, placed.engine.start = placed.create(), start
    see(placed, node("a"))
    placed.dispatcher.tick()

    card = placed.system.card(card_id)
    assert (card.status, card.runs_spent, card.consecutive_failures) == ("ready", 0, 0)
    assert reason(placed, card_id) == "The head is away."


def test_run_waits_for_room_and_through_an_outage_but_not_for_a_cluster_it_never_had(placed):
    placed.create()
    patience, waits = WaitPolicy(placed.system), []
    for nodes, fault in ((), "Away."), ((node("a", free=0),), None), ((), "Away."):
        see(placed, *nodes, fault=fault)
        patience.note_served()
        waits.append(patience.awaited() is not None)

    assert waits == [False, True, True]
