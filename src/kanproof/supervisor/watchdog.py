"""The watchdog decides when a run's processes must stop."""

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

_POLL_SECONDS = 0.5
_WAIT_SECONDS = 0.1
# An agent sends a final message after its last tool call, and reports its cost only then.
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
        self._next_poll = 0.0
        self._is_awaited = False
        self._stop_reason: Stop | None = None

    def start_clock(self) -> None:
        """The runtime cap starts with the worker. Set-up has a time limit of its own."""
        if self._run.max_runtime_seconds is not None:
            self._deadline = min(self._deadline, self._clock() + self._run.max_runtime_seconds)

    def on_wakeup(self) -> None:
        """Poll at once, and give no grace: someone is waiting for this run's processes to end."""
        self.listener.drain()
        self._lease.hurry()
        self._is_awaited, self._next_poll = True, 0.0

    def seconds_to_next_poll(self) -> float:
        if self._stop_reason:
            return _POLL_SECONDS
        return max(min(self._next_poll, self._deadline) - self._clock(), 0)

    def stop_reason(self) -> Stop | None:
        """Say why the processes must stop, or None while they may go on."""
        if self._stop_reason is None and (reason := self._check(self._clock())):
            self._stop_reason = reason
            self._server.is_refusing = True
        return self._stop_reason

    def wait_for(self, work: Callable[[], T]) -> T:
        """Keep watch while another thread does `work`, which must end once the server refuses."""
        from concurrent.futures import ThreadPoolExecutor, wait

        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work)
            while wait([future], _WAIT_SECONDS).not_done:
                if self.listener.wait(0):
                    self.on_wakeup()
                self.stop_reason()
        return future.result()

    def _check(self, now: float) -> Stop | None:
        if self.interrupted or self._lease.is_lost:
            return "stopped"
        if now >= self._next_poll or now >= self._deadline:
            self._next_poll = now + _POLL_SECONDS
            if not self._lease.poll():
                self._ended_at = min(self._ended_at, now)
        if self._ended_at > now:
            return "timed_out" if now >= self._deadline else None
        # A worker that has reported gets a moment to exit. One whose card was taken does not.
        ended_itself = self._server.is_answering or self._server.has_reported
        is_overdue = now >= min(self._ended_at + self._grace, self._deadline)
        return "stopped" if self._is_awaited or is_overdue or not ended_itself else None
