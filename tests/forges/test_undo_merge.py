import pytest

from kanproof.api import Client
from tests.support import repos


@pytest.mark.slow
def test_an_undo_is_a_pull_request(queue, github):
    client, card_id = Client(queue.person), queue.create()
    queue.propose({"app.txt": "two\n"}, card_id=card_id)
    github.job(github.pulls[1]["head"])
    assert queue.look(card_id).verified

    undoing = client.undo(card_id)
    assert (undoing["status"], len(github.pulls)) == ("landing", 2)
    assert client.card(card_id)["verified"]
    github.job(github.pulls[2]["head"])
    assert queue.look(undoing["task_id"]).verified
    assert repos.git(github.bare, "show", "main:app.txt") == "one"
    assert client.card(card_id)["reverted"]
