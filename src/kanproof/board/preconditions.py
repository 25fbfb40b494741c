"""What any write may ask for: to happen only once, and only if nothing newer is in its way.

Every change logs an event inside its transaction, so checking there covers every operation.
"""

from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from kanproof.board.context import Board
from kanproof.model.cards import Event, Size
from kanproof.model.errors import AlreadyDone, Outdated
from kanproof.store import events, memos

_ONCE = "Any unique text. A repeat changes nothing, and is refused as `already_done`."
_SEEN = "The `version` that you read. A move after a newer move, or an edit of a field that has "
_SEEN += "been edited since, is refused as `outdated`."


class Preconditions(Struct, kw_only=True):
    request_id: Annotated[str, Meta(pattern=r"^[!-~]{1,128}$", description=_ONCE)] | None = None
    if_version: Annotated[Size, Meta(description=_SEEN)] | None = None


class _Done(Struct):
    digest: str  # of its arguments
    card_id: str | None


_REQUESTS = memos.Memo("request", _Done)


def guarded(board: Board, asked: Preconditions, name: str, arguments: Mapping[str, Any]) -> Board:
    """Return a board for this one request, which refuses to break what was `asked`."""
    request = _REQUESTS.of(asked.request_id) if asked.request_id else None
    digest = sha256(msgspec.json.encode([name, arguments], order="sorted")).hexdigest()
    newer: list[Event] | None = None

    def check_is_first() -> None:
        if request and (done := request.get(board.db)):
            is_same, card = done.digest == digest, f" ({done.card_id})" if done.card_id else ""
            rest = "so it was not repeated" if is_same else "without what you have changed since"
            message = f"An earlier try has already done this{card}, {rest}."
            raise AlreadyDone(message, is_same=is_same, task_id=done.card_id)

    def check(event: Event) -> None:
        nonlocal newer
        if newer is None:  # later events are this request's own
            check_is_first()
            if request:
                request.put(board.db, _Done(digest, event.card_id))
            newer = _events_since(board, asked.if_version, arguments.get("task_id"))
        for other in newer:
            if other.card_id == event.card_id and (both := _changed(other) & _changed(event)):
                raise Outdated(
                    f"{other.actor} has changed its {' and '.join(sorted(both))} since you looked, "
                    "so nothing was done. Look again first."
                )

    check_is_first()  # as the operation might refuse a repeat for some other reason
    own = board.acting_as(board.actor)
    own.check_event = check
    return own


def _events_since(board: Board, version: int | None, reference: str | None) -> list[Event]:
    if version is None:
        return []
    return events.since(board.db, board.card(reference).id if reference else None, version)[::-1]


def _changed(event: Event) -> set[str]:
    payload = event.payload or {}
    changed = {"status"} if "to_status" in payload else set()
    match event.kind:
        case "edited":
            changed.update(payload.get("fields", ()))
        case "specified":
            changed |= {"title", "body"}
        case "assigned":
            changed.add("assignee")
        case "job_updated":
            changed.add(f"job {payload['job_id']}")
    return changed
