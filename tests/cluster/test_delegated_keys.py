import json
from contextlib import contextmanager
from functools import partial
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from kanproof.board import verdicts
from kanproof.cluster import capacity
from kanproof.cluster.engine import RayEngine
from kanproof.model.evidence import Approval
from kanproof.model.settings import Node, NodeHealth, Survey
from kanproof.receipts import issuing, trust
from kanproof.store import evidence, keys, runs
from kanproof.supervisor.fork_server import RunSpec
from tests.support.boards import Harness, do


@pytest.fixture
def as_node(monkeypatch, tmp_path):
    @contextmanager
    def acting(key):
        with monkeypatch.context() as node:
            node.setenv("KANPROOF_HOME", str(tmp_path / "node"))
            node.setattr(keys, "_delegated", None)  # which is put back afterwards
            keys.act_under([replace(key, key_id="another node's", warrant=""), key] if key else [])
            yield

    return acting


@pytest.fixture
def delegate(as_node):
    with as_node(None):
        key_id = keys.id_of(keys.private_key())
    return partial(keys.delegate, key_id=key_id)


@pytest.fixture
def on_node(harness, as_node):
    """Completes a card with another machine's keys, and gives the card."""

    def complete(card_id, key):
        with as_node(key):
            do(harness.person, "complete", task_id=card_id)
        return harness.person.card(card_id)

    return complete


def test_a_delegated_keys_seal_counts_as_its_dispatchers(harness, delegate, on_node):
    card_id = harness.create()
    key = delegate(card_id)
    card = on_node(card_id, key)
    assert verdicts.forgery(harness.person, card) is None
    assert issuing.sealers(harness.person, card) == trust.own()


def test_another_card_is_sealed_with_the_nodes_own_key_which_nobody_trusts(
    harness, delegate, on_node
):
    card = on_node(harness.create(), delegate(harness.create()))
    assert verdicts.forgery(harness.person, card) is None
    assert issuing.sealers(harness.person, card) - trust.trusted()


@pytest.mark.parametrize("change", ["card_id", "key_id"])
def test_a_warrant_is_no_good_for_another_card_or_key(harness, delegate, on_node, change):
    card_id = harness.create()
    if change == "card_id":
        key = replace(delegate(harness.create()), card_id=card_id)
    else:
        key = replace(delegate(card_id), warrant=keys.delegate(card_id, "00" * 32).warrant)
    assert "edit to the board" in verdicts.forgery(harness.person, on_node(card_id, key))


def test_an_orchestrators_verdict_on_another_card_counts_as_its_dispatchers(
    harness, delegate, as_node
):
    card_id = harness.create(require_qc=True)
    do(harness.person, "complete", task_id=card_id)
    with as_node(delegate(harness.create(), may_review=True)):
        do(harness.agent, "review", task_id=card_id, approve=True, score=0.9)
    card = harness.person.card(card_id)
    assert (card.status, verdicts.forgery(harness.person, card)) == ("done", None)
    assert issuing.sealers(harness.person, card) == trust.own()


def test_the_right_to_review_seals_no_other_evidence_and_no_landing(harness, delegate, as_node):
    db, card_id = harness.person.db, harness.create()
    do(harness.person, "complete", task_id=card_id)
    card = replace(harness.person.card(card_id), landed_commit="a" * 40)
    with as_node(delegate(harness.create(), may_review=True)), db.transaction():
        evidence.append(db, card_id, Approval(by="ada", commit=None, reason="It looks fine."), 0)
        evidence.seal_done(db, card)
    assert [bool(link.key_id) for link in evidence.chain(db, card)] == [True, False]
    assert evidence.sealer_of_done(db, card) is None


@pytest.mark.parametrize("lane", ["builder", "planner"])
def test_a_run_is_sent_no_secret_and_only_an_orchestrator_the_right_to_review(lane):
    with Harness({"planner": {"role": "orchestrator"}}, engine="ray") as harness:
        board, card_id = harness.system, harness.create(assignee=lane)
        do(harness.person, "claim", task_id=card_id)
        nodes = [
            Node(id=name, name=name, total={"CPU": 1}, free={}, fitness=NodeHealth(key_id=name))
            for name in ("asked", "forged")
        ]
        capacity.save_survey(board, Survey(nodes=tuple(nodes)))
        engine = Mock(_board=board, _latest=Survey(nodes=(nodes[0],)))
        RayEngine.start(engine, RunSpec.of(board, runs.of_card(board.db, card_id)[0]))
    (sent,) = json.loads(engine._client.call.call_args.args[3])["delegations"]
    assert sent.keys() == {"card_id", "key_id", "warrant", "review_warrant"}
    assert (sent["key_id"], bool(sent["review_warrant"])) == ("asked", lane == "planner")
