"""The last hours, for a timeline and the morning report."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kanproof.board import needs
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.model.cards import Status
from kanproof.model.runs import Run, reported_costs
from kanproof.model.text import one_line
from kanproof.store import columns, pictures, runs

NIGHT_RUNS = 1000
NIGHT_CARDS = 200  # done, and as many cancelled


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
            cost_by_lane=reported_costs(runs.spending_by_lane(board.db, since)),
            is_whole=len(ran) < NIGHT_RUNS and all(len(cards) < NIGHT_CARDS for cards in ended),
        )


def _stint(board: Board, run: Run) -> Stint:
    title = one_line(pictures.title_of(board.db, run.card_id), 120)
    facts = msgspec.structs.asdict(run) | {"task_id": run.card_id, "title": title}
    return msgspec.convert(facts, Stint)
