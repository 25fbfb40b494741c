"""Deciding, moment by moment, whether a run's processes may go on."""

import time
from collections.abc import Callable
from typing import Literal, TypeVar

from kanproof.board.leases import Clock
from kanproof.model.runs import Run
from kanproof.model.settings import Lane
from kanproof.process.wakeup import Listener
from kanproof.supervisor.lease import Lease
from kanproof.supervisor.server import RunServer

Stop = Literal["timed_out", "stopped"]

LOOK_SECONDS = 0.5
_WAIT_SECONDS = 0.1
# An agent says a last word after its last tool call, and reports its cost only then.
COMMAND_GRACE, AGENT_GRACE = 5, 45

T = TypeVar("T")


def grace_for(lane: Lane) -> int:
    if lane.exit_grace is not None:
        return lane.exit_grace
    return COMMAND_GRACE if lane.command else AGENT_GRACE


class Watchdog:
    """Times are monotonic, so a jump of the clock neither ends a run nor prolongs it."""

    def __init__(
        self,
        lease: Lease,
        run: Run,
        server: RunServer,
        listener: Listener,
        grace: float,
        clock: Clock = time.monotonic,
    ) -> None:
        self.listener = listener
        self.interrupted = False
        self._lease, self._run, self._server = lease, run, server
        self._grace, self._clock = grace, clock
        self._deadline = self._ended_at = float("inf")
        self._next_look = 0.0
        self._hurried = False
        self._verdict: Stop | None = None

    def start_clock(self) -> None:
        """The runtime cap starts with the worker. Set-up has a time limit of its own."""
        if self._run.max_runtime_seconds is not None:
            self._deadline = min(self._deadline, self._clock() + self._run.max_runtime_seconds)

    def nudged(self) -> None:
        """Someone is waiting for this run's processes to end."""
        self.listener.drain()
        self._lease.hurry()
        self._hurried, self._next_look = True, 0.0

    def until_next_look(self) -> float:
        if self._verdict:
            return LOOK_SECONDS
        return max(min(self._next_look, self._deadline) - self._clock(), 0)

    def verdict(self) -> Stop | None:
        """Why the processes must stop, once they must."""
        if self._verdict is None and (verdict := self._judge(self._clock())):
            self._verdict = verdict
            self._server.refuse_from_now()
        return self._verdict

    def wait_for(self, work: Callable[[], T]) -> T:
        """Keep watch while another thread does `work`, which must end once the server refuses."""
        from concurrent.futures import ThreadPoolExecutor, wait

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            while wait([future], _WAIT_SECONDS).not_done:
                if self.listener.wait(0):
                    self.nudged()
                self.verdict()
        return future.result()

    def _judge(self, now: float) -> Stop | None:
        if self.interrupted or self._lease.is_lost:
            return "stopped"
        if now >= self._next_look or now >= self._deadline:
            self._look(now)
        if self._ended_at > now:
            return "timed_out" if now >= self._deadline else None
        # A worker that has reported gets a moment to exit. One whose card was taken does not.
        own_ending = self._server.is_answering or self._server.has_reported
        lingers = now >= min(self._ended_at + self._grace, self._deadline)
        return "stopped" if self._hurried or lingers or not own_ending else None

    def _look(self, now: float) -> None:
        self._next_look = now + LOOK_SECONDS
        if not self._lease.look():
            self._ended_at = min(self._ended_at, now)
