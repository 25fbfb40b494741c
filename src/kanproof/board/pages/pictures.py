"""The board as pictures: its graph, its night, and its schedules."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kanproof.board import needs
from kanproof.board.context import Board
from kanproof.board.cron import views as cron_views
from kanproof.board.operations import CardRequest, Reply, Request, operation
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.model.cards import Status
from kanproof.model.runs import Run
from kanproof.model.text import one_line
from kanproof.store import columns, jobs, links, pictures, runs

GRAPH_CARDS = 200
NIGHT_RUNS = 1000
NIGHT_CARDS = 200  # done, and as many cancelled


class Graph(Reply, kw_only=True):
    cards: list[Tile]
    links: list[tuple[str, str]]  # a parent, then its child
    is_whole: bool


@operation("graph", PERSON)
def graph(board: Board, request: CardRequest) -> Graph:
    """Which cards wait for which: around one card, or else among the latest that have links."""
    with board.read():
        if request.task_id is None:
            found = pictures.latest_linked(board.db, GRAPH_CARDS + 1)[::-1]
            shown = found[-GRAPH_CARDS:]
        else:
            found = pictures.linked_with(board.db, board.card(request.task_id).id, GRAPH_CARDS + 1)
            shown = found[:GRAPH_CARDS]
        tiler, known = Tiler(board), set(shown)
        return Graph(
            cards=[tiler.tile(board.card(card_id)) for card_id in shown],
            links=[(p, c) for c in shown for p in links.parent_ids(board.db, c) if p in known],
            is_whole=len(found) <= GRAPH_CARDS,
        )


class NightRequest(Request, kw_only=True):
    hours: Annotated[int, Meta(ge=1, le=24 * 366)] = 24


class Stint(Struct, kw_only=True):
    """A run, as a bar on a timeline."""

    task_id: str
    title: str
    lane: str | None
    purpose: str
    outcome: str | None
    started_at: int
    ended_at: int | None
    cost_usd: float | None


class Finished(Struct, kw_only=True):
    card: Tile
    remarks: list[str]


class Night(Reply, kw_only=True):
    since: int
    now: int
    finished: list[Finished]
    runs: list[Stint]
    cost_by_lane: dict[str, float]
    is_whole: bool


@operation("night", PERSON)
def night(board: Board, request: NightRequest) -> Night:
    """What ran in the last `hours`, what was finished, and what each lane cost."""
    now = board.now()
    since = now - request.hours * 3600
    statuses: tuple[Status, ...] = ("done", "cancelled")
    with board.read():
        tiler = Tiler(board)
        latest = pictures.latest_runs(board.db, NIGHT_RUNS)
        ran = [run for run in reversed(latest) if (run.ended_at or now) >= since]
        ended = [columns.finished_since(board.db, each, since, NIGHT_CARDS) for each in statuses]
        return Night(
            since=since,
            now=now,
            finished=[
                Finished(card=tiler.tile(card), remarks=needs.remarks_on(board, card))
                for cards in ended
                for card in cards
            ],
            runs=[_stint(board, run) for run in ran],
            cost_by_lane=runs.spent_by_lane(board.db, since),
            is_whole=len(ran) < NIGHT_RUNS and all(len(cards) < NIGHT_CARDS for cards in ended),
        )


def _stint(board: Board, run: Run) -> Stint:
    title = one_line(pictures.title_of(board.db, run.card_id), 120)
    facts = msgspec.structs.asdict(run) | {"task_id": run.card_id, "title": title}
    return msgspec.convert(facts, Stint)


class JobView(Struct, kw_only=True):
    job_id: str
    name: str
    prompt_preview: str
    schedule: str
    tz: str | None
    repeat: str
    state: str
    assignee: str | None
    next_run_at: str | None
    last_run_at: str | None
    last_card_id: str | None
    last_status: Status | None
    paused_reason: str | None
    reason: str | None


class Jobs(Reply, kw_only=True):
    jobs: list[JobView]


@operation("jobs", PERSON)
def jobs_of(board: Board, request: Request) -> Jobs:
    """The jobs that make cards on a schedule. Unlike `cronjob`, it can only read."""
    with board.read():
        views = [cron_views.view_of(board, job) for job in jobs.every(board.db)]
    return Jobs(jobs=msgspec.convert(views, list[JobView]))
