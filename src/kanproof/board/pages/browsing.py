"""The board by status, a page at a time."""

from typing import Annotated

from msgspec import Meta, Struct

from kanproof.board.cards.routing import lane_name
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.model.cards import STATUSES, Status
from kanproof.model.limits import NAME_BYTES
from kanproof.model.text import check_text
from kanproof.store import columns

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
    cards: list[Tile]
    next: str | None


@operation("browse", PERSON)
def browse(board: Board, request: Browse) -> Page:
    """A page of cards. Pass `next` back as `after`, until it is null.

    With a status they come as in that column; without, oldest first, archived ones too.
    """
    with board.read():
        return _page(board, Tiler(board), request)


class Column(Struct, kw_only=True):
    status: Status
    count: int
    cards: list[Tile]


class Columns(Reply, kw_only=True):
    columns: list[Column]


@operation("columns", PERSON)
def columns_of(board: Board, request: Filters) -> Columns:
    """For each status, how many cards match, and the first few of them."""
    sieve = _sieve(request)
    with board.read():
        counts, tiler = columns.counts(board.db, sieve), Tiler(board)
        found = [Column(status=each, count=counts.get(each, 0), cards=[]) for each in STATUSES]
        for column in found:
            if column.count:
                first = columns.page(board.db, column.status, sieve, after=None, limit=FIRST_PAGE)
                column.cards = [tiler.tile(card) for _, card in first]
    return Columns(columns=found)


def _page(board: Board, tiler: Tiler, request: Browse) -> Page:
    rank, _, seq = (request.after or "").partition("_")
    after = (int(rank), int(seq)) if request.after else None
    limit = request.limit
    found = columns.page(board.db, request.status, _sieve(request), after=after, limit=limit + 1)
    return Page(
        cards=[tiler.tile(card) for _, card in found[:limit]],
        next="{}_{}".format(*found[limit - 1][0]) if len(found) > limit else None,
    )


def _sieve(filters: Filters) -> columns.Sieve:
    check_text("The search", filters.q, NAME_BYTES)
    check_text("The tenant", filters.tenant, NAME_BYTES)
    return columns.Sieve(
        words=tuple((filters.q or "").split()),
        assignee=lane_name(filters.assignee),
        tenant=filters.tenant or None,
        verified=filters.verified,
    )
