"""Killing a dispatcher or a supervisor loses no run, and never gives a card two workers."""

import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from kanproof import api
from kanproof.board.runs import exits
from kanproof.dispatch.dispatcher import Dispatcher
from kanproof.model.errors import StorageError
from kanproof.model.lifecycle import DISPATCHER
from kanproof.model.runs import WorkerExit
from kanproof.store import runs
from kanproof.supervisor.main import RunLoop, supervise
from tests.support.project import (
    ask,
    card,
    cli,
    create,
    is_alive,
    processes_of,
    spawn,
    supervisor_of,
    wait_for,
    wait_for_exit,
)

WAITS = 'setsid sleep 600 & touch "$NOTES/started"; await_file go; kanproof complete --summary ok'


def started(project):
    wait_for((project.notes / "started").exists)


class Forgetful:
    """An engine that dies between the claim and the spawn."""

    def __init__(self):
        self.specs = []

    def start(self, spec):
        self.specs.append(spec)

    def reap(self):
        pass


@pytest.fixture
def board(project):
    project.lane("only", WAITS, max_retries=1)
    with api.open_board(api.read_config(None)) as opened:
        yield opened.acting_as(DISPATCHER)


def jump(board, seconds):
    board.clock = lambda: time.time() + seconds


def test_a_run_outlives_its_dispatcher(project, board):
    card_id = create()
    with spawn("daemon") as daemon:
        started(project)
        daemon.kill()
    assert ask("dispatch")["spawned"] == []

    project.touch("go")

    assert wait_for_exit(card_id)["outcome"] == "completed"
    assert len(ask("runs", card_id)) == 1
    assert processes_of(card_id) == []


def test_a_supervisor_whose_board_is_deleted_ends_when_told_to(project, board):
    card_id = create()
    ask("dispatch")
    started(project)
    supervisor = supervisor_of(card_id)
    shutil.rmtree(board.paths.state)

    supervisor.terminate()

    wait_for(lambda: not is_alive(supervisor))
    assert processes_of(card_id) == []


def test_a_supervisor_that_cannot_record_the_end_stops_trying_when_told_to(board, monkeypatch):
    create()
    engine, tries = Forgetful(), []
    Dispatcher(board, engine).tick()

    def refuse(*_):
        tries.append("refused")
        if len(tries) == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        raise StorageError("The disk is full.")

    monkeypatch.setattr(exits, "record", refuse)
    monkeypatch.setattr(RunLoop, "work", lambda *_: WorkerExit(kind="nonzero_exit", code=1))
    handler = signal.getsignal(signal.SIGTERM)
    try:
        supervise(engine.specs[0])
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert len(tries) == 2


@pytest.mark.slow
def test_ctrl_c_is_safe_and_running_again_carries_on(project, board):
    card_id = create()
    with spawn("run") as night:
        started(project)
        night.send_signal(signal.SIGINT)
        _, said = night.communicate()
    assert (night.returncode, "carries on" in said, "Traceback" in said) == (130, True, False)

    project.touch("go")

    assert project.run()[0] == 0
    assert len(ask("runs", card_id)) == 1


def test_a_claim_with_no_spawn_is_requeued_with_no_retry_spent(project, board):
    from kanproof.supervisor.main import supervise

    card_id, engine = create(), Forgetful()
    Dispatcher(board, engine).tick()
    assert Dispatcher(board).update_cards().reclaimed == 0

    jump(board, 11)
    assert Dispatcher(board).update_cards().reclaimed == 1
    assert card(card_id)["status"] == "ready"

    supervise(engine.specs[0])  # it comes too late, and must start nothing
    assert not (project.notes / "started").exists()
    project.touch("go")
    assert project.run()[0] == 0


def test_a_live_run_keeps_its_claim_when_the_clock_jumps(project, board):
    card_id = create()
    ask("dispatch")
    started(project)

    jump(board, 5 * 3600)
    done = Dispatcher(board).tick()

    assert (done.spawned, done.exited) == ([], [])
    project.touch("go")
    assert wait_for_exit(card_id)["outcome"] == "completed"


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_a_killed_supervisor_takes_its_tree_along_and_no_bystander(project, board, sandbox):
    project.set(sandbox=sandbox)
    card_id = create()
    ask("dispatch")
    started(project)
    supervisor = supervisor_of(card_id)
    with subprocess.Popen(["sleep", "600"]) as bystander:
        with board.write():
            runs.update(board.db, runs.live(board.db)[0], worker_pid=bystander.pid)
        supervisor.kill()

        done = wait_for(lambda: (done := ask("dispatch"))["stale"] and done)

        assert bystander.poll() is None
        bystander.kill()
    assert done["auto_blocked"] == [card_id]
    assert processes_of(card_id) == []


@pytest.mark.parametrize(
    ("verb", "status"),
    [("block", "blocked"), ("cancel", "cancelled"), ("archive", "archived"), ("reclaim", "ready")],
)
def test_stopping_a_card_ends_its_whole_tree(project, board, verb, status):
    card_id = create()
    ask("dispatch")
    started(project)
    assert processes_of(card_id)

    assert cli(verb, card_id).status == 0

    assert processes_of(card_id) == []
    assert card(card_id)["status"] == status


@pytest.mark.slow
def test_dispatchers_killed_at_random_never_give_a_card_two_workers(project):
    project.lane(
        "only",
        """
        exec 9> "$NOTES/$KANPROOF_TASK"
        flock -n 9 || touch "$NOTES/two workers"
        echo worked >&9
        kanproof complete
        """,
    )
    ids = [create(f"card {n}") for n in range(16)]
    chance = random.Random(2)
    while (done := len(ask("list", "--status", "done"))) < 12:
        with spawn("daemon") as first, spawn("daemon") as second:
            wait_for(lambda: len(ask("list", "--status", "done")) > done)
            time.sleep(chance.random() / 5)  # to vary the moment, not to wait for anything
            first.kill()
            second.kill()

    assert project.run()[0] == 0
    assert not (project.notes / "two workers").exists()
    assert [project.note(card_id) for card_id in ids] == ["worked\n"] * 16
