"""Reading cards, runs, logs, events and totals."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kanproof.board import views
from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Request, operation
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import FINISHED, Card, Comment, Size, Status
from kanproof.model.errors import InvalidInput
from kanproof.model.evidence import CheckResult, HandIn
from kanproof.model.lifecycle import ANYONE, PERSON, PLANNERS, SYSTEM
from kanproof.model.limits import NAME_BYTES
from kanproof.model.runs import Run
from kanproof.model.text import check_text
from kanproof.store import cards, events, evidence, links, runs
from kanproof.store.cards import Order

_EVENT_PAGE = 1000
_LABELS = ("tenant", "created_by", "session_id", "workflow_template_id", "current_step_key")


DEPLOY_PREFIX = "deploy-"


class RunFilter(CardRequest, kw_only=True):
    state_type: Literal["status", "outcome"] | None = None
    state_name: str | None = None


class Shown(Struct, kw_only=True):
    task: views.CardView
    latest_summary: str | None
    parents: list[str]
    children: list[str]
    comments: list[Comment]
    events: list[views.EventView]
    runs: list[views.RunView]
    evidence: list[dict[str, Any]]
    version: int  # for a later write's `if_version`


@operation("show", ANYONE, reads=True)
def show(board: Board, request: RunFilter) -> Shown:
    """A card with its thread, events, runs and the evidence on its hand-in."""
    from kanproof.board import verdicts

    with board.read():
        card = board.card(request.task_id)
        card_runs = runs.of_card(board.db, card.id)
        summaries = [run.summary for run in card_runs if run.summary and run.purpose == "work"]
        # Evidence may quote a hidden check, so no agent reads it.
        is_person = board.actor.role == "person"
        facts = evidence.of_latest_hand_in(board.db, card.id) if is_person else []
        return Shown(
            task=views.of_card(board, verdicts.as_evidenced(board, card)),
            latest_summary=summaries[-1] if summaries else None,
            parents=links.parent_ids(board.db, card.id),
            children=links.child_ids(board.db, card.id),
            comments=cards.comments_of(board.db, card.id),
            events=[views.of_event(event) for event in events.of_card(board.db, card.id)],
            runs=_filtered(card_runs, request),
            evidence=msgspec.to_builtins(facts),
            version=events.version_of(board.db, card.id),
        )


@operation("runs", ANYONE, reads=True)
def runs_of(board: Board, request: RunFilter) -> list[views.RunView]:
    """A card's attempts, oldest first."""
    return _filtered(runs.of_card(board.db, board.card(request.task_id).id), request)


class Search(Request, kw_only=True):
    status: Status | None = None
    assignee: str | None = None
    tenant: str | None = None
    created_by: str | None = None
    session_id: str | None = None
    workflow_template_id: str | None = None
    current_step_key: str | None = None
    include_archived: bool = False
    sort: Order = "priority"
    limit: Size | None = None


@operation("list", PLANNERS | SYSTEM, reads=True)
def search(board: Board, request: Search) -> list[views.CardView]:
    """The cards that match, highest priority first."""
    labels = {name: getattr(request, name) for name in _LABELS}
    for name, label in labels.items():
        check_text(f"The {name}", label, NAME_BYTES)
    with board.read():
        found = cards.search(
            board.db,
            status=request.status,
            assignee=_lane(request.assignee),
            default_lane=board.config.default_lane,
            archived=request.include_archived,
            order=request.sort,
            limit=request.limit,
            **labels,
        )
        reasons = WaitReasons(board)
        return [views.of_card(board, card, reasons) for card in found]


class EventQuery(CardRequest, kw_only=True):
    after: Size | None = None  # None starts from now
    kinds: list[str] = []
    assignee: str | None = None
    tenant: str | None = None


class EventPage(Struct, kw_only=True):
    events: list[views.EventView]
    cursor: int
    more: bool = False


@operation("events", PLANNERS | SYSTEM, reads=True)
def events_after(board: Board, request: EventQuery) -> EventPage:
    """The next page of events. Pass its cursor back as `after`."""
    if request.after is None:
        return EventPage(events=[], cursor=events.last_id(board.db))
    with board.read():
        card_id = board.card(request.task_id).id if request.task_id else None
        page = events.after(board.db, request.after, card_id=card_id, limit=_EVENT_PAGE)
        wanted = [
            views.of_event(event)
            for event in page
            if (not request.kinds or event.kind in request.kinds)
            and _matches(board, event.card_id, request)
        ]
    cursor = page[-1].id if page else request.after
    return EventPage(events=wanted, cursor=cursor, more=len(page) == _EVENT_PAGE)


class Stats(Struct, kw_only=True):
    by_status: dict[str, int]
    by_assignee: dict[str, dict[str, int]]
    oldest_ready_age_seconds: int | None
    now: int


@operation("stats", PLANNERS | SYSTEM, reads=True)
def stats(board: Board, request: Request) -> Stats:
    """How many unarchived cards are in each status, in all and by lane."""
    by_status: Counter[str] = Counter()
    by_assignee: dict[str, dict[str, int]] = {}
    with board.read():
        for status, assignee, count in cards.tally(board.db):
            if status != "archived":
                by_status[status] += count
                if lane := assignee or (status not in FINISHED and board.config.default_lane):
                    counts = by_assignee.setdefault(lane, {})
                    counts[status] = counts.get(status, 0) + count
        oldest, now = cards.oldest_ready(board.db), board.now()
    return Stats(
        by_status=dict(by_status),
        by_assignee=by_assignee,
        oldest_ready_age_seconds=None if oldest is None else now - oldest,
        now=now,
    )


class LogQuery(CardRequest, kw_only=True):
    tail: Size | None = None
    check: str | None = None  # only this one, by the `log` of a check's result


class Log(Struct, kw_only=True):
    task_id: str
    log: str


@operation("log", PERSON, reads=True)
def log(board: Board, request: LogQuery) -> Log:
    """What a card's workers and its failed checks printed, or only the last `tail` bytes."""
    card = board.card(request.task_id)
    wanted_logs = _check_logs(board, card, request.check) if request.check else _logs(board, card)
    whole = b"\n".join(
        f"--- {heading} ---\n".encode() + output
        for heading, name in wanted_logs
        if (output := read_log(board, card.id, name, request.tail))
    )
    wanted = whole if request.tail is None else whole[max(len(whole) - request.tail, 0) :]
    return Log(task_id=card.id, log=wanted.decode(errors="replace"))


def read_log(board: Board, card_id: str, name: str, tail: int | None = None) -> bytes:
    """Read a log from this machine's file, or else from the board's copy."""
    from kanproof.store import cluster  # `show` and `list` have no use for these
    from kanproof.util import logs

    here = logs.read_log(board.paths.logs(card_id) / name, tail)
    return here or cluster.read_log(board.db, card_id, name, tail)


def _filtered(card_runs: list[Run], wanted: RunFilter) -> list[views.RunView]:
    if (wanted.state_type is None) != (wanted.state_name is None):
        raise InvalidInput("Give both --state-type and --state-name, or neither.")
    found = map(views.of_run, card_runs)
    field = wanted.state_type
    return [run for run in found if field is None or getattr(run, field) == wanted.state_name]


def _matches(board: Board, card_id: str | None, query: EventQuery) -> bool:
    if query.assignee is None and query.tenant is None:
        return True
    card = cards.get(board.db, card_id) if card_id else None
    return (
        card is not None
        and _lane(query.assignee) in (None, card.assignee or board.config.default_lane)
        and query.tenant in (None, card.tenant)
    )


def _check_logs(board: Board, card: Card, name: str) -> Iterable[tuple[str, str]]:
    results = (
        fact for fact in evidence.of_card(board.db, card.id) if isinstance(fact, CheckResult)
    )
    return {(f"check {result.check.name}", name) for result in results if result.log == name}


def _logs(board: Board, card: Card) -> Iterator[tuple[str, str]]:
    """List the heading and name of each log, whether it is on this machine or only on the board."""
    from kanproof.store import cluster

    here = (path.name for path in board.paths.logs(card.id).glob("*.log"))
    names = sorted({*here, *cluster.log_names(board.db, card.id)}, key=lambda n: (len(n), n))
    failed: dict[int | None, list[CheckResult]] = {}
    run_id = None
    for fact in evidence.of_card(board.db, card.id):
        if isinstance(fact, HandIn):
            run_id = fact.run_id
        elif isinstance(fact, CheckResult) and fact.result != "pass" and fact.log:
            failed.setdefault(run_id, []).append(fact)
    for run in runs.of_card(board.db, card.id):
        yield f"run {run.id} ({run.lane})", board.paths.run_log(card.id, run.id).name
        yield from _codex_and_judge_logs(names, run.id)
        for result in failed.get(run.id, ()):
            heading = f"check {result.check.name} on the work of run {run.id}: {result.result}"
            yield heading, result.log
    for name in names:
        if name.startswith(DEPLOY_PREFIX):
            yield f"deploy {name.removeprefix(DEPLOY_PREFIX).removesuffix('.log')}", name


def _codex_and_judge_logs(names: list[str], run_id: int) -> Iterator[tuple[str, str]]:
    prefix = f"run-{run_id}-codex-"
    for name in names:
        if name.startswith(prefix):
            number = name.removeprefix(prefix).removesuffix(".log")
            yield f"Codex, attempt {number} in run {run_id}", name
    yield f"the goal's judge in run {run_id}", f"run-{run_id}-judge.log"


def _lane(typed: str | None) -> str | None:
    if typed is None:
        return None
    from kanproof.board.card_options import lane_name  # not at the top: `list` seldom needs it

    return lane_name(typed)
