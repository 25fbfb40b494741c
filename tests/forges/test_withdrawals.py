"""A card that is given up takes its pull request with it."""

import pytest

from kanproof.forges.github import FORGE
from tests.support.boards import do


@pytest.mark.parametrize("verb", ["cancel", "archive"])
@pytest.mark.slow
def test_its_pull_request_is_closed_and_a_new_try_gets_another(queue, github, verb):
    card_id, _ = queue.propose()
    assert do(queue.person, verb, task_id=card_id).warnings == []
    assert github.pulls[1]["state"] == "closed"

    do(queue.person, "reopen", task_id=card_id)
    github.on_push = github.job
    queue.offer({"app.txt": "three\n"}, card_id)
    assert queue.look(card_id).verified
    assert len(github.pulls) == 2


@pytest.mark.slow
def test_it_is_cancelled_with_a_warning_where_the_forge_cannot_be_asked(queue, github, monkeypatch):
    card_id, _ = queue.propose()
    with monkeypatch.context() as patched:
        patched.delenv("GH_ENTERPRISE_TOKEN")
        reply = do(queue.person, "cancel", task_id=card_id)
    assert (reply.status, github.pulls[1]["state"]) == ("cancelled", "open")
    assert "/pull/1 is still open" in reply.warnings[0]

    with monkeypatch.context() as patched:
        patched.delenv("GH_ENTERPRISE_TOKEN")
        queue.restart()
        queue.look(card_id)
    assert github.pulls[1]["state"] == "open"
    queue.look(card_id)
    assert github.pulls[1]["state"] == "closed"


def test_one_that_is_opened_as_its_card_is_cancelled_is_closed(queue, github, monkeypatch):
    card_id = queue.offer({"app.txt": "two\n"})
    open_pull = FORGE.open_pull

    def cancel_first(*arguments):
        do(queue.person, "cancel", task_id=card_id)
        return open_pull(*arguments)

    monkeypatch.setattr(FORGE, "open_pull", cancel_first)
    queue.look(card_id)
    queue.look(card_id)
    assert github.pulls[1]["state"] == "closed"


@pytest.mark.slow
def test_a_merge_that_came_first_is_told(queue, github):
    card_id, _ = queue.propose()
    github.merge(1, "merge")
    assert "already been merged" in do(queue.person, "cancel", task_id=card_id).warnings[0]
    for _ in range(2):
        queue.restart()
        queue.look(card_id)
    comments = do(queue.person, "show", task_id=card_id).comments
    assert sum("already been merged" in comment.body for comment in comments) == 1
