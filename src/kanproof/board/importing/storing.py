"""Putting one arrival on the board, with its history and files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from kanproof.board.context import Board
from kanproof.board.importing import files
from kanproof.board.importing.arrivals import Arrival
from kanproof.board.importing.notes import Warn
from kanproof.board.importing.sources import SourceBoard, SourceCard
from kanproof.board.travel import logs
from kanproof.model.evidence import HandIn
from kanproof.repo.files import remove_path
from kanproof.store import attachments, cards, comments, events, evidence, imports, runs, seals
from kanproof.store.tables import Table

_TABLES = ("task_events", "task_runs", "task_comments", "task_attachments")  # as in HISTORY


class Storer:
    """Good for one transaction. It adds the logs that it writes to `written`."""

    def __init__(self, board: Board, origin: SourceBoard, written: list[Path]) -> None:
        self._board, self._origin, self._written = board, origin, written
        self._numberings = {
            table.name: imports.Numbering(board.db, table, _ids(origin, theirs))
            for table, theirs in zip(imports.HISTORY, _TABLES, strict=True)
        }

    def store(self, source: SourceCard, arrival: Arrival, warn: Warn) -> None:
        db, card = self._board.db, arrival.card
        self._vet_key(arrival, warn)
        if known := cards.get(db, card.id):
            card.rules_seal = seals.for_rules(card)
            cards.table.update(db, known, **asdict(card))
            remove_path(self._board.places.attachments(card.id))  # copies, made again on demand
        else:
            cards.insert(db, card)
        if card.completed_at is not None:
            seals.seal_done(db, card)
        self._store_history(arrival, warn)
        self._store_attachments(source, arrival, warn)
        self._store_log(source, arrival, warn)
        if arrival.is_on_offer:  # of nothing, but a review or an approval needs a hand-in
            offer = HandIn(run_id=arrival.runs[-1].id if arrival.runs else None)
            cards.update(db, card, hand_in_id=evidence.append(db, card.id, offer, card.updated_at))

    def finish(self) -> None:
        """Call this before the board numbers a row itself."""
        for table in imports.HISTORY:
            table.resume_numbering(self._board.db)

    def _vet_key(self, arrival: Arrival, warn: Warn) -> None:
        card, key = arrival.card, arrival.card.idempotency_key
        holder = key and card.status != "archived" and cards.by_idempotency_key(self._board.db, key)
        if holder and holder.id != card.id:
            give_up_key(arrival, warn)

    def _store_history(self, arrival: Arrival, warn: Warn) -> None:
        theirs = dict(zip((run.id for run in arrival.runs), arrival.runs, strict=True))
        self._number(runs.table, arrival.runs, warn)
        for event in arrival.events:
            run = theirs.get(event.run_id) if event.run_id else None
            event.run_id, event.lane = (run.id, run.lane) if run else (None, None)
            if run and event.kind == "claimed":
                run.lease_seconds = 1  # which is how a trace tells a claim from a mere hand-off
                event.payload = (event.payload or {}) | {"run_id": run.id}
        self._number(events.table, arrival.events, warn)
        self._number(comments.table, arrival.comments, warn)
        for run in arrival.runs:
            runs.table.insert_numbered(self._board.db, run)
        for event in arrival.events:
            events.table.insert_numbered(self._board.db, event)
        for comment in arrival.comments:
            comments.table.insert_numbered(self._board.db, comment)

    def _store_attachments(self, source: SourceCard, arrival: Arrival, warn: Warn) -> None:
        for row in source.tables["task_attachments"]:
            if found := files.attachment_from(self._origin, source, row, arrival.card, warn):
                attachment, content = found
                self._number(attachments.table, [attachment], warn)
                attachments.table.insert_numbered(self._board.db, attachment, content=content)

    def _store_log(self, source: SourceCard, arrival: Arrival, warn: Warn) -> None:
        if not (log := files.log_of(self._origin, source, warn)):
            return
        if not arrival.runs:
            warn("Its log was left out: it has no run to go with.")
            return
        path = self._board.places.run_log(arrival.card.id, arrival.runs[-1].id)
        remove_path(path.parent)  # what an earlier import brought
        self._written.append(path.parent)
        path.parent.mkdir(parents=True)
        path.touch(0o600)
        path.write_bytes(log)
        logs.keep(self._board, arrival.card.id, path)

    def _number(self, table: Table[Any], records: Sequence[Any], warn: Warn) -> None:
        wanted = [record.id for record in records]
        given = self._numberings[table.name].give(wanted)
        if given != wanted:
            warn(f"Its {table.name} have new numbers, since this board has used Hermes's.")
        for record, number in zip(records, given, strict=True):
            record.id = number


def give_up_key(arrival: Arrival, warn: Warn) -> None:
    warn("Another card has its idempotency key, which is now only in its `imported` event.")
    arrival.was["idempotency_key"] = arrival.card.idempotency_key
    arrival.card.idempotency_key = None


def _ids(origin: SourceBoard, table: str) -> list[int]:
    written = (row.get("id") for card in origin.cards for row in card.tables[table])
    return [number for number in written if isinstance(number, int)]
