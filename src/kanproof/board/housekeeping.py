"""Freeing space. Only what the board made is deleted, and never unlanded work."""

from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.board.runs import workspaces
from kanproof.board.travel import clearing
from kanproof.model.actors import PERSON
from kanproof.model.cards import FINISHED, Card
from kanproof.repo.files import remove_path
from kanproof.store import cards, events, runs, sinks

Days = Annotated[int, Meta(ge=0, le=36_500)]
_DAY = 86400


class Collect(Request, kw_only=True):
    event_retention_days: Days = 30
    log_retention_days: Days = 30


class Collected(Reply, kw_only=True):
    workspaces: int = 0
    events: int = 0
    logs: int = 0
    warnings: list[str] = []


@operation("gc", PERSON)
def gc(board: Board, request: Collect) -> Collected:
    """Drop finished cards' old events and logs, and workspaces that are landed or archived."""
    removed, now = Collected(), board.clock()
    undelivered: set[str] = set()
    finished = [card.id for status in FINISHED for card in cards.search(board.db, status=status)]
    for card_id in finished:
        with board.write():
            card = cards.get(board.db, card_id)
            if card is None or card.status not in FINISHED or runs.live_of_card(board.db, card_id):
                continue
            before = int(now) + 1 - request.event_retention_days * _DAY
            if behind := sinks.awaiting(board.db, card_id):
                undelivered.update(behind)
            else:
                removed.events += events.prune(board.db, card_id, before)
        for log in board.places.logs(card_id).glob("*.log"):
            with suppress(FileNotFoundError):  # another `gc` came first
                if log.stat().st_mtime < now - request.log_retention_days * _DAY:
                    log.unlink()
                    removed.logs += 1
        if card.status == "archived" or card.landed_commit:
            removed.workspaces += workspaces.remove(board, card)
            if card.is_code and (path := board.places.workspaces / card_id).exists():
                removed.warnings.append(
                    f"{path} is kept, as it may hold work that cannot be pinned, such as a stash "
                    "or another branch. Take what you need, and delete the folder."
                )
    removed.logs += clearing.sweep(board, logs_before=now - request.log_retention_days * _DAY)
    removed.warnings += [
        f"Old events are kept until {sink} has been sent them. `kanproof dispatch` sends them; "
        f"`kanproof notify-unsubscribe {sink}` gives them up."
        for sink in sorted(undelivered)
    ]
    return removed


def remove_files(board: Board, card: Card) -> None:
    workspaces.remove(board, card)
    clearing.release(board, card.id, None)
    remove_path(board.places.logs(card.id))
    remove_path(board.places.attachments(card.id))
