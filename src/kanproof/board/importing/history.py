"""A card's runs, events and comments, as records of ours. The ids are still Hermes's."""

from hashlib import sha256
from typing import Any, get_args

import msgspec
from msgspec import Struct

from kanproof.board.cards.routing import lane_name
from kanproof.board.gates.claims import REFUSED_EVENT
from kanproof.board.importing.rows import Row
from kanproof.model.cards import Card, Comment, Event
from kanproof.model.imports import HERMES_HISTORY
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.runs import Outcome, Run

_OUTCOMES: dict[str | None, Outcome] = {outcome: outcome for outcome in get_args(Outcome)}
_NEAREST_OUTCOMES: dict[str | None, Outcome] = {
    "done": "completed",
    "gave_up": "spawn_failed",
    "review_requested": "completed",
    "changes_requested": "reviewed",
}
_OLD_KINDS = {"ready": "promoted", "priority": "reprioritized", "spawn_auto_blocked": "gave_up"}
_KINDS = {
    *("created", "assigned", "linked", "unlinked", "commented", "attached", "attachment_removed"),
    *("promoted", "promoted_manual", "archived", "claimed", "claim_rejected", "claim_extended"),
    *("spawned", "heartbeat", "completed", REFUSED_EVENT, "suspected_hallucinated_references"),
    *("edited", "blocked", "block_loop_detected", "dependency_wait", "scheduled", "unblocked"),
    *("crashed", "protocol_violation", "rate_limited", "timed_out", "spawn_failed", "gave_up"),
    *("reclaimed", "reclaim_deferred", "stale", "respawn_guarded", "tip_scratch_workspace"),
    *("specified", "decomposed", "status", "reprioritized", "review_requested", "reconciled"),
}


class _Relied(Struct):
    """The keys of a payload whose type our readers rely on."""

    reason: str | None = None
    error: str | None = None
    summary: str | None = None
    feedback: str | None = None
    phantom_cards: list[str] = []
    phantom_refs: list[str] = []


# These mean something to our readers that they did not mean to Hermes.
_OURS = {
    *("from_status", "to_status", "seconds"),
    *("phantom_artifacts", "dropped_claims", "advisory_artifacts"),
}


def run_from(row: Row, card: Card, now: int) -> Run:
    """One that Hermes left open is closed: its worker cannot reach this board."""
    number, status, said = row.number("id", most=2**62), row.text("status"), row.text("outcome")
    started, ended = row.moment("started_at") or card.created_at, row.moment("ended_at")
    error, outcome = row.text("error", NOTE_BYTES), _OUTCOMES.get(said or status)
    if ended is None and said is None:
        outcome, ended = "reclaimed", max(now, started)
        error = error or "It was still open in Hermes when the card was imported."
    elif outcome is None:
        outcome = _NEAREST_OUTCOMES.get(said or status, "reclaimed")
        row.warn(f"A run's outcome '{said or status}' is recorded as '{outcome}'.")
    digest = sha256(repr((card.id, number, started)).encode()).hexdigest()
    run = Run(
        id=number or 0,
        card_id=card.id,
        lane=lane_name(row.text("profile")),
        host=(row.text("claim_lock") or "").rpartition(":")[0],
        trace_parent=f"00-{digest[:32]}-{digest[32:48]}-01",
        max_runtime_seconds=row.number("max_runtime_seconds"),
        lease_seconds=0,
        lease_expires_at=row.moment("claim_expires") or started,
        started_at=started,
        last_heartbeat_at=row.moment("last_heartbeat_at"),
        worker_pid=row.number("worker_pid"),
        ended_at=ended or started,
        reported=True,
        outcome=outcome,
        summary=row.text("summary", NOTE_BYTES),
        metadata=row.mapping("metadata"),
        error=error,
    )
    row.warn_of_rest()
    return run


def event_from(row: Row, card: Card) -> Event:
    kind = row.text("kind") or "unnamed"
    kind = _OLD_KINDS.get(kind, kind)
    if kind not in _KINDS:  # or it could pass for one of ours, such as `verified`
        row.warn(f"Its events of the unknown kind '{kind}' are named 'hermes_{kind}'.")
        kind = f"hermes_{kind}"
    event = Event(
        id=row.number("id", most=2**62) or 0,
        card_id=card.id,
        run_id=row.number("run_id", most=2**62),
        lane=None,
        kind=kind,
        actor=HERMES_HISTORY,
        payload=_payload(kind, row),
        created_at=row.moment("created_at") or card.created_at,
    )
    row.warn_of_rest()
    return event


def _payload(kind: str, row: Row) -> dict[str, Any] | None:
    payload = row.mapping("payload") or {}
    if not _is_readable(payload):
        row.warn("An event's payload is not as Hermes writes it, so it is kept under `raw`.")
        payload = {"raw": payload}
    if kind == REFUSED_EVENT:
        payload["phantom_artifacts"] = [
            {"kind": "card", "id": phantom} for phantom in payload.get("phantom_cards", ())
        ]
    if kind == "suspected_hallucinated_references":
        payload.setdefault("phantom_refs", [])
    return payload or None


def _is_readable(payload: dict[str, Any]) -> bool:
    try:
        msgspec.convert(payload, _Relied)
    except msgspec.ValidationError:
        return False
    return _OURS.isdisjoint(payload)


def comment_from(row: Row, card: Card) -> Comment:
    comment = Comment(
        id=row.number("id", most=2**62) or 0,
        card_id=card.id,
        author=row.text("author") or "unknown",
        body=row.text("body", NOTE_BYTES) or "",
        created_at=row.moment("created_at") or card.created_at,
    )
    row.warn_of_rest()
    return comment
