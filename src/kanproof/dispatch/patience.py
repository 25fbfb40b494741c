"""What `run` waits for, once nothing is moving."""

import time

from kanproof.board.context import Board
from kanproof.board.reasons import awaits_git
from kanproof.board.runs import room
from kanproof.board.runs.capacity import Capacity, spell_time
from kanproof.landing.errands import TRIED_AGAIN
from kanproof.model.cards import Card
from kanproof.model.settings import Lane
from kanproof.store import cards, queue

_OUTAGE_SECONDS = 600  # for a cluster that served a lane earlier in this `run` to come back
GIT_SECONDS = 70  # for git to work again; the sixth try comes after 60


class Patience:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._served_at: dict[str, float] = {}
        self._had_node_for_checks = False
        self._checks_lost_at: dict[int | None, float] = {}  # by hand-in
        self._git_failed_at: dict[tuple[str, int | None], float] = {}  # by card and hand-in

    def note_served(self) -> None:
        """Call it on every pass, to tell an outage from a lane that no node ever could serve."""
        config = self._board.config
        if cluster := Capacity(self._board).room:
            served = [lane for lane in config.lanes.values() if not cluster.fault(lane)]
            self._served_at |= {lane.name: time.monotonic() for lane in served}
            if config.landing and (needs := config.landing.needs):
                self._had_node_for_checks |= bool(room.fit_nodes(self._board, needs))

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
        if self._awaits_checks():
            return "Waiting for the cluster to run checks again; --no-wait skips this."
        if card := self._held_up_by_git():
            return f"Git failed for {card.id}; trying again for a minute. --no-wait skips this."
        return None

    def _held_up_by_git(self) -> Card | None:
        board, now = self._board, time.monotonic()
        waiting = [
            *cards.search(board.db, status="landing"),
            *cards.search(board.db, status="scheduled"),
        ]
        recent = [
            card
            for card in waiting
            if awaits_git(board, card)
            and now - self._git_failed_at.setdefault((card.id, card.hand_in_id), now) < GIT_SECONDS
        ]
        return recent[0] if recent else None

    def _awaits_checks(self) -> bool:
        """Counted from a hand-in's first loss, since its own checks may be what kills each node."""
        if not self._had_node_for_checks:
            return False
        now = time.monotonic()
        return any(
            now - self._checks_lost_at.setdefault(card.hand_in_id, now) < _OUTAGE_SECONDS
            for card in cards.search(self._board.db, status="landing")
            if (card.reason or "").startswith(TRIED_AGAIN)
        )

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
