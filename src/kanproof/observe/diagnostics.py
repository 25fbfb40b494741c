"""Cards that are in trouble, each with the command that fixes it. The kinds are Hermes's."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from msgspec import Struct

from kanproof.board import next_actions
from kanproof.board.context import Board
from kanproof.board.gates import artifacts
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import Card, Event
from kanproof.model.events import COMPLETIONS, FAILURES, EventKind
from kanproof.model.limits import format_duration
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Run
from kanproof.model.text import count_of, one_line
from kanproof.store import cards, events, runs

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

STRANDED_SECONDS = 30 * 60
LONG_BLOCKED_SECONDS = 24 * 3600
CYCLES = 3


class Action(Struct, kw_only=True):
    kind: str = "cli_hint"
    label: str
    payload: dict[str, str]
    suggested: bool


class Diagnostic(Struct, kw_only=True):
    kind: str
    severity: Severity
    title: str
    detail: str
    actions: list[Action]
    first_seen_at: int
    last_seen_at: int
    count: int
    run_id: int | None
    data: dict[str, Any]


class Diagnosed(Struct, kw_only=True):
    task_id: str
    title: str
    status: str
    assignee: str | None
    diagnostics: list[Diagnostic]


def diagnose(
    board: Board, card_id: str | None = None, least: Severity = "warning"
) -> list[Diagnosed]:
    """The worst come first."""
    found, wanted = [], SEVERITIES[SEVERITIES.index(least) :]
    with board.read():
        reasons = WaitReasons(board)
        # While runs go on, a card that only waits its turn is not stranded.
        is_idle = all(_is_lost(board, run) for run in runs.live(board.db))
        listed = (
            cards.search(board.db, order="created") if card_id is None else [board.card(card_id)]
        )
        for card in listed:
            if card.status in ("cancelled", "archived"):
                continue
            examined = _CardDiagnosis(board, card, reasons).findings(is_idle)
            if findings := sorted((f for f in examined if f.severity in wanted), key=_rank):
                shown = {name: getattr(card, name) for name in ("title", "status", "assignee")}
                found.append(Diagnosed(task_id=card.id, diagnostics=findings, **shown))
    return sorted(found, key=lambda each: _rank(each.diagnostics[0]))


def _rank(finding: Diagnostic) -> int:
    return -SEVERITIES.index(finding.severity)


def _is_lost(board: Board, run: Run) -> bool:
    """As after a reboot: nothing renews its lease, and no dispatcher has come to end it."""
    return board.now() - run.lease_expires_at >= STRANDED_SECONDS


def _cause(event: Event) -> str | None:
    payload = event.payload or {}
    return payload.get("error") or payload.get("reason") or payload.get("feedback")


class _CardDiagnosis:
    def __init__(self, board: Board, card: Card, reasons: WaitReasons) -> None:
        self._board, self._card, self._reasons = board, card, reasons
        self._log = events.of_card(board.db, card.id)
        moves = [e for e in self._log if e.kind == "created" or "to_status" in (e.payload or {})]
        self._entered = moves[-1:]  # the event that gave it its status, unless gc has dropped it
        self._waited = board.now() - (moves[-1].created_at if moves else card.updated_at)

    def findings(self, is_board_idle: bool) -> Iterator[Diagnostic]:
        yield from self._named_phantoms()
        if self._card.status != "done":
            yield from self._stranded(is_board_idle)
            yield from self._long_blocked()
            yield from self._cycling()
            yield from self._failing()
            yield from self._claimed_phantoms()

    def _stranded(self, is_board_idle: bool) -> Iterator[Diagnostic]:
        card = self._card
        kind, title = f"stranded_in_{card.status}", f"Stranded in {card.status}"
        if card.current_run_id:
            if _is_lost(self._board, runs.get(self._board.db, card.current_run_id)):
                why = f"Run {card.current_run_id} has gone silent, and no dispatcher has ended it."
                yield self._long_wait(kind, "error", title, ["run"], why)
        elif card.status in ("ready", "todo", "qc_review", "landing"):
            if action := next_actions.next_action(self._board, card, self._reasons):
                if action.kind != "review":
                    yield self._long_wait(kind, "error", title, action.commands)
            elif is_board_idle and self._waited >= STRANDED_SECONDS and self._could_move():
                yield self._long_wait(kind, "warning", title, ["run"])

    def _could_move(self) -> bool:
        card = self._card
        return card.status != "todo" and not (card.status == "ready" and self._reasons.fault(card))

    def _long_blocked(self) -> Iterator[Diagnostic]:
        status, is_long = self._card.status, self._waited >= LONG_BLOCKED_SECONDS
        if status in ("blocked", "qc_review") and is_long and (commands := self._next_commands()):
            title = "It has waited for a person"
            yield self._long_wait(f"stuck_in_{status}", "warning", title, commands)

    def _cycling(self) -> Iterator[Diagnostic]:
        commands = [f"show {self._card.id}", f"edit {self._card.id} --body 'A CLEARER BRIEF'"]
        blocks = [e for e in self._since("reopened") if e.kind == "blocked"]
        if len(blocks) >= CYCLES:
            title, why = f"Blocked {len(blocks)} times", _cause(blocks[-1])
            yield self._finding("block_unblock_cycling", "warning", title, blocks, commands, why)
        returns = [e for e in self._since("reopened") if e.kind in ("sent_back", "qc_rejected")]
        if len(returns) >= CYCLES:
            title, why = f"Its work has been sent back {len(returns)} times", _cause(returns[-1])
            yield self._finding("rework_cycling", "warning", title, returns, commands, why)

    def _failing(self) -> Iterator[Diagnostic]:
        """An unblock forgives the failures, but it does not show that their cause has gone."""
        card, recent = (
            self._card,
            self._since(*COMPLETIONS, "blocked", "qc_approved", "qc_rejected"),
        )
        failures = [e for e in recent if e.kind in FAILURES]
        if len(failures) >= DEFAULT_FAILURE_LIMIT:
            all_crashed = all(event.kind == "crashed" for event in failures)
            yield self._finding(
                "repeated_crashes" if all_crashed else "repeated_failures",
                "critical" if len(failures) >= 2 * DEFAULT_FAILURE_LIMIT else "error",
                f"{len(failures)} runs in a row have failed",
                failures,
                self._next_commands() or [f"log {card.id}", f"reassign {card.id} LANE"],
                _cause(failures[-1]),
            )

    def _claimed_phantoms(self) -> Iterator[Diagnostic]:
        if refusals := [e for e in self._since(*COMPLETIONS) if e.kind == artifacts.REFUSED_EVENT]:
            phantoms = (refusals[-1].payload or {})["phantom_artifacts"]
            named = ", ".join(f"{phantom['kind']} {phantom['id']}" for phantom in phantoms)
            yield self._finding(
                "hallucinated_cards",
                "error",
                f"{count_of(len(refusals), 'completion')} claimed what does not exist",
                refusals,
                self._next_commands() or [f"log {self._card.id}"],
                f"It claimed {named}.",
                phantom_ids=[phantom["id"] for phantom in phantoms],
            )

    def _named_phantoms(self) -> Iterator[Diagnostic]:
        since = self._since(*COMPLETIONS, "edited")
        if flags := [e for e in since if e.kind == "suspected_hallucinated_references"]:
            named = (flags[-1].payload or {})["phantom_refs"]
            yield self._finding(
                "prose_phantom_refs",
                "warning",
                "Its summary names cards that do not exist",
                flags,
                [f"edit {self._card.id} --summary 'WHAT WAS REALLY DONE'"],
                f"It names {', '.join(named)}.",
                phantom_refs=named,
            )

    def _since(self, *kinds: EventKind) -> list[Event]:
        """The events after the last of these kinds."""
        ends = (at + 1 for at, event in enumerate(self._log) if event.kind in kinds)
        return self._log[max(ends, default=0) :]

    def _next_commands(self) -> list[str]:
        action = next_actions.next_action(self._board, self._card, self._reasons)
        return action.commands if action else []

    def _long_wait(
        self, kind: str, severity: Severity, title: str, commands: list[str], why: str | None = None
    ) -> Diagnostic:
        title = f"{title} for {format_duration(self._waited)}"
        return self._finding(
            kind, severity, title, self._entered, commands, why, age_seconds=self._waited
        )

    def _finding(
        self,
        kind: str,
        severity: Severity,
        title: str,
        causes: list[Event],
        commands: list[str],
        detail: str | None,
        **data: Any,
    ) -> Diagnostic:
        times = [event.created_at for event in causes] or [self._card.updated_at]
        typed = [f"kanproof {command}" for command in commands]
        return Diagnostic(
            kind=kind,
            severity=severity,
            title=title,
            detail=one_line(detail or self._reasons.of(self._card) or "", 500),
            actions=[
                Action(label=line, payload={"command": line}, suggested=place == 0)
                for place, line in enumerate(typed)
            ],
            first_seen_at=times[0],
            last_seen_at=times[-1],
            count=len(times),
            run_id=causes[-1].run_id if causes else None,
            data=data,
        )
