"""Several candidates at once, and calling them off."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanproof.landing.queue import MergeQueue
from kanproof.model.evidence import CheckResult
from tests.support.repos import files_in, git


@pytest.mark.slow
def test_candidates_run_at_once_and_each_keeps_its_own_green_commit(repo, make_queue, tmp_path):
    (met := tmp_path / "met").mkdir()
    meet = f"mktemp -p {met}; until [ $(ls {met} | wc -l) -ge 3 ]; do sleep 0.05; done"
    queue = make_queue(repo, checks={"tests": meet}, parallel=3, timeout=60)
    ids = [queue.offer({f"{number}.txt": "x\n"}) for number in range(3)]
    assert queue.tick() == ids
    tested = [result.commit for card in ids for result in queue.facts(card, CheckResult)]
    assert tested == git(repo, "rev-list", "--reverse", "--first-parent", "main").split()[1:]
    assert all(queue.card(card).verified for card in ids)
    assert len(os.listdir(met)) == 4  # and the base once: each candidate is the next one's base


@pytest.mark.slow
def test_only_those_behind_a_failure_are_retested_and_none_is_blamed(repo, make_queue):
    queue = make_queue(repo, checks={"tests": "./check.sh"}, parallel=4)
    ahead = queue.offer({"a.txt": "x\n"})
    bad = queue.offer({"calls/bad": "missing\n", "shared.txt": "bad\n"})
    red_behind_it = queue.offer({"b.txt": "x\n"})
    in_conflict_with_it = queue.offer({"shared.txt": "good\n"})
    queue.tick()
    assert queue.card(bad).send_backs == 1
    for card in map(queue.card, (ahead, red_behind_it, in_conflict_with_it)):
        assert (card.verified, card.send_backs) == (True, 0)
    assert queue.events(ahead).count("checks_started") == 1
    assert "calls/bad" not in files_in(repo)


@pytest.mark.parametrize("how", ["stop", "cancel"])
def test_a_check_is_ended_by_stopping_or_cancelling(repo, make_queue, tmp_path, how):
    os.mkfifo(alive := tmp_path / "alive")
    queue = make_queue(repo, checks={"tests": f"exec sleep 600 > {alive}"})
    card_id = queue.offer({"new.txt": "x\n"})
    stopping = threading.Event()
    with ThreadPoolExecutor() as pool:
        ticking = pool.submit(MergeQueue(queue.board, stopping=stopping).tick)
        with alive.open() as check:
            stopping.set() if how == "stop" else queue.cancel(card_id)
            assert check.read() == ""
        ticking.result()
    card = queue.card(card_id)
    assert (card.status, card.send_backs) == ("landing" if how == "stop" else "cancelled", 0)
    assert "new.txt" not in files_in(repo)
    assert list(queue.board.paths.checkouts.iterdir()) == []
