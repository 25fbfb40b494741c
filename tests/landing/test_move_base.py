import subprocess
import sys

import msgspec
import pytest

from kanproof.git import bases
from kanproof.model.errors import Refused
from kanproof.model.evidence import CheckResult, Landed
from tests.support.repos import commit, git, head

DYING_LANDER = """
import os, signal, sys, msgspec
from kanproof.board import registry
from kanproof.board.context import Board
from kanproof.landing.queue import MergeQueue
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import Config
from kanproof.git import bases

def move_and_die(*args, move=bases.move, **options):
    if sys.argv[1] == "after":
        move(*args, **options)
    os.kill(os.getpid(), signal.SIGKILL)

bases.move = move_and_die
config = msgspec.json.decode(sys.argv[2], type=Config)
MergeQueue(Board(registry.locate(config), config, Actor("dispatcher", "system"))).tick()
"""


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("person_commits", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_killed_dispatcher_lands_the_card_exactly_once(repo, queue, when, person_commits):
    card_id = queue.offer({"new.txt": "x\n"})
    config = msgspec.json.encode(queue.config)
    assert subprocess.run([sys.executable, "-c", DYING_LANDER, when, config]).returncode == -9
    assert (repo / "new.txt").exists() == (when == "after")
    with pytest.raises(Refused, match="being put on its base"):
        queue.cancel(card_id)
    if person_commits:
        commit(repo, {"theirs.txt": "x\n"})
    assert queue.tick() == [card_id]
    card = queue.card(card_id)
    assert card.verified
    assert git(repo, "rev-list", "--merges", "main") == card.landed_commit
    assert len(queue.facts(card_id, Landed)) == 1
    retested = when == "before" and person_commits
    assert len(queue.facts(card_id, CheckResult)) == 1 + retested


def test_a_move_that_could_not_be_confirmed_is_found_later(repo, queue, monkeypatch):
    def unreadable(*_):
        raise OSError("Input/output error")

    card_id = queue.offer({"new.txt": "x\n"})
    with monkeypatch.context() as patch:
        patch.setattr(bases, "holds", unreadable)
        assert queue.tick() == []
    queue.clock.now += 60
    assert queue.tick() == [card_id]
    assert queue.card(card_id).verified
    assert git(repo, "rev-list", "--merges", "main") == head(repo)


def test_checkouts_left_by_a_crash_are_removed(queue):
    left = queue.board.paths.checkouts / "bench-0123" / "files"
    left.mkdir(parents=True)
    queue.tick()
    assert not left.parent.exists()
