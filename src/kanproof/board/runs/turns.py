"""What happens within a run: its agent's turns, its goal, and edits delegated to Codex.

Each is recorded as an event that only the board writes.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from kanproof.board import notes, transitions
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.errors import Forbidden
from kanproof.model.events import EventKind
from kanproof.model.evidence import Review
from kanproof.model.runs import Run, Usage, WorkerExit
from kanproof.store import events, runs

_REFUSED: EventKind = "hosts_refused"
_ENDED: EventKind = "turn_ended"

KEY: EventKind = "codex_lane"  # the event's kind, and the key in a run's metadata
LONGEST_WAIT = 50  # some clients give up on a tool after a minute

Mode = Literal["exec", "goal"]
Result = Literal["running", "ready", "accepted", "rejected", "cancelled", "timed_out", "failed"]
UNSETTLED: tuple[Result, ...] = ("running", "ready")


def note_end(board: Board, run: Run, turn: int, ended: WorkerExit) -> None:
    """Record a turn's own usage, since the run's also counts its judge and Codex."""
    if ended.conversation_id or ended.usage or ended.tool_calls:
        with board.write():
            facts = {"conversation_id": ended.conversation_id, "usage": ended.usage}
            board.emit(_ENDED, board.card(run.card_id), run=run, turn=turn, **facts)
            events.attach_tool_calls(board.db, ended.tool_calls)
    if ended.refused_hosts:
        _name_refused_hosts(board, run, ended.refused_hosts)


def _name_refused_hosts(board: Board, run: Run, refused: tuple[str, ...]) -> None:
    """Each is named once on a card, however many runs meet it."""
    from kanproof.sandbox.policy import refusal_advice

    earlier = (event.payload or {} for event in events.of_kind(board.db, run.card_id, _REFUSED))
    named = {
        host for payload in earlier if payload["lane"] == run.lane for host in payload["hosts"]
    }
    if new := [host for host in refused if host not in named]:
        with board.write():
            card = board.card(run.card_id)
            board.emit(_REFUSED, card, run=run, lane=run.lane, hosts=new)
            notes.add_comment(board, card, refusal_advice(new, f"[lanes.{run.lane}]"))


def last_conversation(board: Board, run: Run) -> tuple[str | None, Usage | None]:
    """Return this lane's last conversation in work on the card, and its total usage."""
    own = {
        earlier.id
        for earlier in runs.of_card(board.db, run.card_id)
        if (earlier.lane, earlier.purpose) == (run.lane, "work")
    }
    recorded = [
        e.payload or {} for e in events.of_kind(board.db, run.card_id, _ENDED) if e.run_id in own
    ]
    latest = next(
        (turn["conversation_id"] for turn in recorded[::-1] if turn["conversation_id"]), None
    )
    used = [
        turn["usage"] for turn in recorded if turn["conversation_id"] == latest and turn["usage"]
    ]
    return latest, Usage.total(msgspec.convert(used, list[Usage])) if latest else None


def note_next(board: Board, run: Run, turn: int, max_turns: int, unmet: str) -> None:
    with board.write():
        facts = {"turn": turn, "max_turns": max_turns, "unmet": notes.preview(unmet)}
        board.emit("goal_turn", board.card(run.card_id), run=run, **facts)


def note_verdict(board: Board, review: Review) -> None:
    with board.write():
        board.emit("goal_reviewed", board.card(None), **msgspec.structs.asdict(review))


def abandon_goal(board: Board, run: Run, why: str, detail: str = "") -> None:
    """Block the card, unless its run has ended meanwhile. Its workspace keeps the work."""
    with board.write():
        card = board.card(run.card_id)
        if card.current_run_id != run.id:
            return
        reason = notes.as_reason(f"{why} {notes.preview(detail) or ''}")
        notes.add_comment(board, card, f"BLOCKED: {why}\n\n{detail}".strip())
        payload, ending = (
            {"reason": reason, "kind": None},
            transitions.RunOutcome("blocked", summary=reason),
        )
        transitions.move(
            board,
            card,
            "block",
            "blocked",
            "blocked",
            payload,
            ending=ending,
            reason=reason,
            needs_person=True,
        )


class Delegate(Request, kw_only=True):
    action: Literal["start", "status", "accept", "reject", "cancel"]
    prompt: Annotated[str, Meta(description="start: the edit to make.")] | None = None
    acceptance: Annotated[str, Meta(description="start: how to tell that it is done.")] | None = (
        None
    )
    paths: Annotated[list[str], Meta(description="start: globs of all that it may change.")] = []
    verify: Annotated[
        list[str], Meta(description="start: commands that must pass, beside the card's checks.")
    ] = []
    mode: Annotated[Mode, Meta(description="start: goal tries again until it passes.")] = "exec"
    max_turns: Annotated[int, Meta(ge=1, le=20, description="start: for goal; default 5.")] = 5
    timeout_seconds: Annotated[int, Meta(ge=1, le=86400, description="start: default 1800.")] = 1800
    wait_seconds: Annotated[
        int, Meta(ge=0, le=LONGEST_WAIT, description="status: how long to wait; default 30.")
    ] = 30
    reason: Annotated[str, Meta(description="reject: why.")] | None = None


class DelegationRecord(Struct, kw_only=True):
    """What became of one hand-over to Codex."""

    used: bool = True
    mode: Mode
    worktree: str
    branch: str
    result: Result = "running"
    accepted_commits: list[str] = []
    rejected_reason: str | None = None


class Delegated(Reply, kw_only=True):
    result: Result
    message: str
    branch: str
    turns: int
    files: list[str]
    diff: str | None
    checks_passed: list[str]
    accepted_commits: list[str]
    rejected_reason: str | None
    codex_output: str | None  # the end of its log: its own word, and no evidence


@operation(KEY, frozenset({"worker"}))
def codex_lane(board: Board, request: Delegate) -> Delegated:
    """Hand a bounded edit to Codex, which works in a checkout of its own. You keep the card.

    `start` returns at once. Ask for `status` until the result is not `running`. If it is `ready`,
    the board has vetted and tested the change: read the diff, then `accept` it onto your branch or
    `reject` it. `cancel` stops Codex.
    """
    raise Forbidden(
        "The Codex lane is only for a worker's run on a code card, where `codex` is installed. "
        "Make the edit yourself."
    )


def note_delegation(board: Board, record: DelegationRecord) -> None:
    with board.write():
        board.emit(KEY, board.card(None), **msgspec.structs.asdict(record))


def with_delegation_record(
    board: Board, card_id: str, run_id: int | None, metadata: dict[str, Any] | None
) -> dict[str, Any] | None:
    """Return an ending run's metadata, with the board's Codex record in place of any other."""
    recorded = [event for event in events.of_kind(board.db, card_id, KEY) if event.run_id == run_id]
    records = [msgspec.convert(event.payload, DelegationRecord) for event in recorded]
    own = metadata and {key: value for key, value in metadata.items() if key != KEY}
    if not records:
        return own
    attempts = sum(record.result == "running" for record in records)
    last = records[-1]
    last.accepted_commits = [commit for record in records for commit in record.accepted_commits]
    if last.result in UNSETTLED:
        last.result, last.rejected_reason = "cancelled", "The run ended before it was accepted."
    return (own or {}) | {KEY: msgspec.structs.asdict(last) | {"attempts": attempts}}
