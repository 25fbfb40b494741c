"""Trials on another machine, with a plain call in the place of Ray."""

import os
from functools import partial
from unittest.mock import patch

import pytest

from kanproof.cluster import capacity, remote_checks, work_sync
from kanproof.dispatch import run_until_idle
from kanproof.landing.queue import MergeQueue
from kanproof.model.checker import last_judgement
from kanproof.model.errors import Unreachable
from kanproof.model.proof import Proof
from kanproof.model.settings import ClusterError, Needs, Node, NodeHealth, Survey
from kanproof.store import cluster, evidence
from tests.support.boards import SYSTEM
from tests.support.machines import Machines
from tests.support.repos import head, write


def hand_in(machines, **options):
    card_id = machines.create(**options)
    worker, folder = machines.start(machines.home, card_id)
    write(folder, {f"{card_id}.txt": "work\n"})
    machines.do(worker, "complete")
    return card_id


def land(machines, transport):
    board = machines.home.acting_as(SYSTEM)
    return MergeQueue(board).tick(partial(remote_checks.run_remotely, board, transport))


def lose_it(board, request, cancelled):
    raise ChildProcessError("The node died.")


def find_no_node(board, request, cancelled):
    raise ClusterError("No node is fit for work.")


def test_the_commit_that_lands_is_the_one_that_a_node_checked(repo):
    def on_node(board, request, cancelled):
        with patch.dict(os.environ, KANPROOF_HOME=machines.one.paths.home):
            return remote_checks.run_on_node(request)

    checks = {"where": "git rev-parse HEAD; pwd"}
    with Machines(repo, checks=checks, needs=Needs()) as machines:
        card_id = hand_in(machines)
        assert land(machines, on_node) == [card_id]
        logs = [log.read_text() for log in machines.home.paths.logs(card_id).iterdir()]
        assert any(log.startswith(f"{head(repo)}\n{machines.one.paths.home}/") for log in logs)
        assert machines.home.card(card_id).verified
        assert not cluster.blobs_of_kind(machines.home.db, "trial")


@pytest.mark.slow
def test_a_change_is_graded_on_a_node_too(repo):
    def on_node(board, request, cancelled):
        commits.add(request.commit)
        with patch.dict(os.environ, KANPROOF_HOME=machines.one.paths.home):
            return remote_checks.run_on_node(request)

    commits = set()
    with Machines(repo, needs=Needs()) as machines:
        card_id = hand_in(machines, check="cat t_*.txt | grep work")
        assert land(machines, on_node) == [card_id]
        judged = last_judgement(evidence.of_card(machines.home.db, card_id))
        assert judged.proof == Proof("independent", ("(card)",))
        assert len(commits) == 4  # the merge, the base, the control and the undone version


@pytest.mark.slow
def test_a_lost_trial_is_no_pass_and_no_fault_and_a_hidden_check_stays_at_home(repo):
    with Machines(repo, needs=Needs()) as machines:
        lost, hidden = hand_in(machines), hand_in(machines, hidden_check="ls t_*.txt")
        land(machines, lose_it)
        card = machines.home.card(lost)
        assert (card.status, card.send_backs) == ("landing", 0)
        assert "could not run on the cluster, and are tried again. The node died" in card.reason
        assert machines.home.card(hidden).verified


def test_checks_that_lose_three_nodes_block_their_card_and_an_outage_does_not_count(repo):
    with Machines(repo, needs=Needs()) as machines:
        card_id, statuses = hand_in(machines), []
        for transport in (lose_it, find_no_node, lose_it, lose_it):
            land(machines, transport)
            statuses.append(machines.home.card(card_id).status)
        assert statuses == ["landing", "landing", "landing", "blocked"]
        assert "cut short 3 times" in machines.home.card(card_id).reason


def test_run_waits_a_while_for_lost_checks_if_it_ever_had_a_node_for_them(repo, monkeypatch):
    node = Node(id="a", name="a", total={"CPU": 1}, free={}, fitness=NodeHealth())
    with Machines(repo, needs=Needs()) as machines:
        hand_in(machines)
        land(machines, lose_it)
        waiter, waits = run_until_idle.WaitPolicy(machines.home), []
        for nodes in (), (node,), ():
            capacity.save_survey(machines.home, Survey(nodes=nodes))
            waiter.note_served()
            waits.append(waiter.awaited() is not None)
        assert waits == [False, True, True]
        monkeypatch.setattr(run_until_idle, "_OUTAGE_SECONDS", 0)
        assert waiter.awaited() is None


def test_an_outage_of_the_board_is_no_reason_for_run_to_leave_a_card_unlanded(machines):
    card_id = hand_in(machines)
    with (
        patch.object(work_sync.BoardSync, "fetch_commit", side_effect=Unreachable("Away.")),
        pytest.raises(Unreachable),
    ):
        MergeQueue(machines.home.acting_as(SYSTEM)).tick()
    card = machines.home.card(card_id)
    assert (card.status, card.reason) == ("landing", None)
