"""Working a card of a `Queue` as a person would: claim it, edit its workspace, complete it."""

from kanproof.board.runs import workspaces
from kanproof.store import runs
from tests.support import repos
from tests.support.boards import do

SHELL_TESTS = {"tests": "find tests -name '*_test.sh' | xargs -n1 sh -e"}


def claim(queue, card_id):
    do(queue.person, "claim", task_id=card_id)
    card = queue.card(card_id)
    run = runs.get(queue.board.db, card.current_run_id)
    return workspaces.prepare(queue.person, card, run).path


def hand_in(queue, card_id, files):
    repos.write(claim(queue, card_id), files)
    do(queue.person, "complete", task_id=card_id, summary="Done.")
    return card_id
