"""Waiting for a workspace's set-up, and for one of the slots in which it runs."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kanproof.board.runs.recovery import close_lost_runs
from kanproof.checks.execution import CheckContext, run_setup
from kanproof.model.errors import KanproofError
from kanproof.store import runs
from tests.support import repos
from tests.support.boards import do
from tests.support.landings import Queue
from tests.support.project import wait_for


def test_a_third_workspace_waits_on_three_cores_and_can_be_cancelled(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 3)
    setup = "touch begun; until test -e ../go; do sleep 0.05; done"
    queue = Queue(repos.make_repo(tmp_path / "app", {"a": ""}), setup=setup)
    config, paths = queue.config, queue.board.paths

    def set_up(name, cancelled=lambda: False):
        (tmp_path / name).mkdir()
        context = CheckContext(
            landing=config.landing, config=config, paths=paths, cancelled=cancelled
        )
        run_setup(context, tmp_path / name, tmp_path / f"{name}.log")

    def begun():
        return {file.parent.name for file in tmp_path.glob("*/begun")}

    is_waiting, answers = threading.Event(), iter([False, False, True])
    with ThreadPoolExecutor(3) as pool:
        try:
            jobs = [pool.submit(set_up, name) for name in "ab"]
            wait_for(lambda: begun() == {"a", "b"})
            jobs.append(pool.submit(set_up, "c", is_waiting.set))
            is_waiting.wait()
            with pytest.raises(KanproofError, match="Set-up was cancelled"):
                set_up("d", lambda: next(answers, True))
            assert begun() == {"a", "b"}
        finally:
            (tmp_path / "go").touch()
    assert [job.result() for job in jobs] == [None] * 3
    assert begun() == {"a", "b", "c"}


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_claim_by_hand_lasts_through_set_up_unless_it_is_ended(tmp_path, is_cancelled):
    setup = f"touch {tmp_path}/begun; until test -e {tmp_path}/go; do sleep 0.05; done"
    queue = Queue(repos.make_repo(tmp_path / "app", {"a": ""}), setup=setup)
    card_id = queue.create()

    def claim():
        with queue.person.another() as board:
            return do(board, "claim", task_id=card_id, ttl=60)

    def time_left():
        return runs.of_card(queue.board.db, card_id)[0].lease_expires_at - queue.clock.now

    with ThreadPoolExecutor(1) as pool:
        try:
            claiming = pool.submit(claim)
            wait_for((tmp_path / "begun").exists)
            for _ in range(2):
                queue.clock.now += 50
                wait_for(lambda: time_left() == 60)
            close_lost_runs(queue.board)
            if is_cancelled:
                do(queue.person, "cancel", task_id=card_id)
                with pytest.raises(KanproofError, match="Set-up was cancelled"):
                    claiming.result()
        finally:
            (tmp_path / "go").touch()
    card = queue.card(card_id)
    assert card.status == ("cancelled" if is_cancelled else "running")
    assert card.consecutive_failures == 0
    assert is_cancelled or claiming.result().expires_at == queue.clock.now + 60
