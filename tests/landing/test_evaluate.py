"""Whose fault is a failure? Only the card's own cost it a send-back."""

import pytest

from kanproof.model.evidence import CheckResult, SentBack
from tests.support.repos import commit, write


def test_a_base_gone_red_spends_no_send_back(repo, queue):
    card_id = queue.offer({"new.txt": "x\n"})
    commit(repo, {"calls/persons": "missing\n"})
    assert queue.tick() == []
    card = queue.card(card_id)
    assert (card.status, card.send_backs) == ("landing", 0)
    assert "failed on main even without this card (undefined: missing)" in card.reason
    commit(repo, {"calls/persons": None})
    assert queue.tick() == [card_id]
    assert queue.card(card_id).verified


def test_where_a_red_base_is_allowed_the_cards_must_mend_it(repo, queue):
    commit(repo, {"calls/persons": "missing\n"})
    queue.preflight(allow_red_base=True)
    card_id = queue.offer({"new.txt": "x\n"})
    queue.tick()
    assert queue.card(card_id).send_backs == 1
    queue.offer({"defs.txt": "greet\nmissing\n"}, card_id)
    queue.tick()
    assert queue.card(card_id).verified


@pytest.mark.parametrize("whose", ["project", "card"])
def test_a_missing_tool_is_waited_for_without_a_hot_loop(repo, make_queue, tmp_path, whose):
    tool = str(tmp_path / "tool")
    queue = make_queue(repo, checks={"tests": tool} if whose == "project" else {})
    card_id = queue.offer({"new.txt": "x\n"}, check=tool if whose == "card" else None)
    assert queue.tick() == queue.tick() == []
    card = queue.card(card_id)
    assert (card.status, card.send_backs) == ("landing", 0)
    assert "could not run" in card.reason
    assert [result.result for result in queue.facts(card_id, CheckResult)] == ["could_not_run"]
    write(tmp_path, {"tool": "#!/bin/sh\n"})
    queue.clock.now += 60
    queue.tick()
    assert queue.card(card_id).verified


@pytest.mark.parametrize(
    ("rules", "own_check", "files", "reason"),
    [
        ({}, None, {"check.sh": None}, "could not run"),
        ({}, "./unwritten.sh", {"new.txt": "x"}, "The card's own check"),
        ({"setup": "cat defs.txt"}, None, {"defs.txt": None}, "Set-up (`cat defs.txt`) failed"),
        pytest.param(
            {"timeout": 3},
            None,
            {"check.sh": "#!/bin/sh\nsleep 60"},
            "was stopped after",
            marks=pytest.mark.slow,
        ),
    ],
    ids=["deleted-script", "unwritten-script", "set-up", "timeout"],
)
def test_what_the_change_broke_goes_back(repo, make_queue, rules, own_check, files, reason):
    queue = make_queue(repo, checks={"tests": "./check.sh"}, **rules)
    card_id = queue.offer(files, check=own_check, may_edit=["check.sh"])
    queue.tick()
    assert queue.card(card_id).status == "ready"
    assert reason in queue.facts(card_id, SentBack)[0].reason
