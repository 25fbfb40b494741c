"""Whether a lane can start a run, and if not, why. The dispatcher obeys it; `lanes` shows it."""

import os
import time
from contextvars import ContextVar
from datetime import datetime, tzinfo
from functools import cached_property
from typing import Protocol

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.lifecycle import DOERS, SYSTEM
from kanproof.model.runs import OUTAGES, LanePause, Spending
from kanproof.model.settings import Lane, Needs
from kanproof.store import memos, runs
from kanproof.util import files

# A rolling day, since a night's work crosses midnight.
BUDGET_WINDOW = 24 * 3600
_TRIAL_SECONDS = 300  # a run that lasts this long after an outage is taken to be working


class Streak(Struct, kw_only=True):
    """A lane's runs that have failed before doing any work, since one last did some."""

    charged: dict[int, str] = {}  # each run that cost its card a try
    failed: dict[str, str] = {}  # each card and its last error, latest last
    at_fault: list[str] = []  # cards whose false starts have been shown to be their own


def streak_of(lane: str | None) -> memos.Memo[Streak]:
    return memos.Memo("streak", Streak).of(lane)


class Nodes(Protocol):
    """The capacity that a cluster has for runs."""

    def fault(self, lane: Lane) -> str | None: ...
    def crowding(self, lane: Lane) -> str: ...
    def slots(self, lane: Lane) -> int: ...
    def take(self, lane: Lane) -> None: ...
    def can_fit(self, needs: Needs) -> bool: ...


class Capacity:
    """Says which lanes can start a run. It caches, so use it for one transaction or one pass."""

    def __init__(self, board: Board, *, here: bool = False) -> None:
        """`here` asks about starting an agent on this machine, whatever the engine."""
        self._board = board
        self._uses_cluster = board.config.engine == "ray" and not here
        self._faults: dict[str, str | None] = {}

    @cached_property
    def live(self) -> dict[str, int]:
        return runs.live_by_lane(self._board.db)

    @cached_property
    def room(self) -> Nodes | None:
        board = self._board
        return board.from_cluster("capacity").ClusterCapacity(board) if self._uses_cluster else None

    @cached_property
    def spending(self) -> dict[str, Spending]:
        return runs.spending_by_lane(self._board.db, self._board.now() - BUDGET_WINDOW)

    @cached_property
    def on_trial(self) -> list[str]:
        """The lanes that try one card at a time, as their pause for an outage has just ended."""
        now = self._board.now()
        return [
            pause.lane
            for pause in runs.pause_table.select(self._board.db, "")
            if pause.kind in OUTAGES and pause.until and 0 <= now - pause.until < _TRIAL_SECONDS
        ]

    def free_slots(self, lane: Lane) -> int:
        allowed = self._under_caps(lane)
        return min(allowed, self.room.slots(lane)) if allowed and self.room else allowed

    def _under_caps(self, lane: Lane) -> int:
        free = self._board.config.max_parallel - sum(self.live.values())
        if lane.max_parallel is not None:
            free = min(free, lane.max_parallel - self.live.get(lane.name, 0))
        if lane.name in self.on_trial:
            free = min(free, 1 - self.live.get(lane.name, 0))
        return max(free, 0)

    def take_slot(self, lane: Lane) -> None:
        self.live[lane.name] = self.live.get(lane.name, 0) + 1
        if self.room:
            self.room.take(lane)

    def blocker(self, name: str) -> str | None:
        """Why the lane cannot start a run now, in a sentence."""
        return self.fault(name) or self._why_full(self._board.config.lanes[name])

    def fault(self, name: str) -> str | None:
        """Say why the lane cannot start a run even if other runs end."""
        if name not in self._faults:
            self._faults[name] = self._find_fault(name)
        return self._faults[name]

    def pause(self, name: str) -> LanePause | None:
        pause = runs.get_pause(self._board.db, name)
        in_force = pause and (pause.until is None or pause.until > self._board.now())
        return pause if in_force else None

    def money_left(self, lane: Lane) -> float | None:
        left = [budget - sum(costs) for _, budget, *costs in self._budgets(lane)]
        return min(left, default=None)

    def _find_fault(self, name: str) -> str | None:
        config = self._board.config
        lane = config.lanes.get(name)
        if lane is None:
            from kanproof.board.card_options import unknown_lane

            return unknown_lane(config, name)
        if self.room and (unserved := self.room.fault(lane)):
            return unserved
        if not self.room and (program := missing_program(lane)):
            return (
                f"Lane {name} cannot start: '{program}' was not found or is not executable. "
                "Install it, or correct the lane in kanproof.toml."
            )
        repo = config.landing.repo if config.landing else None
        if full := files.disk_shortage(self._board.paths.state, repo):
            return full
        if pause := self.pause(name):
            return describe_pause(pause)
        for owner, budget, reported, estimated in self._budgets(lane):
            if (spent := reported + estimated) >= budget:
                guess = f" (${estimated:.2f} of that is an estimate)" if estimated else ""
                return (
                    f"{owner} has spent ${spent:.2f} of its ${budget:g} budget in the last day"
                    f"{guess}. Wait, or raise budget_usd."
                )
        return None

    def _budgets(self, lane: Lane) -> list[tuple[str, float, float, float]]:
        """List the budgets that apply, as (owner, size, reported cost, estimated cost)."""
        budgets = []
        if (budget := self._board.config.budget_usd) is not None:
            budgets.append(("The board", budget, *self._costs(list(self.spending))))
        if lane.budget_usd is not None:
            budgets.append((f"Lane {lane.name}", lane.budget_usd, *self._costs([lane.name])))
        return budgets

    def _costs(self, names: list[str]) -> tuple[float, float]:
        spent = [self.spending[name] for name in names if name in self.spending]
        return sum(s.reported_usd or 0 for s in spent), sum(s.estimated_usd or 0 for s in spent)

    def _why_full(self, lane: Lane) -> str | None:
        if self.free_slots(lane):
            return None
        if self.room and self._under_caps(lane):
            return self.room.crowding(lane)
        if lane.name in self.on_trial and self.live.get(lane.name):
            return f"Lane {lane.name} is trying one card, to see whether it works again."
        if lane.max_parallel and self.live.get(lane.name, 0) >= lane.max_parallel:
            return f"Lane {lane.name} is full (max_parallel = {lane.max_parallel})."
        return f"The board is full (max_parallel = {self._board.config.max_parallel})."


def describe_pause(pause: LanePause) -> str:
    resume = f"`kanproof lanes resume {pause.lane}`"
    if pause.until is None:
        return f"Lane {pause.lane} is paused until you run {resume}: {pause.reason}"
    return f"Lane {pause.lane} is paused until {format_time(pause.until)}: {pause.reason}"


_TIME = "%Y-%m-%d %H:%M %Z"
# Set while answering a browser, whose zone may not be this machine's.
READERS_ZONE: "ContextVar[tzinfo | None]" = ContextVar("zone", default=None)


def format_time(moment: int) -> str:
    if zone := READERS_ZONE.get():
        return datetime.fromtimestamp(moment, zone).strftime(_TIME)
    return time.strftime(_TIME, time.localtime(moment))


def missing_program(lane: Lane) -> str | None:
    from kanproof.config.values import NAMED_AGENTS

    if lane.agent and lane.agent not in NAMED_AGENTS:
        return None  # only its adapter knows; a failure to start it says the rest
    program = lane.program
    # Joining an absolute path keeps it. shutil.which would import three compression libraries.
    paths = (os.path.join(folder, program) for folder in os.get_exec_path())
    return None if any(os.path.isfile(p) and os.access(p, os.X_OK) for p in paths) else program


class LaneView(Struct, kw_only=True):
    name: str
    description: str
    role: str
    agent: str | None
    model: str | None
    default: bool
    max_parallel: int | None
    running: int
    paused: bool
    paused_until: int | None
    budget_usd: float | None
    spent_usd: float | None
    unpriced_runs: int
    estimated_usd: float | None  # for those runs, on top of `spent_usd`
    reason: str | None


class Lanes(Reply, kw_only=True):
    lanes: list[LaneView]


@operation("lanes", DOERS | SYSTEM, reads=True)
def lanes(board: Board, request: Request) -> Lanes:
    """The lanes that cards can be assigned to, and what each is for. There are no others."""
    with board.read():
        capacity = Capacity(board)
        return Lanes(lanes=[_view(board, capacity, name) for name in board.config.lanes])


def _view(board: Board, capacity: Capacity, name: str) -> LaneView:
    lane, pause = board.config.lanes[name], capacity.pause(name)
    spending = capacity.spending.get(name, Spending(None, 0, 0, 0))
    return LaneView(
        name=name,
        description=lane.description,
        role=lane.role,
        agent=lane.agent or ("acp" if lane.acp else None),
        model=lane.model,
        default=name == board.config.default_lane,
        max_parallel=lane.max_parallel,
        running=capacity.live.get(name, 0),
        paused=pause is not None,
        paused_until=pause.until if pause else None,
        budget_usd=lane.budget_usd,
        spent_usd=spending.reported_usd,
        unpriced_runs=spending.unpriced_runs,
        estimated_usd=spending.estimated_usd,
        reason=capacity.blocker(name),
    )
