"""The web board's views of many cards: columns, inbox, totals, timeline and graph."""

from typing import Annotated, get_args

import msgspec
from msgspec import Meta, Struct

from kanproof.board import next_actions
from kanproof.board.card_options import lane_name
from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, Request, operation
from kanproof.board.pages.card_views import CardSummaries, CardSummary
from kanproof.model.cards import STATUSES, Card, Status
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import NAME_BYTES
from kanproof.model.runs import Run, reported_costs
from kanproof.model.text import check_text, one_line
from kanproof.store import events, links, pages, queue, runs

FIRST_PAGE = 12  # about a screenful

Limit = Annotated[int, Meta(ge=1, le=1000)]
Cursor = Annotated[str, Meta(pattern=r"^-?[0-9]{1,18}_[0-9]{1,18}$")]

_STOPPED: tuple[Status, ...] = ("blocked", "triage")  # all need a person, unless a run has them
_MOST_URGENT_FIRST = get_args(next_actions.Kind)


NIGHT_RUNS = 1000
MOST_COUNTED = 1000  # cards for each way of being stuck; past that, a count says "or more"

GRAPH_CARDS = 200


class Filters(Request, kw_only=True):
    q: Annotated[str, Meta(description="Words in its text, id, key or reason.")] | None = None
    assignee: str | None = None
    tenant: str | None = None
    verified: Annotated[bool, Meta(description="False gives done but unverified.")] | None = None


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
    rank, _, seq = (request.after or "").partition("_")
    after = (int(rank), int(seq)) if request.after else None
    limit = request.limit
    with board.read():
        found = pages.page(
            board.db, request.status, _card_filter(board, request), after=after, limit=limit + 1
        )
        summaries = CardSummaries(board)
        return Page(
            cards=[summaries.of(card) for _, card in found[:limit]],
            next="{}_{}".format(*found[limit - 1][0]) if len(found) > limit else None,
        )


class Column(Struct, kw_only=True):
    status: Status
    count: int
    cards: list[CardSummary]


class Columns(Reply, kw_only=True):
    columns: list[Column]


@operation("columns", PERSON, reads=True)
def columns_of(board: Board, request: Filters) -> Columns:
    """For each status, how many cards match, and the first few of them."""
    card_filter = _card_filter(board, request)
    with board.read():
        counts, summaries = pages.counts(board.db, card_filter), CardSummaries(board)
        found = [Column(status=each, count=counts.get(each, 0), cards=[]) for each in STATUSES]
        for column in found:
            if column.count:
                first = pages.page(
                    board.db, column.status, card_filter, after=None, limit=FIRST_PAGE
                )
                column.cards = [summaries.of(card) for _, card in first]
    return Columns(columns=found)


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
        summaries = CardSummaries(board)
        found, total = _find_stuck(board, summaries)
        for status in _STOPPED:
            first = pages.page(
                board.db, status, pages.CardFilter(), after=None, limit=request.limit
            )
            found += [card for _, card in first]
        needs = [(need.kind, card) for card in found if (need := summaries.need(card))]
        needs.sort(key=lambda each: _MOST_URGENT_FIRST.index(each[0]))
        return Inbox(cards=[summaries.of(card) for _, card in needs[: request.limit]], pile=total)


class Summary(Reply, kw_only=True):
    board: str
    cards: int
    verified: int
    unproven: int  # done but not verified, other than those that need a person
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
        summaries = CardSummaries(board)
        tallies = {(status, bool(verified)): n for status, verified, n in pages.tallies(board.db)}
        stuck, needs_you = _find_stuck(board, summaries)
        spent = reported_costs(summaries.reasons.capacity.spending)
        return Summary(
            board=board.paths.name,
            cards=sum(tallies.values()),
            verified=tallies.get(("done", True), 0),
            unproven=tallies.get(("done", False), 0) - sum(card.status == "done" for card in stuck),
            running=tallies.get(("running", False), 0),
            needs_you=needs_you,
            spent_usd=sum(spent.values()) if spent else None,
            budget_usd=board.config.budget_usd,
            lanes=list(board.config.lanes),
            default_lane=board.config.default_lane,
            cursor=events.last_id(board.db),
        )


class NightRequest(Request, kw_only=True):
    hours: Annotated[int, Meta(ge=1, le=24 * 366)] = 24


class RunInterval(Struct, kw_only=True):
    """A run, as a bar on a timeline."""

    task_id: str
    title: str
    lane: str | None
    purpose: str
    outcome: str | None
    started_at: int
    ended_at: int | None
    cost_usd: float | None


class Night(Reply, kw_only=True):
    since: int
    now: int
    runs: list[RunInterval]
    cost_by_lane: dict[str, float]
    is_whole: bool


@operation("night", PERSON, reads=True)
def night(board: Board, request: NightRequest) -> Night:
    """What ran in the last `hours`, and what each lane cost."""
    now = board.now()
    since = now - request.hours * 3600
    with board.read():
        latest = pages.latest_runs(board.db, NIGHT_RUNS)
        ran = [run for run in reversed(latest) if (run.ended_at or now) >= since]
        return Night(
            since=since,
            now=now,
            runs=[_interval(board, run) for run in ran],
            cost_by_lane=reported_costs(runs.spending_by_lane(board.db, since)),
            is_whole=len(ran) < NIGHT_RUNS,
        )


class Graph(Reply, kw_only=True):
    cards: list[CardSummary]
    links: list[tuple[str, str]]  # a parent, then its child
    is_whole: bool


@operation("graph", PERSON, reads=True)
def graph(board: Board, request: CardRequest) -> Graph:
    """Which cards wait for which: around one card, or else among the latest that have links."""
    with board.read():
        if request.task_id is None:
            found = pages.latest_linked(board.db, GRAPH_CARDS + 1)[::-1]
            shown = found[-GRAPH_CARDS:]
        else:
            found = pages.linked_with(board.db, board.card(request.task_id).id, GRAPH_CARDS + 1)
            shown = found[:GRAPH_CARDS]
        summaries, known = CardSummaries(board), set(shown)
        return Graph(
            cards=[summaries.of(board.card(card_id)) for card_id in shown],
            links=[(p, c) for c in shown for p in links.parent_ids(board.db, c) if p in known],
            is_whole=len(found) <= GRAPH_CARDS,
        )


def _card_filter(board: Board, filters: Filters) -> pages.CardFilter:
    check_text("The search", filters.q, NAME_BYTES)
    check_text("The tenant", filters.tenant, NAME_BYTES)
    return pages.CardFilter(
        words=tuple((filters.q or "").split()),
        assignee=lane_name(filters.assignee),
        default_lane=board.config.default_lane,
        tenant=filters.tenant or None,
        verified=filters.verified,
    )


def _find_stuck(board: Board, summaries: CardSummaries) -> tuple[list[Card], InboxGroup]:
    """Find the cards outside `_STOPPED` that need a person, and count all that need one."""
    searches = pages.stuck_cards(
        board.db,
        able_reviewers=[
            lane for lane in board.config.lanes if not summaries.reasons.capacity.fault(lane)
        ],
        ready_lanes=queue.ready_assignees(board.db),
    )
    found: dict[str, Card] = {}
    or_more = False
    for search in searches:
        if any(map(summaries.need, search(FIRST_PAGE))):  # or else a long queue would all be read
            candidates = search(MOST_COUNTED + 1)
            found |= {card.id: card for card in candidates[:MOST_COUNTED] if summaries.need(card)}
            or_more |= any(map(summaries.need, candidates[MOST_COUNTED:]))
    counts = pages.counts(board.db, pages.CardFilter())
    certain = sum(counts.get(status, 0) for status in _STOPPED) - pages.being_planned(board.db)
    return list(found.values()), InboxGroup(count=certain + len(found), or_more=or_more)


def _interval(board: Board, run: Run) -> RunInterval:
    title = one_line(pages.title_of(board.db, run.card_id), 120)
    facts = msgspec.structs.asdict(run) | {"task_id": run.card_id, "title": title}
    return msgspec.convert(facts, RunInterval)
