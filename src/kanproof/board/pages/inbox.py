"""What needs a person, and the few numbers that sum the board up."""

from typing import get_args

from msgspec import Struct

from kanproof.board import needs
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.pages.browsing import FIRST_PAGE, Limit
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.model.cards import Card, Status
from kanproof.model.runs import reported_costs
from kanproof.store import columns, events, queue, stoppages

_STOPPED: tuple[Status, ...] = ("blocked", "triage")  # all need a person, unless a run has them
_MOST_URGENT_FIRST = get_args(needs.Kind)


class Pile(Struct, kw_only=True):
    count: int
    or_more: bool  # the search stopped early, so `count` is a lower bound


class InboxRequest(Request, kw_only=True):
    limit: Limit = 100


class Inbox(Reply, kw_only=True):
    cards: list[Tile]
    pile: Pile


@operation("inbox", PERSON)
def inbox(board: Board, request: InboxRequest) -> Inbox:
    """The cards that will not move without a person, those with work to judge first."""
    with board.read():
        tiler = Tiler(board)
        found, pile = _search(board, tiler, request.limit)
        for status in _STOPPED:
            first = columns.page(board.db, status, columns.Sieve(), after=None, limit=request.limit)
            found += [card for _, card in first]
        tiles = [tile for tile in map(tiler.tile, found) if tile.need]
    tiles.sort(key=lambda tile: _MOST_URGENT_FIRST.index(tile.need))
    return Inbox(cards=tiles[: request.limit], pile=pile)


class Summary(Reply, kw_only=True):
    board: str
    cards: int
    verified: int
    unproven: int
    running: int
    needs_you: Pile
    spent_usd: float | None  # in the last day, as budgets count it
    budget_usd: float | None
    lanes: list[str]
    default_lane: str | None
    cursor: int  # of the last event that these numbers take in


@operation("summary", PERSON)
def summary(board: Board, request: Request) -> Summary:
    """How many cards are verified, unproven, running and in need of a person, and the cost."""
    with board.read():
        tiler = Tiler(board)
        tallies = {(status, bool(is_it)): n for status, is_it, n in columns.tallies(board.db)}
        spent = reported_costs(tiler.reasons.capacity.spending)
        return Summary(
            board=board.places.name,
            cards=sum(tallies.values()),
            verified=tallies.get(("done", True), 0),
            unproven=tallies.get(("done", False), 0),
            running=tallies.get(("running", False), 0),
            needs_you=_search(board, tiler, FIRST_PAGE)[1],
            spent_usd=sum(spent.values()) if spent else None,
            budget_usd=board.config.budget_usd,
            lanes=list(board.config.lanes),
            default_lane=board.config.default_lane,
            cursor=events.last_id(board.db),
        )


def _search(board: Board, tiler: Tiler, limit: int) -> tuple[list[Card], Pile]:
    """The needy cards outside the stopped statuses, and the size of the whole pile."""
    searches = stoppages.searches(
        board.db,
        able_reviewers=[
            lane for lane in board.config.lanes if not tiler.reasons.capacity.fault(lane)
        ],
        ready_lanes=queue.ready_assignees(board.db),
        limit=limit + 1,
    )
    found: dict[str, Card] = {}
    or_more = False
    for candidates in searches:
        found |= {card.id: card for card in candidates[:limit] if tiler.need(card)}
        or_more |= any(map(tiler.need, candidates[limit:]))
    counts = columns.counts(board.db, columns.Sieve())
    certain = sum(counts.get(status, 0) for status in _STOPPED) - stoppages.being_planned(board.db)
    return list(found.values()), Pile(count=certain + len(found), or_more=or_more)
