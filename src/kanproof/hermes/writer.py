"""Importing one board's cards, inside a transaction.

Putting one arrival on the board, with its history and files.

The links between imported cards.

The chats that were following a card in Hermes.

What earlier imports brought, so that another knows what has changed since, and where.

Rows that arrive with numbers of their own.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from kanproof.board import transitions
from kanproof.board.cards.creation import unused_id
from kanproof.board.context import Board
from kanproof.board.sinks import sink_id
from kanproof.board.subscriptions import BOTS, bot_url
from kanproof.cluster import logs
from kanproof.hermes import translation
from kanproof.hermes.sources import ImportWarnings, SourceBoard, SourceCard, SourceRow, Warn
from kanproof.hermes.translation import ImportedCard, WorkspaceMapper, translate
from kanproof.model.cards import FINISHED, HERMES_HISTORY, IMPORTED, Card
from kanproof.model.evidence import HandIn
from kanproof.model.lifecycle import Actor
from kanproof.store import cards, events, evidence, links, memos, runs, sinks
from kanproof.store.database import Database, Table
from kanproof.store.sinks import Sink
from kanproof.util.untrusted_folders import remove_path

HISTORY: tuple[Table[Any], ...] = (
    events.table,
    runs.table,
    cards.comment_table,
    cards.attachment_table,
)
_LARGEST = 2**31  # anything more leaves little room for the rows that follow


class Numbering:
    """Ids for one table's arrivals. Good for one transaction."""

    def __init__(self, db: Database, table: Table[Any], wanted: Sequence[int]) -> None:
        self._taken = set(db.column(f"SELECT id FROM {table.name}"))
        self._last = max((*self._taken, *filter(_is_usable, wanted)), default=0)

    def give(self, wanted: Sequence[int]) -> list[int]:
        """One card's rows keep all of their ids or none, since the ids are their order."""
        free = [each for each in dict.fromkeys(wanted) if _is_usable(each)]
        if len(free) < len(wanted) or not self._taken.isdisjoint(free):
            free = list(range(self._last + 1, self._last + 1 + len(wanted)))
            self._last += len(wanted)
        self._taken.update(free)
        return free


def _is_usable(number: int) -> bool:
    return 0 < number < _LARGEST


def drop_history(db: Database, card_id: str) -> None:
    for name in (*(table.name for table in HISTORY), "log_pieces"):
        db.execute(f"DELETE FROM {name} WHERE card_id = ?", (card_id,))


def has_job(db: Database, job_id: str) -> bool:
    """Even a removed one."""
    return bool(db.value("SELECT 1 FROM jobs WHERE id = ?", (job_id,)))


_TABLES = ("task_events", "task_runs", "task_comments", "task_attachments")  # as in HISTORY


class CardWriter:
    """Good for one transaction. It adds the logs that it writes to `written`."""

    def __init__(self, board: Board, origin: SourceBoard, written: list[Path]) -> None:
        self._board, self._origin, self._written = board, origin, written
        self._numberings = {
            table.name: Numbering(board.db, table, _ids(origin, theirs))
            for table, theirs in zip(HISTORY, _TABLES, strict=True)
        }

    def store(self, source: SourceCard, arrival: ImportedCard, warn: Warn) -> None:
        db, card = self._board.db, arrival.card
        self._vet_key(arrival, warn)
        if known := cards.get(db, card.id):
            card.rules_seal = evidence.for_rules(card)
            cards.table.update(db, known, **asdict(card))
            remove_path(self._board.places.attachments(card.id))  # copies, made again on demand
        else:
            cards.insert(db, card)
        if card.completed_at is not None:
            evidence.seal_done(db, card)
        self._store_history(arrival, warn)
        self._store_attachments(source, arrival, warn)
        self._store_log(source, arrival, warn)
        if arrival.is_on_offer:  # of nothing, but a review or an approval needs a hand-in
            offer = HandIn(run_id=arrival.runs[-1].id if arrival.runs else None)
            cards.update(db, card, hand_in_id=evidence.append(db, card.id, offer, card.updated_at))

    def finish(self) -> None:
        """Call this before the board numbers a row itself."""
        for table in HISTORY:
            table.resume_numbering(self._board.db)

    def _vet_key(self, arrival: ImportedCard, warn: Warn) -> None:
        card, key = arrival.card, arrival.card.idempotency_key
        holder = key and card.status != "archived" and cards.by_idempotency_key(self._board.db, key)
        if holder and holder.id != card.id:
            give_up_key(arrival, warn)

    def _store_history(self, arrival: ImportedCard, warn: Warn) -> None:
        theirs = dict(zip((run.id for run in arrival.runs), arrival.runs, strict=True))
        self._number(runs.table, arrival.runs, warn)
        for event in arrival.events:
            run = theirs.get(event.run_id) if event.run_id else None
            event.run_id, event.lane = (run.id, run.lane) if run else (None, None)
            if run and event.kind == "claimed":
                run.lease_seconds = 1  # which is how a trace tells a claim from a mere hand-off
                event.payload = (event.payload or {}) | {"run_id": run.id}
        self._number(events.table, arrival.events, warn)
        self._number(cards.comment_table, arrival.comments, warn)
        for run in arrival.runs:
            runs.table.insert_numbered(self._board.db, run)
        for event in arrival.events:
            events.table.insert_numbered(self._board.db, event)
        for comment in arrival.comments:
            cards.comment_table.insert_numbered(self._board.db, comment)

    def _store_attachments(self, source: SourceCard, arrival: ImportedCard, warn: Warn) -> None:
        for row in source.tables["task_attachments"]:
            if found := translation.attachment_from(self._origin, source, row, arrival.card, warn):
                attachment, content = found
                self._number(cards.attachment_table, [attachment], warn)
                cards.attachment_table.insert_numbered(self._board.db, attachment, content=content)

    def _store_log(self, source: SourceCard, arrival: ImportedCard, warn: Warn) -> None:
        if not (log := translation.log_of(self._origin, source, warn)):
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


def give_up_key(arrival: ImportedCard, warn: Warn) -> None:
    warn("Another card has its idempotency key, which is now only in its `imported` event.")
    arrival.was["idempotency_key"] = arrival.card.idempotency_key
    arrival.card.idempotency_key = None


def _ids(origin: SourceBoard, table: str) -> list[int]:
    written = (row.get("id") for card in origin.cards for row in card.tables[table])
    return [number for number in written if isinstance(number, int)]


def relink(
    board: Board,
    parents: Mapping[str, Sequence[str]],
    known: Collection[str],
    notes: ImportWarnings,
) -> None:
    """Give each card exactly these parents, bar any that would close a cycle.

    `known` cards were on the board before. Only a link that is new to one of them can close a
    cycle with the links that were there, so only those few are checked by a search.
    """
    late = []
    for child in known:
        for parent in set(links.parent_ids(board.db, child)).difference(parents[child]):
            links.remove(board.db, parent, child)
    for parent, child, closes_cycle in _walk(parents):
        if closes_cycle:
            _refuse(parent, child, notes)
        elif child not in known:
            links.add(board.db, parent, child)
        elif parent not in links.parent_ids(board.db, child):
            late.append((parent, child))
    for parent, child in late:
        if links.leads_to(board.db, child, parent):
            _refuse(parent, child, notes)
        else:
            links.add(board.db, parent, child)


def _walk(parents: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, bool]]:
    """Each link once, depth first. One that points back into the path closes a cycle."""
    seen: set[str] = set()
    for start in parents:
        path = {} if start in seen else {start: iter(parents[start])}
        stack = list(path)
        seen.add(start)
        while stack:
            if (parent := next(path[stack[-1]], None)) is None:
                del path[stack.pop()]
                continue
            yield parent, stack[-1], parent in path
            if parent not in seen:
                seen.add(parent)
                path[parent] = iter(parents.get(parent, ()))
                stack.append(parent)


def _refuse(parent: str, child: str, notes: ImportWarnings) -> None:
    notes.add(f"{parent} -> {child}", "This link was left out: it closes a cycle.")


_TOPICS = ["completed", "blocked", "gave_up", "crashed", "timed_out"]  # those that Hermes sends
_LABELS = ("platform", "chat_id", "thread_id", "user_id", "notifier_profile")


def resubscribe(board: Board, card: Card, row: SourceRow) -> None:
    labels = {name: value for name in _LABELS if (value := row.text(name))}
    platform = labels.get("platform", "").lower()
    url = bot_url(platform, labels.get("chat_id", ""), labels.get("thread_id"))
    if card.status in FINISHED:
        row.warn("It is finished, so its subscription was left out.")
    elif url is None:
        row.warn(f"Its subscription on '{platform}' was left out. See `kanproof notify-subscribe`.")
    elif sinks.get(board.db, name := sink_id(url, card.id)) is None:
        row.warn(f"Its chat is told through {BOTS[platform]}: give the dispatcher that variable.")
        sink = Sink(
            id=name,
            origin="subscription",
            created_at=row.moment("created_at") or board.now(),
            last_event_id=events.last_id(board.db),
            card_id=card.id,
            url=url,
            topics=_TOPICS,
            labels=labels,
        )
        sinks.insert(board.db, sink)


Fate = Literal["created", "updated", "unchanged", "kept"]


class ImportRecord(Struct, frozen=True):
    id: str  # here
    theirs: str  # a digest of it in Hermes
    ours: str  # and of it here, just after the import


class ImportCounts(Struct):
    """Ids, by what an import did about them. `kept` ones have changed on both sides."""

    created: list[str] = []
    updated: list[str] = []
    unchanged: list[str] = []
    kept: list[str] = []

    def count(self, fate: Fate, name: str) -> None:
        getattr(self, fate).append(name)


def digest(*facts: object) -> str:
    return sha256(ascii(facts).encode()).hexdigest()[:24]


def look_up(board: Board, identity: str) -> ImportRecord | None:
    return memos.get(board.db, f"imported {identity}", ImportRecord)


def record(board: Board, identity: str, entry: ImportRecord) -> None:
    memos.put(board.db, f"imported {identity}", entry)


def action_for(entry: ImportRecord, theirs: str, ours: str, warn: Warn) -> Fate:
    """Work done here always wins, and so does a deletion."""
    if entry.theirs == theirs:
        return "unchanged"
    if entry.ours == ours:
        return "updated"
    warn("It has changed both here and in Hermes since its import. It stays as it is here.")
    return "kept"


_SAFE_ID = r"t_[0-9a-z]{1,64}"  # it names folders and refs


class BoardImport:
    def __init__(self, board: Board, origin: SourceBoard, notes: ImportWarnings) -> None:
        self._board, self._origin, self._notes = board, origin, notes
        self._tally = ImportCounts()
        self._ids: dict[str, str] = {}  # ours, by Hermes's
        self._digests: dict[str, str] = {}

    def run(self, written: list[Path]) -> ImportCounts:
        label = SourceRow("The board", self._origin.label, self._notes.about(self._origin.path))
        settler = WorkspaceMapper(self._board, label.text("default_workdir", 4096) or None)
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
        facts = source.row, source.tables, translation.sizes(self._origin, source)
        theirs = self._digests[source.id] = digest(facts)
        if entry := look_up(self._board, source.identity):
            warn = self._notes.about(card_id := entry.id)
            fate = action_for(entry, theirs, self._state_of(card_id), warn)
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
        return digest(card and card.updated_at, [event.id for event in latest])

    def _store(self, arrivals: list[tuple[SourceCard, ImportedCard]], written: list[Path]) -> None:
        for card_id in self._tally.updated:
            drop_history(self._board.db, card_id)
        # Of several cards with one key, Hermes answers with the newest.
        keyed = [a for _, a in arrivals if a.card.idempotency_key and a.card.status != "archived"]
        holders = {arrival.card.idempotency_key: arrival for arrival in keyed}
        for arrival in keyed:
            if holders[arrival.card.idempotency_key] is not arrival:
                give_up_key(arrival, self._notes.about(arrival.card.id))
        storer = CardWriter(self._board, self._origin, written)
        for source, arrival in arrivals:
            storer.store(source, arrival, self._notes.about(arrival.card.id))
        storer.finish()

    def _link(self, arrivals: list[tuple[SourceCard, ImportedCard]]) -> None:
        parents = {arrival.card.id: self._parents(source, arrival) for source, arrival in arrivals}
        relink(self._board, parents, set(self._tally.updated), self._notes)

    def _parents(self, source: SourceCard, arrival: ImportedCard) -> list[str]:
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

    def _announce(self, arrivals: list[tuple[SourceCard, ImportedCard]]) -> None:
        """From its `imported` event on, a card's status is held to the log like any other's."""
        board, scribe = self._board, self._board.acting_as(Actor(HERMES_HISTORY, "system"))
        for _, arrival in arrivals:
            card = arrival.card
            if card.status in ("ready", "todo"):
                cards.update(board.db, card, status=transitions.queue_status(board, card))
            scribe.emit(IMPORTED, card, **arrival.was, to_status=card.status)
        for source, arrival in arrivals:
            card = arrival.card
            for row in source.tables["kanban_notify_subs"]:
                resubscribe(
                    board, card, SourceRow("A subscription", row, self._notes.about(card.id))
                )
            entry = ImportRecord(card.id, self._digests[source.id], self._state_of(card.id))
            record(board, source.identity, entry)
        for card_id in self._tally.updated:  # cards that were made here may wait for these
            for child_id in links.child_ids(board.db, card_id):
                transitions.follow_parents(board, board.card(child_id))
