from pathlib import Path

from kanproof.board.runs import exits
from kanproof.supervisor.lease import Lease
from kanproof.supervisor.server import RunServer
from kanproof.supervisor.watchdog import Watchdog
from tests.support.boards import Clock


def test_the_runtime_cap_counts_from_the_workers_start(harness):
    clock, board = Clock(), harness.worker(harness.create(max_runtime="10m"))
    run = exits.begin(harness.system, board.actor.run_id)
    lease = Lease(board, run, clock(), clock)
    with (
        board.another() as as_worker,
        board.listener(run.id) as listener,
        RunServer(as_worker, Path("socket").absolute(), "token", lease) as server,
    ):
        watchdog = Watchdog(lease, run, server, listener, 5, clock)
        clock.now += 1000  # of set-up
        watchdog.start_clock()
        clock.now += 599
        assert watchdog.stop_reason() is None
        clock.now += 1
        assert (watchdog.stop_reason(), server.is_refusing) == ("timed_out", True)
