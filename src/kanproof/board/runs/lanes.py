"""Lanes as the board sees them, and their pauses."""

from msgspec import Struct

from kanproof.board.cards.routing import lane_name, unknown_lane
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs.capacity import Capacity, describe_pause
from kanproof.model.actors import DOERS, PERSON, SYSTEM
from kanproof.model.errors import NotFound
from kanproof.model.runs import LanePause, LaneTrouble, Run, Spending
from kanproof.model.text import one_line
from kanproof.store import pauses

# Where an agent does not say when its limit resets, each pause is twice the last.
FIRST_PAUSE = 5 * 60
LONGEST_GUESS = 3600
SHORTEST_PAUSE = 30
LONGEST_PAUSE = 24 * 3600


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


@operation("lanes", DOERS | SYSTEM)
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
        agent=lane.agent,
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
        reason=capacity.obstacle(name),
    )


class LaneRequest(Request, kw_only=True):
    lane: str


@operation("pause_lane", PERSON)
def pause_lane(board: Board, request: LaneRequest) -> Reply:
    """Start no more runs in a lane until it is resumed. Those under way go on."""
    why = f"{board.actor.name} paused it."
    pause = LanePause(
        lane=_known(board, request.lane),
        kind="manual",
        reason=why,
        paused_at=board.now(),
        until=None,
    )
    with board.write():
        _put(board, pause, None)
    return Reply()


@operation("resume_lane", PERSON)
def resume_lane(board: Board, request: LaneRequest) -> Reply:
    """Lift a lane's pause."""
    name = _known(board, request.lane)
    with board.write():
        if pauses.get(board.db, name):
            pauses.delete(board.db, name)
            board.emit("lane_resumed", None, lane=name)
    return Reply()


def pause_for(board: Board, lane: str, run: Run, trouble: LaneTrouble) -> None:
    """Pause the lane, once, however many runs meet the same trouble."""
    with board.write():
        standing = Capacity(board).pause(lane)
        if not standing or (standing.until is not None and trouble.kind != "usage_limit"):
            _put(board, _next_pause(board, lane, trouble), run)


def _next_pause(board: Board, lane: str, trouble: LaneTrouble) -> LanePause:
    timed = trouble.kind == "usage_limit"
    last, now = pauses.get(board.db, lane), board.now()
    strikes = last.strikes + 1 if last else 1
    guess = min(FIRST_PAUSE * 2 ** min(strikes - 1, 10), LONGEST_GUESS)
    wait = guess if trouble.until is None else trouble.until - now
    return LanePause(
        lane=lane,
        kind=trouble.kind,
        reason=one_line(trouble.detail, 400),
        paused_at=now,
        until=now + min(max(wait, SHORTEST_PAUSE), LONGEST_PAUSE) if timed else None,
        strikes=strikes,
    )


def _put(board: Board, pause: LanePause, run: Run | None) -> None:
    pauses.put(board.db, pause)
    board.emit(
        "lane_paused",
        board.card(run.card_id) if run else None,
        run=run,
        lane=pause.lane,
        cause=pause.kind,
        until=pause.until,
        reason=describe_pause(pause),
    )


def _known(board: Board, typed: str) -> str:
    name = lane_name(typed) or ""
    if name not in board.config.lanes:
        raise NotFound(unknown_lane(board.config, name))
    return name
