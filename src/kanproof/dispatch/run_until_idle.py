"""The `run` command's loop: work and land until nothing can move, or is worth waiting for."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from kanproof.board import onto
from kanproof.board.context import Board
from kanproof.board.evidence import deploys, preflights, pulls
from kanproof.board.evidence.lost_races import LandingTurns
from kanproof.board.runs.lanes import Capacity, format_time
from kanproof.dispatch import catch_up, dispatcher
from kanproof.dispatch.courier_process import CourierProcess
from kanproof.dispatch.service import POLL_SECONDS, LandingLoop, Service
from kanproof.landing import preflight, ticks
from kanproof.model.cards import Card
from kanproof.model.errors import PreflightFailed, StorageError, Unreachable
from kanproof.model.settings import Lane
from kanproof.observe import report
from kanproof.observe.notifications import log_digest
from kanproof.sandbox.backends import select_backend
from kanproof.store import cards, events, queue, runs

_OUTAGE_SECONDS = 600  # for a cluster that served a lane earlier in this `run` to come back

_LANDING_POLL_SECONDS = 0.02


class WaitPolicy:
    """Decides whether cards that cannot move now are worth waiting for."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._served_at: dict[str, float] = {}
        self._had_node_for_checks = False
        self._checks_lost_at: dict[int | None, float] = {}  # by hand-in
        self._git_failed_at: dict[tuple[str, int | None], float] = {}  # by card and hand-in

    def note_served(self) -> None:
        """Note what the cluster can serve, on each pass, to recognise an outage later."""
        config = self._board.config
        if cluster := Capacity(self._board).room:
            served = [lane for lane in config.lanes.values() if not cluster.fault(lane)]
            self._served_at |= {lane.name: time.monotonic() for lane in served}
            if config.landing and (needs := config.landing.needs):
                self._had_node_for_checks |= cluster.can_fit(needs)

    def awaited(self) -> str | None:
        """Describe, for the user, a temporary condition that cards wait on, if there is one."""
        capacity, needed = Capacity(self._board), self._needed_lanes()
        pauses = [capacity.pause(lane.name) for lane in needed]
        if timed := [(pause.until, pause.lane) for pause in pauses if pause and pause.until]:
            until, name = min(timed)
            return f"Waiting for lane {name} until {format_time(until)}; --no-wait skips this."
        if full := [lane.name for lane in needed if self._awaits_cluster(capacity, lane)]:
            return f"Waiting for the cluster to have room for {full[0]}; --no-wait skips this."
        if self._awaits_checks():
            return "Waiting for the cluster to run checks again; --no-wait skips this."
        if card := self._card_awaiting_git():
            return f"Git failed for {card.id}; trying again for a minute. --no-wait skips this."
        return None

    def _card_awaiting_git(self) -> Card | None:
        board, now = self._board, time.monotonic()
        waiting = [
            *cards.search(board.db, status="landing"),
            *cards.search(board.db, status="scheduled"),
        ]
        recent = [
            card
            for card in waiting
            if card.waits_for == "git"
            and now - self._git_failed_at.setdefault((card.id, card.hand_in_id), now)
            < catch_up.GIT_SECONDS
        ]
        return recent[0] if recent else None

    def _awaits_checks(self) -> bool:
        """Whether to wait for a node to run checks.

        The time counts from a hand-in's first loss, since its own checks may be what kills nodes.
        """
        if not self._had_node_for_checks:
            return False

        now = time.monotonic()
        return any(
            now - self._checks_lost_at.setdefault(card.hand_in_id, now) < _OUTAGE_SECONDS
            for card in cards.search(self._board.db, status="landing")
            if card.waits_for == "cluster"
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


def run_until_idle(
    board: Board,
    *,
    allow_red_base: bool = False,
    wait_for_lanes: bool = True,
    warn: Callable[[str], None] = lambda _: None,
    say: Callable[[str], None] = lambda _: None,
    progress: Callable[[], None] = lambda: None,
) -> int:
    """Dispatch and land until no card can move, and return when that night began.

    Raises `PreflightFailed`, before any agent starts, if the checks cannot judge work.
    """
    require_sandbox(board)
    since = report.begin_night(board)

    def prepare() -> None:
        if queue.has_unfinished_code(board.db):
            if preflights.preflight_problem(board):
                say("Trying the checks on the base, before any agent starts.")
            _run_preflight(board, allow_red_base, wait_for_lanes, warn)
        deploys.ask_again(board)

    policy = WaitPolicy(board)
    waiting_for: str | None = None
    with Service(board, warn=warn, prepare=prepare) as service:
        while True:
            was_written = service.step() is not None
            try:
                with board.read():
                    latest = events.last_id(board.db)
                    is_moving = can_move(board)
                    policy.note_served()
                    awaited = policy.awaited() if wait_for_lanes and not is_moving else None
                progress()
            except Unreachable:  # `step` reports it, and the server may come back
                service.rest()
                continue
            if awaited and awaited != waiting_for:
                say(awaited)
            is_busy, waiting_for = is_moving or awaited is not None, awaited
            if was_written and not is_busy and service.has_landed_up_to(latest):
                with suppress(StorageError):  # the report says the same, and must still be printed
                    log_digest(board, since)
                    report.end_night(board)
                return since
            service.rest(None if is_busy or not was_written else _LANDING_POLL_SECONDS)


def land_onto(board: Board, branch: str) -> None:
    ticks.in_files(board)  # those of an earlier night, if the person has taken it
    onto.start(board, branch)


def land(board: Board, card_id: str) -> None:
    """Work the landing queue until this card leaves it or must wait. It starts no agent.

    If a dispatcher has the queue, that does the work.
    """
    loop = LandingLoop(board)
    with board.listener() as listener:
        while True:
            loop.tick()
            card = board.card(card_id)
            if (
                card.status != "landing"
                or card.waits_for
                or LandingTurns(board).landing_waits_for(card)
            ):
                return
            listener.wait(POLL_SECONDS)


def require_sandbox(board: Board) -> None:
    """Raise `SandboxUnavailable` now, before a card spends a try on it."""
    select_backend(board.config.sandbox)


def can_move(board: Board) -> bool:
    turns = LandingTurns(board)
    return bool(
        runs.live(board.db)
        or pulls.is_anything_expected(board)
        or dispatcher.pick(board)
        or dispatcher.cannot_add_tests(board)
        # If it waits for nothing, it is being checked, perhaps by another process.
        or any(
            card.waits_for is None and not turns.landing_waits_for(card)
            for card in cards.search(board.db, status="landing")
        )
    )


def _run_preflight(
    board: Board, allow_red_base: bool, wait: bool, warn: Callable[[str], None]
) -> None:
    ensure = partial(preflight.ensure, board, allow_red_base=allow_red_base, retry=True)
    try:
        if (landing := board.config.landing) and landing.remote:
            from kanproof.landing.pulls import merging  # HTTP is slow to import

            merging.ensure(landing, warn)
        if wait:
            catch_up.retry_git_failures(ensure)
        else:
            ensure()
    except PreflightFailed:
        with CourierProcess(board, warn):  # notify the user that nothing will start
            raise
    for note in preflights.preflight_notes(board):
        warn(note)
