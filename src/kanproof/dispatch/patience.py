"""What `run` waits for, once nothing is moving."""

import time

from kanproof.board.context import Board
from kanproof.board.runs.capacity import Capacity, spell_time
from kanproof.model.settings import Lane
from kanproof.store import queue

_OUTAGE_SECONDS = 600  # for a cluster that served a lane earlier in this `run` to come back


class Patience:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._served_at: dict[str, float] = {}

    def note_served(self) -> None:
        """Call it on every pass, to tell an outage from a lane that no node ever could serve."""
        if room := Capacity(self._board).room:
            served = [lane for lane in self._board.config.lanes.values() if not room.fault(lane)]
            self._served_at |= {lane.name: time.monotonic() for lane in served}

    def awaited(self) -> str | None:
        """What cards wait on that will pass by itself, as a line for the person who waits."""
        capacity, needed = Capacity(self._board), self._needed_lanes()
        pauses = [capacity.pause(lane.name) for lane in needed]
        if timed := [(pause.until, pause.lane) for pause in pauses if pause and pause.until]:
            until, name = min(timed)
            return f"Waiting for lane {name} until {spell_time(until)}; --no-wait skips this."
        for lane in needed:
            if self._awaits_cluster(capacity, lane):
                return (
                    f"Waiting for the cluster to have room for {lane.name}; --no-wait skips this."
                )
        return None

    def _awaits_cluster(self, capacity: Capacity, lane: Lane) -> bool:
        if capacity.room is None:
            return False
        if capacity.room.fault(lane):
            since = self._served_at.get(lane.name)
            return since is not None and time.monotonic() - since < _OUTAGE_SECONDS
        return not capacity.fault(lane.name) and not capacity.room.slots(lane)

    def _needed_lanes(self) -> list[Lane]:
        db, config = self._board.db, self._board.config
        ready = {assignee or config.default_lane for assignee in queue.ready_assignees(db)}
        return [
            lane
            for name, lane in config.lanes.items()
            if name in ready or queue.awaiting_reviewer(db, name, 1)
        ]
