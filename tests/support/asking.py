"""A landing queue with a dispatcher, where the test plays an agent that is asked for tests."""

import sys

from msgspec.structs import replace

from kanproof.board.runs import exits, starts, workspaces
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import WorkerExit
from kanproof.model.settings import Lane
from tests.support import repos
from tests.support.boards import SYSTEM, do, open_board

CHECKS = {"tests": f"{sys.executable} -m unittest"}
_CASE = "import unittest\n\nimport calc\n\n\nclass T(unittest.TestCase):\n    def test_it(self):\n"
PROJECT = {"calc.py": "ZERO = 0\n", "test_old.py": f"{_CASE}        assert calc.ZERO == 0\n"}
CODE = {"calc.py": "ZERO = 0\n\n\ndef double(n):\n    return 2 * n\n"}
TEST = {"test_new.py": f"{_CASE}        assert calc.double(2) == 4\n"}
RED_TEST = {"test_new.py": f"{_CASE}        assert calc.double(2) == 5\n"}
LANES = {
    "builder": Lane(name="builder", command=("true",), ask_for_tests=True),
    "script": Lane(name="script", command=("true",)),
    "critic": Lane(name="critic", command=("true",), role="reviewer"),
}


def with_lanes(queue, **settings):
    queue.board.close()
    queue.config = replace(queue.config, lanes=LANES, default_lane="builder", **settings)
    queue.person = open_board(queue.config, clock=queue.clock)
    queue.board = queue.person.acting_as(SYSTEM)
    return queue


def start(queue, card_id, files=None):
    """Start the card's next run, and give the board as that run sees it."""
    board, card = queue.board, queue.card(card_id)
    is_review = card.status == "qc_review"
    lane = LANES["critic" if is_review else card.assignee or "builder"]
    with board.write():
        if is_review:
            run = starts.open_side_run(board, card, lane, "review")
        else:
            run = starts.claim_for_lane(board, card, lane)
    if not is_review:
        repos.write(workspaces.prepare(board, card, run).path, files or {})
    return board.acting_as(Actor(lane.name, lane.role, card_id, run.id))


def end(queue, agent, kind="clean_exit"):
    exits.record(queue.board, agent.actor.run_id, WorkerExit(kind=kind))


def run(queue, card_id, files=None, operation="complete", **arguments):
    agent = start(queue, card_id, files)
    do(agent, operation, **arguments)
    end(queue, agent)
    return card_id
