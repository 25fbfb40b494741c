from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from kanproof.board import verdicts
from kanproof.cluster.engine import key_for
from kanproof.model.evidence import Approval
from kanproof.receipts import issuing, trust
from kanproof.store import evidence, keys, runs
from tests.support.boards import Harness, do


@pytest.fixture
def as_node(monkeypatch, tmp_path):
    @contextmanager
    def acting(key):
        with monkeypatch.context() as node:
            node.setenv("KANPROOF_HOME", str(tmp_path / "node"))
            node.setattr(keys, "_delegated", None)  # which is put back afterwards
            keys.act_as(key)
            yield

    return acting


@pytest.fixture
def on_node(harness, as_node):
    """Completes a card with another machine's keys, and gives the card."""

    def complete(card_id, key):
        with as_node(key):
            do(harness.person, "complete", task_id=card_id)
        return harness.person.card(card_id)

    return complete


def test_a_delegated_keys_seal_counts_as_its_dispatchers(harness, on_node):
    card_id = harness.create()
    key = keys.delegate(card_id)
    card = on_node(card_id, key)
    assert verdicts.forgery(harness.person, card) is None
    assert issuing.sealers(harness.person, card) == trust.own()
    assert key.secret not in repr(key) + repr(harness.person.db.execute("SELECT * FROM evidence"))


def test_another_card_is_sealed_with_the_nodes_own_key_which_nobody_trusts(harness, on_node):
    card = on_node(harness.create(), keys.delegate(harness.create()))
    assert verdicts.forgery(harness.person, card) is None
    assert issuing.sealers(harness.person, card) - trust.trusted()


@pytest.mark.parametrize("change", ["card_id", "secret"])
def test_a_warrant_is_no_good_for_another_card_or_key(harness, on_node, change):
    card_id = harness.create()
    if change == "card_id":
        key = replace(keys.delegate(harness.create()), card_id=card_id)
    else:
        key = replace(keys.delegate(card_id), secret="00" * 32)
    assert "edit to the board" in verdicts.forgery(harness.person, on_node(card_id, key))


def test_an_orchestrators_verdict_on_another_card_counts_as_its_dispatchers(harness, as_node):
    card_id = harness.create(require_qc=True)
    do(harness.person, "complete", task_id=card_id)
    with as_node(keys.delegate(harness.create(), may_review=True)):
        do(harness.agent, "review", task_id=card_id, approve=True, score=0.9)
    card = harness.person.card(card_id)
    assert (card.status, verdicts.forgery(harness.person, card)) == ("done", None)
    assert issuing.sealers(harness.person, card) == trust.own()


def test_the_right_to_review_seals_no_other_evidence_and_no_landing(harness, as_node):
    db, card_id = harness.person.db, harness.create()
    do(harness.person, "complete", task_id=card_id)
    card = replace(harness.person.card(card_id), landed_commit="a" * 40)
    with as_node(keys.delegate(harness.create(), may_review=True)), db.transaction():
        evidence.append(db, card_id, Approval(by="ada", commit=None, reason="It looks fine."), 0)
        evidence.seal_done(db, card)
    assert [bool(link.key_id) for link in evidence.chain(db, card)] == [True, False]
    assert evidence.sealer_of_done(db, card) is None


@pytest.mark.parametrize("lane", ["builder", "planner"])
def test_only_an_orchestrator_is_sent_the_right_to_review(lane):
    with Harness({"planner": {"role": "orchestrator"}}, engine="ray") as harness:
        card_id = harness.create(assignee=lane)
        do(harness.person, "claim", task_id=card_id)
        key = key_for(harness.system, runs.of_card(harness.system.db, card_id)[0])
    assert bool(key.review_warrant) == (lane == "planner")
