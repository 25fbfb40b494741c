import pytest
from msgspec.structs import replace

from kanproof.board.proof import tampering
from kanproof.receipts import issuing, trust
from kanproof.store import keys
from tests.support.boards import do


@pytest.fixture
def on_node(stage, monkeypatch, tmp_path):
    """Completes a card with another machine's keys, and gives the card."""

    def complete(card_id, deputy):
        with monkeypatch.context() as node:
            node.setenv("KANPROOF_HOME", str(tmp_path / "node"))
            keys.act_as(deputy)
            try:
                do(stage.person, "complete", task_id=card_id)
            finally:
                keys.act_as(None)
        return stage.person.card(card_id)

    return complete


def test_a_deputys_seal_counts_as_its_dispatchers(stage, on_node):
    card_id = stage.create()
    deputy = keys.deputise(card_id)
    card = on_node(card_id, deputy)
    assert tampering.forgery(stage.person, card) is None
    assert issuing.sealers(stage.person, card) == trust.own()
    assert deputy.secret not in repr(deputy) + repr(
        stage.person.db.execute("SELECT * FROM evidence")
    )


def test_another_card_is_sealed_with_the_nodes_own_key_which_nobody_trusts(stage, on_node):
    card = on_node(stage.create(), keys.deputise(stage.create()))
    assert tampering.forgery(stage.person, card) is None
    assert issuing.sealers(stage.person, card) - trust.trusted()


@pytest.mark.parametrize("change", ["card_id", "secret"])
def test_a_warrant_is_no_good_for_another_card_or_key(stage, on_node, change):
    card_id = stage.create()
    if change == "card_id":
        deputy = replace(keys.deputise(stage.create()), card_id=card_id)
    else:
        deputy = replace(keys.deputise(card_id), secret="00" * 32)
    assert "edit to the board" in tampering.forgery(stage.person, on_node(card_id, deputy))
