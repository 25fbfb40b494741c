"""The last hours, for a timeline and the morning report.

Which cards wait for which, for drawing.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from kanproof.board import next_actions
from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, Request, operation
from kanproof.board.pages.card_summary import CardSummaries, CardSummary
from kanproof.model.cards import Status
from kanproof.model.lifecycle import PERSON
from kanproof.model.runs import Run, reported_costs
from kanproof.model.text import one_line
from kanproof.store import links, pages, runs

NIGHT_RUNS = 1000
NIGHT_CARDS = 200  # done, and as many cancelled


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


class FinishedCard(Struct, kw_only=True):
    card: CardSummary
    remarks: list[str]


class Night(Reply, kw_only=True):
    since: int
    now: int
    finished: list[FinishedCard]
    runs: list[RunInterval]
    cost_by_lane: dict[str, float]
    is_whole: bool


@operation("night", PERSON, reads=True)
def night(board: Board, request: NightRequest) -> Night:
    """What ran in the last `hours`, what was finished, and what each lane cost."""
    now = board.now()
    since = now - request.hours * 3600
    statuses: tuple[Status, ...] = ("done", "cancelled")
    with board.read():
        tiler = CardSummaries(board)
        latest = pages.latest_runs(board.db, NIGHT_RUNS)
        ran = [run for run in reversed(latest) if (run.ended_at or now) >= since]
        ended = [pages.finished_since(board.db, each, since, NIGHT_CARDS) for each in statuses]
        return Night(
            since=since,
            now=now,
            finished=[
                FinishedCard(card=tiler.tile(card), remarks=next_actions.notes_on(board, card))
                for cards in ended
                for card in cards
            ],
            runs=[_stint(board, run) for run in ran],
            cost_by_lane=reported_costs(runs.spending_by_lane(board.db, since)),
            is_whole=len(ran) < NIGHT_RUNS and all(len(cards) < NIGHT_CARDS for cards in ended),
        )


def _stint(board: Board, run: Run) -> RunInterval:
    title = one_line(pages.title_of(board.db, run.card_id), 120)
    facts = msgspec.structs.asdict(run) | {"task_id": run.card_id, "title": title}
    return msgspec.convert(facts, RunInterval)


GRAPH_CARDS = 200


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
        tiler, known = CardSummaries(board), set(shown)
        return Graph(
            cards=[tiler.tile(board.card(card_id)) for card_id in shown],
            links=[(p, c) for c in shown for p in links.parent_ids(board.db, c) if p in known],
            is_whole=len(found) <= GRAPH_CARDS,
        )
