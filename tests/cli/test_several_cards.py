"""A verb that takes several cards finds them all before it changes any."""

import pytest

from tests.support.project import ask, card, cli, create


@pytest.mark.parametrize(
    ("first", "command"),
    [
        ("block", "unblock {} use the new rate"),
        ("block", "promote {} --ids t_ffffffff"),
        ("cancel", "reopen {} it was wanted"),
        ("archive", "archive --rm {} for good"),
        ("request-review", "reopen-review {} add tests"),
        ("show", "cancel {} not a bug"),
        ("show", "archive {} too old"),
        ("show", "complete {} all done"),
        ("show", "block {} --ids t_ffffffff"),
        ("show", "schedule {} --ids t_ffffffff"),
        ("show", "reassign {} over to none"),
    ],
)
def test_a_word_that_is_no_card_changes_nothing(project, first, command):
    ask(first, card_id := create())
    before = ask("show", card_id)

    result = cli(*command.format(card_id).split(), "--json")

    assert (result.status, result.json["code"]) == (1, "not_found")
    assert "Nothing was changed" in result.err
    assert ask("show", card_id) == before


def test_a_card_named_twice_is_moved_once(project):
    card_id = create()
    assert [reply["status"] for reply in ask("cancel", card_id, card_id[:8])] == ["cancelled"]


def test_a_refusal_for_one_cards_status_does_not_stop_the_rest(project):
    ready, blocked = create(), create("held", "--initial-status", "blocked")
    result = cli("unblock", ready, blocked, "--json")
    assert (result.status, [reply["ok"] for reply in result.json]) == (1, [False, True])
    assert card(blocked)["status"] == "ready"
