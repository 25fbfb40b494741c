"""The dispatcher's side of telemetry and notifications: it runs the courier and reports errors."""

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

DELIVERY_SECONDS = 5.0  # to wait for delivery on exit; the courier then goes on alone
_TICK_SECONDS = 1.0
_SAVE_COUNTS_SECONDS = 15.0


def log_unstartable_cards(board: Board) -> None:
    """Emit an event for each lane whose cards cannot start, since no other event says so.

    A lane gets one event, on one of its cards, and no more until its cards can start again.
    """
    memo = memos.Memo("stranded", list[str]).of(board.config.path)  # another config has other lanes
    with board.read():
        if set(_unstartable_by_lane(board)) == set(memo.get(board.db) or ()):
            return
    with board.write():
        found, logged = _unstartable_by_lane(board), memo.get(board.db) or ()
        for lane, (card, reason) in found.items():
            if lane not in logged:
                board.emit("stranded", card, reason=reason)
        memo.put(board.db, list(found))


class CourierProcess:
    """Keeps a courier running if there is a sink. Its errors never stop the dispatcher."""

    def __init__(self, board: Board, warn: Callable[[str], None]) -> None:
        self._board = board
        self._warn = warn
        self._courier: subprocess.Popen[bytes] | None = None
        self._keepalive_fd: int | None = None
        self._counts_passes = sinks.telemetry_is_wanted("metrics")
        self._counts: Counter[str] = Counter()
        self._counts_saved_at, self._ticked_at = time.monotonic(), -_TICK_SECONDS
        self._reported: dict[str, str] = {}

    def __enter__(self) -> Self:
        with suppress(StorageError, OSError):
            sinks.register(self._board)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with suppress(StorageError, OSError):
                self._save_counts()
                if sinks.with_pending_events(self._board):
                    self._ensure_courier(is_brief=True)
                self._release_courier()
                self._wait_for_delivery()
        finally:
            self._release_courier()

    def restart(self) -> None:
        """Follow a new config. The next `tick` after the old courier has left starts another."""
        self._release_courier()
        sinks.register(self._board)

    def count(self, result: Pass) -> None:
        if self._counts_passes:
            results = result.results()
            self._counts[f"dispatch.count outcome {'idle' if result.is_idle else 'ok'}"] += 1
            self._counts.update({f"dispatch.result kind {k}": n for k, n in results.items()})

    def tick(self) -> None:
        """Save counts, restart the courier and report its errors, at most once a second."""
        now = time.monotonic()
        if now - self._ticked_at < _TICK_SECONDS:
            return
        self._ticked_at = now
        with suppress(StorageError, OSError):
            if now - self._counts_saved_at >= _SAVE_COUNTS_SECONDS:
                self._save_counts()
            if served := sinks.served(self._board):
                log_unstartable_cards(self._board)
                self._ensure_courier(is_brief=False)
            self._report_errors(served)

    def _save_counts(self) -> None:
        if self._counts:
            sinks.count_passes(self._board, add=self._counts)
        self._counts, self._counts_saved_at = Counter(), time.monotonic()

    def _ensure_courier(self, *, is_brief: bool) -> None:
        if self._courier and self._courier.poll() is None:
            return
        self._release_courier()
        paths = self._board.paths
        read_end, self._keepalive_fd = os.pipe()
        try:
            self._courier = spawn_detached(
                own_command("kanproof.observe.courier"),
                stdin=msgspec.json.encode(
                    CourierSpec(paths, self._board.config, read_end, is_brief)
                ),
                stderr=Path(paths.state, "couriers.log"),
                pass_fds=[read_end],
            )
        finally:
            os.close(read_end)

    def _release_courier(self) -> None:
        if self._keepalive_fd is not None:
            os.close(self._keepalive_fd)
            self._keepalive_fd = None

    def _wait_for_delivery(self) -> None:
        for _ in tries(0.02, timeout=DELIVERY_SECONDS):
            if not self._courier or self._courier.poll() is not None:
                break
            pending, now = sinks.with_pending_events(self._board), self._board.clock()
            if pending and all(sink.is_backing_off(now) for sink in pending):
                break
        pending = sinks.with_pending_events(self._board)
        self._report_errors(pending)
        is_sending = self._courier is not None and self._courier.returncode is None
        if is_sending and (slow := [sink.id for sink in pending if not sink.failures]):
            self._warn(f"Still sending to {', '.join(slow)}; that goes on in the background.")

    def _report_errors(self, served: list[Sink]) -> None:
        for sink in served:
            if sink.error and self._reported.get(sink.id) != sink.error:
                self._reported[sink.id] = sink.error
                self._warn(f"Could not send to {sink.id}, and will try again. {sink.error}")


def _unstartable_by_lane(board: Board) -> dict[str, tuple[Card, str]]:
    reasons, found = WaitReasons(board), {}
    for assignee in queue.ready_assignees(board.db):
        lane = assignee or board.config.default_lane
        # A pause has an event of its own.
        if lane is None or (reasons.capacity.fault(lane) and not reasons.capacity.pause(lane)):
            card = cards.get(board.db, queue.ready_ids(board.db, assignee, 1)[0])
            assert card is not None
            found[lane or ""] = card, str(reasons.fault(card))
    return found
