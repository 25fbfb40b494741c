"""A dispatcher's side of telemetry and notifications: it keeps a courier, and tells of trouble.

Logging that a lane's cards cannot start. No change says so, so nobody would be told.
"""

import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from kanproof.board import sinks
from kanproof.board.context import Board
from kanproof.board.wait_reasons import WaitReasons
from kanproof.dispatch.dispatcher import Pass
from kanproof.model.cards import Card
from kanproof.model.errors import StorageError
from kanproof.observe.delivery import CourierSpec
from kanproof.process.command import spawn_detached
from kanproof.process.process_tree import own_command
from kanproof.store import cards, memos, queue
from kanproof.store.sinks import Sink
from kanproof.util.backoff import tries


def log_unstartable_cards(board: Board) -> None:
    """Once for each lane, on one of its cards, until that lane has none that is stranded."""
    memo = memos.Memo("stranded", list[str]).of(board.config.path)  # another config has other lanes
    with board.read():
        if set(_stranded(board)) == set(memo.get(board.db) or ()):
            return
    with board.write():
        found, told = _stranded(board), memo.get(board.db) or ()
        for lane, (card, reason) in found.items():
            if lane not in told:
                board.emit("stranded", card, reason=reason)
        memo.put(board.db, list(found))


def _stranded(board: Board) -> dict[str, tuple[Card, str]]:
    reasons, found = WaitReasons(board), {}
    for assignee in queue.ready_assignees(board.db):
        lane = assignee or board.config.default_lane
        # A pause has an event of its own.
        if lane is None or (reasons.capacity.fault(lane) and not reasons.capacity.pause(lane)):
            card = cards.get(board.db, queue.ready_ids(board.db, assignee, 1)[0])
            assert card is not None
            found[lane or ""] = card, str(reasons.fault(card))
    return found


PATIENCE_SECONDS = 5.0  # at the end, unless every sink is backing off; the courier then goes on
_LOOK_SECONDS = 1.0
_TALLY_SECONDS = 15.0


class CourierProcess:
    """With no sink it starts nothing and writes nothing. It never fails the dispatcher."""

    def __init__(self, board: Board, warn: Callable[[str], None]) -> None:
        self._board = board
        self._warn = warn
        self._courier: subprocess.Popen[bytes] | None = None
        self._tether: int | None = None
        self._counts_passes = sinks.telemetry_is_wanted("metrics")
        self._tally: Counter[str] = Counter()
        self._tallied_at, self._looked_at = time.monotonic(), -_LOOK_SECONDS
        self._told: dict[str, str] = {}

    def __enter__(self) -> Self:
        with suppress(StorageError, OSError):
            sinks.register(self._board)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with suppress(StorageError, OSError):
                self._save_tally()
                if sinks.with_pending_events(self._board):
                    self._keep_courier(is_brief=True)
                self._let_go()
                self._wait()
        finally:
            self._let_go()

    def count(self, done: Pass) -> None:
        if self._counts_passes:
            results = done.results()
            self._tally[f"dispatch.count outcome {'idle' if done.is_idle else 'ok'}"] += 1
            self._tally.update({f"dispatch.result kind {k}": n for k, n in results.items()})

    def tick(self) -> None:
        """For a dispatcher that stays. It does its work once a second at most."""
        now = time.monotonic()
        if now - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at = now
        with suppress(StorageError, OSError):
            if now - self._tallied_at >= _TALLY_SECONDS:
                self._save_tally()
            if served := sinks.served(self._board):
                log_unstartable_cards(self._board)
                self._keep_courier(is_brief=False)
            self._tell_of(served)

    def _save_tally(self) -> None:
        if self._tally:
            sinks.count_passes(self._board, add=self._tally)
        self._tally, self._tallied_at = Counter(), time.monotonic()

    def _keep_courier(self, *, is_brief: bool) -> None:
        if self._courier and self._courier.poll() is None:
            return
        self._let_go()
        places = self._board.paths
        theirs, self._tether = os.pipe()
        try:
            self._courier = spawn_detached(
                own_command("kanproof.observe.courier"),
                stdin=msgspec.json.encode(
                    CourierSpec(places, self._board.config, theirs, is_brief)
                ),
                stderr=Path(places.state, "couriers.log"),
                pass_fds=[theirs],
            )
        finally:
            os.close(theirs)

    def _let_go(self) -> None:
        if self._tether is not None:
            os.close(self._tether)
            self._tether = None

    def _wait(self) -> None:
        for _ in tries(0.02, timeout=PATIENCE_SECONDS):
            if not self._courier or self._courier.poll() is not None:
                break
            owed, now = sinks.with_pending_events(self._board), self._board.clock()
            if owed and all(sink.is_backing_off(now) for sink in owed):
                break
        owed = sinks.with_pending_events(self._board)
        self._tell_of(owed)
        is_sending = self._courier is not None and self._courier.returncode is None
        if is_sending and (slow := [sink.id for sink in owed if not sink.failures]):
            self._warn(f"Still sending to {', '.join(slow)}; that goes on in the background.")

    def _tell_of(self, served: list[Sink]) -> None:
        for sink in served:
            if sink.error and self._told.get(sink.id) != sink.error:
                self._told[sink.id] = sink.error
                self._warn(f"Could not send to {sink.id}, and will try again. {sink.error}")
