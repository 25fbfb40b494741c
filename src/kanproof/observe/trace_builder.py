"""A card's story as traces, one for each run. The exporter sends it, and `trace` draws it.

It is worked out from the event log alone, in order, so a span never depends on what came after
the transaction that finished it. That is what makes a second export the same as the first.
"""

from collections.abc import Iterator
from hashlib import sha256
from itertools import zip_longest

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.model.cards import Card, Event
from kanproof.model.runs import Run, ToolCall
from kanproof.observe import spans
from kanproof.observe.spans import Shape, Span, SpanIds, Turn, moment, within
from kanproof.store import cards, events, runs

_CRASHES = ("crashed", "timed_out", "spawn_failed")
_CHATTER = ("created", "heartbeat", "commented")  # many, and none finishes a span
_BAD_EXITS = ("nonzero_exit", "signaled")


class Transition(Struct, frozen=True):
    """A move of the card, and the span that it belongs to, if it has had a run."""

    event: Event
    place: SpanIds | None


class CardTraces(Struct):
    card: Card
    spans: list[Span] = []
    transitions: list[Transition] = []


def build_traces(board: Board, card: Card) -> CardTraces:
    with board.read():
        log = events.of_card(board.db, card.id)
        teller = _Teller(card, runs.of_card(board.db, card.id))
        calls = events.tool_calls_of(board.db, card.id)
    for event, following in zip_longest(log, log[1:]):
        teller.hear(event, following, calls.get(event.id, []))
    return teller.story


def finished_by(board: Board, batch: list[Event]) -> Iterator[CardTraces]:
    """The part of each card's story that these events finish."""
    ids = {event.id for event in batch}
    for card_id in dict.fromkeys(event.card_id for event in batch if event.kind not in _CHATTER):
        if card_id and (card := cards.get(board.db, card_id)):
            whole = build_traces(board, card)
            moves = [move for move in whole.transitions if move.event.id in ids]
            yield CardTraces(card, [span for span in whole.spans if span.event_id in ids], moves)


class _Teller:
    def __init__(self, card: Card, of_card: list[Run]) -> None:
        self.story = CardTraces(card)
        self._runs = {run.id: run for run in of_card}
        self._work: SpanIds | None = None  # what happens between runs goes in the last work's trace
        self._latest: SpanIds | None = None
        self._claims: dict[int | None, Event] = {}
        self._spawning: Event | None = None
        self._turns: dict[int | None, Turn] = {}
        self._landing: Event | None = None
        self._checking_from = 0
        self._created = self._ready = card.created_at * 10**9

    def hear(self, event: Event, following: Event | None, calls: list[ToolCall]) -> None:
        payload, told = event.payload or {}, len(self.story.spans)
        self._follow_run(event, calls)
        if shape := spans.SHAPES.get(event.kind):
            self._mark(shape, event)
        if payload.get("to_status") == "blocked" and event.kind != "blocked":
            self._block(event, following)
        self._follow_landing(event, following)
        if event.kind == "created":
            self._created = self._ready = moment(event)
        if "to_status" in payload:
            made = self.story.spans[told:]
            place = made[0].place if made else self._root(event)
            self.story.transitions.append(Transition(event, place))
            if payload["to_status"] == "ready":
                self._ready = moment(event)

    def _follow_run(self, event: Event, calls: list[ToolCall]) -> None:
        run = self._runs.get(event.run_id or 0)
        if run is None:
            return
        if event.kind in ("claimed", f"{run.purpose}_started"):
            self._claim(event, run)
        if event.kind in ("turn_ended", "goal_turn", "worker_exited") and run.id in self._turns:
            self.story.spans += self._turns.pop(run.id).spans(event, calls)
        if event.kind == "goal_turn":
            self._spawning = event
        if event.kind == "spawned":
            _since(self._add(spans.SPAWN, event), self._spawning)
            self._turns[run.id] = Turn(_root_of(run), event)
        if event.kind == "worker_exited":
            self._exit(event)

    def _claim(self, event: Event, run: Run) -> None:
        span = spans.shaped(spans.CLAIM, event, _root_of(run), None)
        span.facts["purpose"] = run.purpose
        span.follows, self._latest = self._latest, span.place
        if run.purpose == "work":
            self._work = span.place
            span.facts["wait_seconds"] = _seconds(self._ready, event)
        self._claims[run.id] = self._spawning = event
        self.story.spans.append(span)

    def _exit(self, event: Event) -> None:
        span = self._add(spans.EXIT, event)
        if span.facts.get("outcome") in _CRASHES or span.facts.get("exit_kind") in _BAD_EXITS:
            span.status = "error"
        if claimed := self._claims.get(event.run_id):
            span.facts["run_seconds"] = _seconds(moment(claimed), event)

    def _mark(self, shape: Shape, event: Event) -> None:
        """What a worker does itself goes under its turn."""
        turn = self._turns.get(event.run_id) if event.actor == event.lane else None
        span = self._add(shape, event, turn.place if turn else None)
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
            self._checking_from = moment(event)
        if event.kind == "check_finished":
            self._check(event, payload)
        # The checker speaks in the transaction that lands the card, and logs only a yes.
        is_unverified = event.kind == "landed" and not (following and following.kind == "verified")
        if event.kind == "verified" or is_unverified:
            span = self._add(spans.VERDICT, event)
            span.facts["verified"] = not is_unverified
            if not is_unverified:
                span.facts["seconds_to_verified"] = _seconds(self._created, event)

    def _check(self, event: Event, payload: dict[str, float]) -> None:
        """A trial's results are logged together, so they are laid end to end from its start."""
        landing = self._landing_place(self._landing) if self._landing else None
        span = self._add(spans.CHECK, event, landing)
        span.status = "ok" if span.facts["result"] == "pass" else "error"
        length = int(payload["seconds"] * 1e9)
        span.start_ns = min(self._checking_from or span.end_ns, span.end_ns - length)
        span.end_ns = self._checking_from = span.start_ns + length

    def _land(self, event: Event, entered: Event) -> None:
        span = self._add(spans.LAND, event)
        span.place, self._landing = self._landing_place(entered), None
        span.facts["outcome"] = event.kind
        span.status = "error" if event.kind in ("sent_back", "blocked") else "ok"
        _since(span, entered)

    def _landing_place(self, entered: Event) -> SpanIds:
        assert self._work  # the completion before it has begun a trace
        return within(self._work, entered.id, "landing")

    def _add(self, shape: Shape, event: Event, parent: SpanIds | None = None) -> Span:
        if parent := parent or self._root(event):
            span = spans.shaped(shape, event, within(parent, event.id, shape.name), parent.span_id)
            self._work = self._work or parent
        else:  # nobody claimed the card, so what a person did to it is the root
            digest = sha256(f"{event.card_id} {event.id} {moment(event)}".encode()).hexdigest()
            self._work = SpanIds(digest[:32], digest[32:48], event.run_id, event.lane)
            span = spans.shaped(shape, event, self._work, None)
        self.story.spans.append(span)
        return span

    def _root(self, event: Event) -> SpanIds | None:
        run = self._runs.get(event.run_id or 0)
        was_claimed = run is not None and run.lease_seconds > 0
        return _root_of(run) if run and was_claimed else self._work


def _root_of(run: Run) -> SpanIds:
    _, trace_id, span_id, _ = run.trace_parent.split("-")
    return SpanIds(trace_id, span_id, run.id, run.lane)


def _since(span: Span, began: Event | None) -> None:
    if began:
        span.start_ns = min(moment(began), span.end_ns)


def _seconds(since_ns: int, event: Event) -> float:
    """Never negative, though the clock may have been set back."""
    return max(moment(event) - since_ns, 0) / 1e9
