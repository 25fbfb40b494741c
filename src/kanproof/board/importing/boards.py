"""Importing one board's cards, inside a transaction."""

import re
from pathlib import Path

from kanproof.board import moves
from kanproof.board.cards.creation import unused_id
from kanproof.board.context import Board
from kanproof.board.importing import files, graph, ledger
from kanproof.board.importing.arrivals import Arrival, translate
from kanproof.board.importing.ledger import Entry, Tally
from kanproof.board.importing.notes import Notes
from kanproof.board.importing.places import Settler
from kanproof.board.importing.rows import Row
from kanproof.board.importing.sources import SourceBoard, SourceCard
from kanproof.board.importing.storing import Storer, give_up_key
from kanproof.board.importing.subscriptions import resubscribe
from kanproof.model.actors import Actor
from kanproof.model.cards import FINISHED
from kanproof.model.imports import HERMES_HISTORY, IMPORTED
from kanproof.store import cards, events, imports, links

_SAFE_ID = r"t_[0-9a-z]{1,64}"  # it names folders and refs


class BoardImport:
    def __init__(self, board: Board, origin: SourceBoard, notes: Notes) -> None:
        self._board, self._origin, self._notes = board, origin, notes
        self._tally = Tally()
        self._ids: dict[str, str] = {}  # ours, by Hermes's
        self._digests: dict[str, str] = {}

    def run(self, written: list[Path]) -> Tally:
        label = Row("The board", self._origin.label, self._notes.about(self._origin.path))
        settler = Settler(self._board, label.text("default_workdir", 4096) or None)
        arrivals = [
            (source, translate(self._board, source, card_id, settler, self._notes.about(card_id)))
            for source in self._origin.cards
            if (card_id := self._admit(source))
        ]
        if arrivals:
            self._store(arrivals, written)
            self._link(arrivals)
            self._announce(arrivals)
        return self._tally

    def _admit(self, source: SourceCard) -> str | None:
        """The card's id here, if it is to be written."""
        facts = source.row, source.tables, files.sizes(self._origin, source)
        theirs = self._digests[source.id] = ledger.digest(facts)
        if entry := ledger.look_up(self._board, source.identity):
            warn = self._notes.about(card_id := entry.id)
            fate = ledger.fate_of(entry, theirs, self._state_of(card_id), warn)
        elif re.fullmatch(_SAFE_ID, source.id) and not cards.exists(self._board.db, source.id):
            fate, card_id = "created", source.id
        else:
            fate, card_id = "created", unused_id(self._board, self._digests)
            self._notes.add(source.id, f"This id is taken or unfit, so the card is now {card_id}.")
        self._ids[source.id] = card_id
        self._tally.count(fate, card_id)
        return card_id if fate in ("created", "updated") else None

    def _state_of(self, card_id: str) -> str:
        card, latest = (
            cards.get(self._board.db, card_id),
            events.of_card(self._board.db, card_id, 1),
        )
        return ledger.digest(card and card.updated_at, [event.id for event in latest])

    def _store(self, arrivals: list[tuple[SourceCard, Arrival]], written: list[Path]) -> None:
        for card_id in self._tally.updated:
            imports.drop_history(self._board.db, card_id)
        # Of several cards with one key, Hermes answers with the newest.
        keyed = [a for _, a in arrivals if a.card.idempotency_key and a.card.status != "archived"]
        holders = {arrival.card.idempotency_key: arrival for arrival in keyed}
        for arrival in keyed:
            if holders[arrival.card.idempotency_key] is not arrival:
                give_up_key(arrival, self._notes.about(arrival.card.id))
        storer = Storer(self._board, self._origin, written)
        for source, arrival in arrivals:
            storer.store(source, arrival, self._notes.about(arrival.card.id))
        storer.finish()

    def _link(self, arrivals: list[tuple[SourceCard, Arrival]]) -> None:
        parents = {arrival.card.id: self._parents(source, arrival) for source, arrival in arrivals}
        graph.relink(self._board, parents, set(self._tally.updated), self._notes)

    def _parents(self, source: SourceCard, arrival: Arrival) -> list[str]:
        found, warn = [], self._notes.about(arrival.card.id)
        for theirs in source.parents:
            parent = cards.get(self._board.db, self._ids.get(theirs, ""))
            if parent is None:
                warn("A link to a parent that is gone was left out.")
            elif (
                arrival.card.status in FINISHED
                or parent.completed_at
                or parent.status != "archived"
            ):
                found.append(parent.id)
                continue
            else:  # Hermes lets such a child start, and here the link would hold it for ever
                warn("A link was left out, as its parent was archived before it was done.")
            arrival.was.setdefault("unlinked", []).append(theirs)
        return found

    def _announce(self, arrivals: list[tuple[SourceCard, Arrival]]) -> None:
        """From its `imported` event on, a card's status is held to the log like any other's."""
        board, scribe = self._board, self._board.acting_as(Actor(HERMES_HISTORY, "system"))
        for _, arrival in arrivals:
            card = arrival.card
            if card.status in ("ready", "todo"):
                cards.update(board.db, card, status=moves.queue_status(board, card))
            scribe.emit(IMPORTED, card, **arrival.was, to_status=card.status)
        for source, arrival in arrivals:
            card = arrival.card
            for row in source.tables["kanban_notify_subs"]:
                resubscribe(board, card, Row("A subscription", row, self._notes.about(card.id)))
            entry = Entry(card.id, self._digests[source.id], self._state_of(card.id))
            ledger.record(board, source.identity, entry)
        for card_id in self._tally.updated:  # cards that were made here may wait for these
            for child_id in links.child_ids(board.db, card_id):
                moves.follow_parents(board, board.card(child_id))
