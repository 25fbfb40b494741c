"""A card's history as traces, one for each run. The exporter sends them, and `trace` draws them.

They are built from the event log alone, in order, so a span never depends on later events.
A second export is therefore the same as the first.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import zip_longest

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import Card, Event
from kanproof.model.events import STARTS, EventKind
from kanproof.model.runs import Run, ToolCall
from kanproof.observe import spans
from kanproof.observe.spans import Span, SpanIds, SpanTemplate, Turn, child_ids, time_ns
from kanproof.store import cards, events, runs

_CRASHES = ("crashed", "timed_out", "spawn_failed")
_SPANLESS: tuple[EventKind, ...] = (
    "created",
    "heartbeat",
    "commented",
)  # many, and none finishes a span
_BAD_EXITS = ("nonzero_exit", "signaled")


class Transition(Struct, frozen=True):
    """A move of the card, and the span that it belongs to, if it has had a run."""

    event: Event
    ids: SpanIds | None


class CardTraces(Struct):
    card: Card
    spans: list[Span] = []
    transitions: list[Transition] = []


def build_traces(board: Board, card: Card) -> CardTraces:
    with board.read():
        log = events.of_card(board.db, card.id)
        builder = _TraceBuilder(card, runs.of_card(board.db, card.id))
        calls = events.tool_calls_of(board.db, card.id)
    for event, following in zip_longest(log, log[1:]):
        builder.add_event(event, following, calls.get(event.id, []))
    return builder.traces


def finished_by(board: Board, batch: list[Event]) -> Iterator[CardTraces]:
    """The part of each card's traces that these events finish."""
    ids = {event.id for event in batch}
    for card_id in dict.fromkeys(event.card_id for event in batch if event.kind not in _SPANLESS):
        if card_id and (card := cards.get(board.db, card_id)):
            whole = build_traces(board, card)
            moves = [move for move in whole.transitions if move.event.id in ids]
            yield CardTraces(card, [span for span in whole.spans if span.event_id in ids], moves)


class _TraceBuilder:
    def __init__(self, card: Card, of_card: list[Run]) -> None:
        self.traces = CardTraces(card)
        self._runs = {run.id: run for run in of_card}
        self._work: SpanIds | None = None  # what happens between runs goes in the last work's trace
        self._latest: SpanIds | None = None
        self._claims: dict[int | None, Event] = {}
        self._spawning: Event | None = None
        self._turns: dict[int | None, Turn] = {}
        self._landing: Event | None = None
        self._checking_from = 0
        self._created = self._ready = card.created_at * 10**9

    def add_event(self, event: Event, following: Event | None, calls: list[ToolCall]) -> None:
        payload, count_before = event.payload or {}, len(self.traces.spans)
        self._follow_run(event, calls)
        if template := spans.TEMPLATES.get(event.kind):
            self._mark(template, event)
        if payload.get("to_status") == "blocked" and event.kind != "blocked":
            self._block(event, following)
        self._follow_landing(event, following)
        if event.kind == "created":
            self._created = self._ready = time_ns(event)
        if "to_status" in payload:
            made = self.traces.spans[count_before:]
            ids = made[0].ids if made else self._root(event)
            self.traces.transitions.append(Transition(event, ids))
            if payload["to_status"] == "ready":
                self._ready = time_ns(event)

    def _follow_run(self, event: Event, calls: list[ToolCall]) -> None:
        run = self._runs.get(event.run_id or 0)
        if run is None:
            return
        if event.kind == STARTS[run.purpose]:
            self._claim(event, run)
        if event.kind in ("turn_ended", "goal_turn", "worker_exited") and run.id in self._turns:
            self.traces.spans += self._turns.pop(run.id).spans(event, calls)
        if event.kind == "goal_turn":
            self._spawning = event
        if event.kind == "spawned":
            _start_at(self._add(spans.SPAWN, event), self._spawning)
            self._turns[run.id] = Turn(_root_of(run), event)
        if event.kind == "worker_exited":
            self._exit(event)

    def _claim(self, event: Event, run: Run) -> None:
        span = spans.span_of(spans.CLAIM, event, _root_of(run), None)
        span.facts["purpose"] = run.purpose
        span.follows, self._latest = self._latest, span.ids
        if run.purpose == "work":
            self._work = span.ids
            span.facts["wait_seconds"] = _seconds(self._ready, event)
        self._claims[run.id] = self._spawning = event
        self.traces.spans.append(span)

    def _exit(self, event: Event) -> None:
        span = self._add(spans.EXIT, event)
        if span.facts.get("outcome") in _CRASHES or span.facts.get("exit_kind") in _BAD_EXITS:
            span.status = "error"
        if claimed := self._claims.get(event.run_id):
            span.facts["run_seconds"] = _seconds(time_ns(claimed), event)

    def _mark(self, template: SpanTemplate, event: Event) -> None:
        """What a worker does itself goes under its turn."""
        turn = self._turns.get(event.run_id) if event.actor == event.lane else None
        span = self._add(template, event, turn.ids if turn else None)
        span.start_ns -= int((event.payload or {}).get("seconds", 0) * 1e9)
        if turn and "outcome" in span.facts:
            turn.outcome = str(span.facts["outcome"])

    def _block(self, event: Event, following: Event | None) -> None:
        """Why a hand-in is held is logged next, in the same transaction."""
        span = self._add(spans.BLOCK, event)
        if following and following.kind == "approval_requested":
            span.text["reason"] = (following.payload or {})["reason"]

    def _follow_landing(self, event: Event, following: Event | None) -> None:
        payload = event.payload or {}
        if payload.get("from_status") == "landing" and self._landing:
            self._land(event, self._landing)
        if payload.get("to_status") == "landing":
            self._landing = event
        if event.kind == "checks_started":
            self._checking_from = time_ns(event)
        if event.kind == "check_finished":
            self._check(event, payload)
        # The verdict is made in the transaction that lands the card, and logged only if it is yes.
        is_unverified = event.kind == "landed" and not (following and following.kind == "verified")
        if event.kind == "verified" or is_unverified:
            span = self._add(spans.VERDICT, event)
            span.facts["verified"] = not is_unverified
            if not is_unverified:
                span.facts["seconds_to_verified"] = _seconds(self._created, event)

    def _check(self, event: Event, payload: dict[str, float]) -> None:
        """A trial's results are logged together, so they are laid end to end from its start."""
        landing = self._landing_ids(self._landing) if self._landing else None
        span = self._add(spans.CHECK, event, landing)
        span.status = "ok" if span.facts["result"] == "pass" else "error"
        length = int(payload["seconds"] * 1e9)
        span.start_ns = min(self._checking_from or span.end_ns, span.end_ns - length)
        span.end_ns = self._checking_from = span.start_ns + length

    def _land(self, event: Event, entered: Event) -> None:
        span = self._add(spans.LAND, event)
        span.ids, self._landing = self._landing_ids(entered), None
        span.facts["outcome"] = event.kind
        span.status = "error" if event.kind in ("sent_back", "blocked") else "ok"
        _start_at(span, entered)

    def _landing_ids(self, entered: Event) -> SpanIds:
        assert self._work  # the completion before it has begun a trace
        return child_ids(self._work, entered.id, "landing")

    def _add(self, template: SpanTemplate, event: Event, parent: SpanIds | None = None) -> Span:
        if parent := parent or self._root(event):
            span = spans.span_of(
                template, event, child_ids(parent, event.id, template.name), parent.span_id
            )
            self._work = self._work or parent
        else:  # nobody claimed the card, so what a person did to it is the root
            digest = sha256(f"{event.card_id} {event.id} {time_ns(event)}".encode()).hexdigest()
            self._work = SpanIds(digest[:32], digest[32:48], event.run_id, event.lane)
            span = spans.span_of(template, event, self._work, None)
        self.traces.spans.append(span)
        return span

    def _root(self, event: Event) -> SpanIds | None:
        run = self._runs.get(event.run_id or 0)
        was_claimed = run is not None and run.lease_seconds > 0
        return _root_of(run) if run and was_claimed else self._work


def _root_of(run: Run) -> SpanIds:
    _, trace_id, span_id, _ = run.trace_parent.split("-")
    return SpanIds(trace_id, span_id, run.id, run.lane)


def _start_at(span: Span, began: Event | None) -> None:
    if began:
        span.start_ns = min(time_ns(began), span.end_ns)


def _seconds(since_ns: int, event: Event) -> float:
    """Never negative, though the clock may have been set back."""
    return max(time_ns(event) - since_ns, 0) / 1e9
