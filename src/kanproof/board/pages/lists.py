"""The board by status, a page at a time.

What needs a person, and the few numbers that sum the board up.
"""

from typing import Annotated, get_args

from msgspec import Meta, Struct

from kanproof.board import next_actions
from kanproof.board.card_options import lane_name
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.pages.card_summary import CardSummaries, CardSummary
from kanproof.model.cards import STATUSES, Card, Status
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import NAME_BYTES
from kanproof.model.runs import reported_costs
from kanproof.model.text import check_text
from kanproof.store import events, pages, queue

FIRST_PAGE = 12  # about a screenful

Limit = Annotated[int, Meta(ge=1, le=1000)]
Cursor = Annotated[str, Meta(pattern=r"^-?[0-9]{1,18}_[0-9]{1,18}$")]


class Filters(Request, kw_only=True):
    q: Annotated[str, Meta(description="Words in the title, id, key or reason.")] | None = None
    assignee: str | None = None
    tenant: str | None = None
    verified: Annotated[bool, Meta(description="False gives done but unproven.")] | None = None


class Browse(Filters, kw_only=True):
    status: Status | None = None
    after: Cursor | None = None
    limit: Limit = 100


class Page(Reply, kw_only=True):
    cards: list[CardSummary]
    next: str | None


@operation("browse", PERSON, reads=True)
def browse(board: Board, request: Browse) -> Page:
    """A page of cards. Pass `next` back as `after`, until it is null.

    With a status they come as in that column; without, oldest first, archived ones too.
    """
    with board.read():
        return _page(board, CardSummaries(board), request)


class Column(Struct, kw_only=True):
    status: Status
    count: int
    cards: list[CardSummary]


class Columns(Reply, kw_only=True):
    columns: list[Column]


@operation("columns", PERSON, reads=True)
def columns_of(board: Board, request: Filters) -> Columns:
    """For each status, how many cards match, and the first few of them."""
    sieve = _sieve(request)
    with board.read():
        counts, tiler = pages.counts(board.db, sieve), CardSummaries(board)
        found = [Column(status=each, count=counts.get(each, 0), cards=[]) for each in STATUSES]
        for column in found:
            if column.count:
                first = pages.page(board.db, column.status, sieve, after=None, limit=FIRST_PAGE)
                column.cards = [tiler.tile(card) for _, card in first]
    return Columns(columns=found)


def _page(board: Board, tiler: CardSummaries, request: Browse) -> Page:
    rank, _, seq = (request.after or "").partition("_")
    after = (int(rank), int(seq)) if request.after else None
    limit = request.limit
    found = pages.page(board.db, request.status, _sieve(request), after=after, limit=limit + 1)
    return Page(
        cards=[tiler.tile(card) for _, card in found[:limit]],
        next="{}_{}".format(*found[limit - 1][0]) if len(found) > limit else None,
    )


def _sieve(filters: Filters) -> pages.CardFilter:
    check_text("The search", filters.q, NAME_BYTES)
    check_text("The tenant", filters.tenant, NAME_BYTES)
    return pages.CardFilter(
        words=tuple((filters.q or "").split()),
        assignee=lane_name(filters.assignee),
        tenant=filters.tenant or None,
        verified=filters.verified,
    )


_STOPPED: tuple[Status, ...] = ("blocked", "triage")  # all need a person, unless a run has them
_MOST_URGENT_FIRST = get_args(next_actions.Kind)


class InboxGroup(Struct, kw_only=True):
    count: int
    or_more: bool  # the search stopped early, so `count` is a lower bound


class InboxRequest(Request, kw_only=True):
    limit: Limit = 100


class Inbox(Reply, kw_only=True):
    cards: list[CardSummary]
    pile: InboxGroup


@operation("inbox", PERSON, reads=True)
def inbox(board: Board, request: InboxRequest) -> Inbox:
    """The cards that will not move without a person, those with work to judge first."""
    with board.read():
        tiler = CardSummaries(board)
        found, pile = _search(board, tiler, request.limit)
        for status in _STOPPED:
            first = pages.page(
                board.db, status, pages.CardFilter(), after=None, limit=request.limit
            )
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
    needs_you: InboxGroup
    spent_usd: float | None  # in the last day, as budgets count it
    budget_usd: float | None
    lanes: list[str]
    default_lane: str | None
    cursor: int  # of the last event that these numbers take in


@operation("summary", PERSON, reads=True)
def summary(board: Board, request: Request) -> Summary:
    """How many cards are verified, unproven, running and in need of a person, and the cost."""
    with board.read():
        tiler = CardSummaries(board)
        tallies = {(status, bool(is_it)): n for status, is_it, n in pages.tallies(board.db)}
        spent = reported_costs(tiler.reasons.capacity.spending)
        return Summary(
            board=board.paths.name,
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


def _search(board: Board, tiler: CardSummaries, limit: int) -> tuple[list[Card], InboxGroup]:
    """The needy cards outside the stopped statuses, and the size of the whole pile."""
    searches = pages.stuck_cards(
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
    counts = pages.counts(board.db, pages.CardFilter())
    certain = sum(counts.get(status, 0) for status in _STOPPED) - pages.being_planned(board.db)
    return list(found.values()), InboxGroup(count=certain + len(found), or_more=or_more)
