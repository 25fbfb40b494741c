"""Which cards run next. It only reads, so an idle pass takes no lock."""

from collections.abc import Iterator

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.proof import fidelity, tampering
from kanproof.board.proof.preflights import preflight_obstacle
from kanproof.board.runs.capacity import Capacity
from kanproof.model.cards import Card, WorkspaceKind
from kanproof.model.runs import Purpose
from kanproof.model.settings import Lane
from kanproof.store import folders, queue, ratings


class Pick(Struct, frozen=True):
    card: Card
    lane: Lane
    purpose: Purpose


def pick(board: Board) -> list[Pick]:
    """As many as there is room for. Reviews go first, since finished work waits on them."""
    capacity, picks = _capacity(board), []
    for candidate in _candidates(board, capacity):
        if capacity.free_slots(candidate.lane) and not tampering.suspects(board, candidate.card):
            capacity.take_slot(candidate.lane)
            picks.append(candidate)
    return picks + _rating(board, capacity)


def suspects(board: Board) -> list[Card]:
    """The cards whose forgeries keep `pick` from starting a card."""
    with board.read():
        in_line = _candidates(board, _capacity(board))
        return [card for each in in_line for card in tampering.suspects(board, each.card)]


def wants_preflight(board: Board) -> bool:
    """Whether the preflight is all that keeps an agent from starting on code."""
    capacity = Capacity(board)
    return any(
        queue.has_ready_code(board.db, assignee) and not capacity.fault(lane.name)
        for assignee, lane in _lanes_by_assignee(board).items()
    )


def _capacity(board: Board) -> Capacity:
    """A rating is only advice, so no work waits for its slot."""
    capacity = Capacity(board)
    for lane in ratings.lanes_at_work(board.db):
        capacity.live[lane] = capacity.live.get(lane, 1) - 1
    return capacity


def _rating(board: Board, capacity: Capacity) -> list[Pick]:
    """One at a time, and only in a slot that no work wants."""
    lane = fidelity.rating_lane(board)
    if lane is None or capacity.obstacle(lane.name) or ratings.lanes_at_work(board.db):
        return []
    card = fidelity.next_to_rate(board, lane)
    return [Pick(card, lane, "fidelity")] if card else []


def _candidates(board: Board, capacity: Capacity) -> Iterator[Pick]:
    config = board.config
    open_lanes = [lane for lane in config.lanes.values() if not capacity.obstacle(lane.name)]
    for lane in open_lanes:
        for card in queue.awaiting_reviewer(board.db, lane.name, capacity.free_slots(lane)):
            yield Pick(card, lane, "review")
    kinds: list[WorkspaceKind] = ["scratch", "dir"]
    if not preflight_obstacle(board):
        kinds.append("worktree")
    lanes = {name: lane for name, lane in _lanes_by_assignee(board).items() if lane in open_lanes}
    queues = [(assignee, kind) for assignee in lanes for kind in kinds]
    room = max(map(capacity.free_slots, open_lanes), default=0)
    for card in _in_line(board, queues, room):
        yield Pick(card, lanes[card.assignee], "work")


def _in_line(board: Board, queues: list[tuple[str | None, WorkspaceKind]], room: int) -> list[Card]:
    """One card for each `dir:` folder. Asking again finds those that its others crowded out."""
    repo = board.config.landing.repo if board.config.landing else None
    line: dict[str, Card] = {}
    taken = set(folders.in_use(board.db)) if queues else set()
    while len(line) < room * len(queues):
        for card in queue.next_in_line(board.db, queues, repo=repo, limit=room, apart_from=taken):
            if card.workspace_kind == "dir":
                if card.workspace_path in taken:
                    break
                taken.add(str(card.workspace_path))
            line[card.id] = card
        else:
            break
    return list(line.values())


def _lanes_by_assignee(board: Board) -> dict[str | None, Lane]:
    config = board.config
    lanes: dict[str | None, Lane] = {lane.name: lane for lane in config.lanes.values()}
    if config.default_lane:
        lanes[None] = config.lanes[config.default_lane]
    return lanes
