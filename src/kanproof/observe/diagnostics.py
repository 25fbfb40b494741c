"""Cards that are in trouble, each with the command that mends it. The kinds are Hermes's."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from msgspec import Struct

from kanproof.board import next_actions
from kanproof.board.context import Board
from kanproof.board.gates import artifacts
from kanproof.board.wait_reasons import WaitReasons
from kanproof.model.cards import Card, Event
from kanproof.model.limits import format_duration
from kanproof.model.runs import DEFAULT_FAILURE_LIMIT, Run
from kanproof.model.text import count_of, one_line
from kanproof.store import cards, events, runs

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)

STRANDED_SECONDS = 30 * 60
LONG_BLOCKED_SECONDS = 24 * 3600
CYCLES = 3
_FAILURES = ("crashed", "protocol_violation", "timed_out", "spawn_failed", "stale")
_COMPLETIONS = ("completed", "completed_awaiting_qc")
_TURNS_BACK = ("sent_back", "qc_rejected")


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
        reasons, is_idle = WaitReasons(board), _is_idle(board)
        listed = (
            cards.search(board.db, order="created") if card_id is None else [board.card(card_id)]
        )
        for card in listed:
            examined = _Examination(board, card, reasons, is_idle).findings()
            if findings := sorted((f for f in examined if f.severity in wanted), key=_rank):
                shown = {name: getattr(card, name) for name in ("title", "status", "assignee")}
                found.append(Diagnosed(task_id=card.id, diagnostics=findings, **shown))
    return sorted(found, key=lambda each: _rank(each.diagnostics[0]))


def _rank(finding: Diagnostic) -> int:
    return -SEVERITIES.index(finding.severity)


def _is_idle(board: Board) -> bool:
    """While runs go on, a card that only waits its turn is not stranded, however long it waits."""
    return all(_is_lost(board, run) for run in runs.live(board.db))


def _is_lost(board: Board, run: Run) -> bool:
    """As after a reboot: nothing renews its lease, and no dispatcher has come to end it."""
    return board.now() - run.lease_expires_at >= STRANDED_SECONDS


def _words_of(event: Event) -> str | None:
    payload = event.payload or {}
    words: str | None = payload.get("error") or payload.get("reason") or payload.get("feedback")
    return words


class _Examination:
    def __init__(self, board: Board, card: Card, reasons: WaitReasons, is_idle: bool) -> None:
        self._board, self._card, self._reasons, self._is_idle = board, card, reasons, is_idle
        self._log = events.of_card(board.db, card.id)

    def findings(self) -> Iterator[Diagnostic]:
        if self._card.status in ("cancelled", "archived"):
            return
        yield from self._named_phantoms()
        if self._card.status != "done":
            yield from self._stranded()
            yield from self._lost()
            yield from self._long_blocked()
            yield from self._cycling()
            yield from self._failing()
            yield from self._claimed_phantoms()

    def _stranded(self) -> Iterator[Diagnostic]:
        card, (entered, waited) = self._card, self._stay()
        if card.status not in ("ready", "todo", "qc_review", "landing") or card.current_run_id:
            return
        need = next_actions.next_action(self._board, card, self._reasons)
        is_unattended = card.status != "todo" and self._is_idle and waited >= STRANDED_SECONDS
        if need and need.kind == "review":
            return
        if need or (is_unattended and not (card.status == "ready" and self._reasons.fault(card))):
            title = f"Stranded in {card.status} for {format_duration(waited)}"
            severity: Severity = "error" if need else "warning"
            commands = need.commands if need else ["run"]
            kind = f"stranded_in_{card.status}"
            yield self._finding(kind, severity, title, entered, commands, age_seconds=waited)

    def _lost(self) -> Iterator[Diagnostic]:
        card, (entered, waited) = self._card, self._stay()
        run = runs.get(self._board.db, card.current_run_id) if card.current_run_id else None
        if run and _is_lost(self._board, run):
            yield self._finding(
                f"stranded_in_{card.status}",
                "error",
                f"Stranded in {card.status} for {format_duration(waited)}",
                entered,
                ["run"],
                detail=f"Run {run.id} has gone silent, and no dispatcher has ended it.",
                age_seconds=waited,
            )

    def _long_blocked(self) -> Iterator[Diagnostic]:
        status, (entered, waited) = self._card.status, self._stay()
        if status in ("blocked", "qc_review") and waited >= LONG_BLOCKED_SECONDS:
            title = f"It has waited for a person for {format_duration(waited)}"
            if commands := self._needed():
                kind = f"stuck_in_{status}"
                yield self._finding(kind, "warning", title, entered, commands, age_seconds=waited)

    def _cycling(self) -> Iterator[Diagnostic]:
        commands = [f"show {self._card.id}", f"edit {self._card.id} --body 'A CLEARER BRIEF'"]
        blocks = [e for e in self._since("reopened") if e.kind == "blocked"]
        if len(blocks) >= CYCLES:
            title = f"Blocked {len(blocks)} times"
            yield self._finding("block_unblock_cycling", "warning", title, blocks, commands)
        returns = [e for e in self._since("reopened") if e.kind in _TURNS_BACK]
        if len(returns) >= CYCLES:
            title = f"Its work has been sent back {len(returns)} times"
            yield self._finding("rework_cycling", "warning", title, returns, commands)

    def _failing(self) -> Iterator[Diagnostic]:
        """An unblock forgives the failures, but it does not show that their cause has gone."""
        card, successes = self._card, (*_COMPLETIONS, "blocked", "qc_approved", "qc_rejected")
        failures = [e for e in self._since(*successes) if e.kind in _FAILURES]
        if len(failures) >= DEFAULT_FAILURE_LIMIT:
            all_crashed = all(event.kind == "crashed" for event in failures)
            yield self._finding(
                "repeated_crashes" if all_crashed else "repeated_failures",
                "critical" if len(failures) >= 2 * DEFAULT_FAILURE_LIMIT else "error",
                f"{len(failures)} runs in a row have failed",
                failures,
                self._needed() or [f"log {card.id}", f"reassign {card.id} LANE"],
            )

    def _claimed_phantoms(self) -> Iterator[Diagnostic]:
        if refusals := [e for e in self._since(*_COMPLETIONS) if e.kind == artifacts.REFUSED_EVENT]:
            phantoms = (refusals[-1].payload or {})["phantom_artifacts"]
            named = ", ".join(f"{phantom['kind']} {phantom['id']}" for phantom in phantoms)
            yield self._finding(
                "hallucinated_cards",
                "error",
                f"{count_of(len(refusals), 'completion')} claimed what does not exist",
                refusals,
                self._needed() or [f"log {self._card.id}"],
                detail=f"It claimed {named}.",
                phantom_ids=[phantom["id"] for phantom in phantoms],
            )

    def _named_phantoms(self) -> Iterator[Diagnostic]:
        since = self._since(*_COMPLETIONS, "edited")
        if flags := [e for e in since if e.kind == "suspected_hallucinated_references"]:
            named = (flags[-1].payload or {})["phantom_refs"]
            yield self._finding(
                "prose_phantom_refs",
                "warning",
                "Its summary names cards that do not exist",
                flags,
                [f"edit {self._card.id} --summary 'WHAT WAS REALLY DONE'"],
                detail=f"It names {', '.join(named)}.",
                phantom_refs=named,
            )

    def _since(self, *kinds: str) -> list[Event]:
        """The events after the last of these kinds."""
        ends = (at + 1 for at, event in enumerate(self._log) if event.kind in kinds)
        return self._log[max(ends, default=0) :]

    def _stay(self) -> tuple[list[Event], int]:
        """The event that gave the card its status, if it is kept, and the seconds since."""
        moves = [e for e in self._log if e.kind == "created" or "to_status" in (e.payload or {})]
        since = moves[-1].created_at if moves else self._card.updated_at
        return moves[-1:], self._board.now() - since

    def _needed(self) -> list[str]:
        need = next_actions.next_action(self._board, self._card, self._reasons)
        return need.commands if need else []

    def _finding(
        self,
        kind: str,
        severity: Severity,
        title: str,
        signs: list[Event],
        commands: list[str],
        detail: str | None = None,
        **data: Any,
    ) -> Diagnostic:
        times = [event.created_at for event in signs] or [self._card.updated_at]
        # The event that began a stay tells how the card came there, and not why it is still there.
        said = _words_of(signs[-1]) if signs and "age_seconds" not in data else None
        typed = [f"kanproof {command}" for command in commands]
        return Diagnostic(
            kind=kind,
            severity=severity,
            title=title,
            detail=one_line(detail or said or self._reasons.of(self._card) or "", 500),
            actions=[
                Action(label=line, payload={"command": line}, suggested=place == 0)
                for place, line in enumerate(typed)
            ],
            first_seen_at=times[0],
            last_seen_at=times[-1],
            count=len(times),
            run_id=signs[-1].run_id if signs else None,
            data=data,
        )
