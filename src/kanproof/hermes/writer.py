"""Writing one Hermes board's cards, and remembering what was imported for the next import."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from hashlib import sha256
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from kanproof.board import transitions
from kanproof.board.cards.creation import unused_id
from kanproof.board.context import Board
from kanproof.board.sinks import sink_id
from kanproof.board.subscriptions import BOTS, bot_url
from kanproof.hermes import translation
from kanproof.hermes.sources import ImportWarnings, SourceBoard, SourceCard, SourceRow, Warn
from kanproof.hermes.translation import ImportedCard, WorkspaceMapper, translate
from kanproof.model.cards import FINISHED, HERMES_HISTORY, IMPORTED, Card
from kanproof.model.evidence import HandIn
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import Run
from kanproof.store import cards, events, evidence, links, memos, runs, sinks
from kanproof.store.database import Database, Table
from kanproof.store.sinks import Sink
from kanproof.util.untrusted_folders import remove_path

Action = Literal["created", "updated", "unchanged", "kept"]

_HISTORY: dict[str, Table[Any]] = {  # by Hermes's name for each
    "task_events": events.table,
    "task_runs": runs.table,
    "task_comments": cards.comment_table,
    "task_attachments": cards.attachment_table,
}
_USABLE_IDS = range(1, 2**31)  # a larger one leaves little room for the rows that follow
_SAFE_ID = r"t_[0-9a-z]{1,64}"  # it names folders and refs
_TOPICS = ["completed", "blocked", "gave_up", "crashed", "timed_out"]  # those that Hermes sends
_LABELS = ("platform", "chat_id", "thread_id", "user_id", "notifier_profile")


class ImportRecord(Struct, frozen=True):
    id: str  # on this board
    theirs: str  # a digest of the card or job in Hermes
    ours: str  # and of ours, just after the import

    def action(self, theirs: str, ours: str, warn: Warn) -> Action:
        """What to do, given today's digests. A change or a deletion made here always wins."""
        if self.theirs == theirs:
            return "unchanged"
        if self.ours == ours:
            return "updated"
        warn("It has changed both here and in Hermes since its import. It stays as it is here.")
        return "kept"


class ImportCounts(Struct):
    """Ids, by what an import did about them. `kept` ones have changed on both sides."""

    created: list[str] = []
    updated: list[str] = []
    unchanged: list[str] = []
    kept: list[str] = []

    def add(self, action: Action, name: str) -> None:
        getattr(self, action).append(name)


def digest(*facts: object) -> str:
    return sha256(ascii(facts).encode()).hexdigest()[:24]


def _memo(identity: str) -> memos.Memo[ImportRecord]:
    return memos.Memo(f"imported {identity}", ImportRecord)


def find_record(board: Board, identity: str) -> ImportRecord | None:
    return _memo(identity).get(board.db)


def save_record(board: Board, identity: str, record: ImportRecord) -> None:
    _memo(identity).put(board.db, record)


class BoardImport:
    """Use it inside one transaction. `undo` gets the removal of each log folder that it makes."""

    def __init__(
        self, board: Board, origin: SourceBoard, notes: ImportWarnings, undo: ExitStack
    ) -> None:
        self._board, self._origin, self._notes, self._undo = board, origin, notes, undo
        self._db = board.db
        self._counts = ImportCounts()
        self._ids: dict[str, str] = {}  # ours, by Hermes's
        self._digests: dict[str, str] = {}
        self._allocators: dict[str, IdAllocator] = {}  # by table

    def run(self) -> ImportCounts:
        label = SourceRow("The board", self._origin.label, self._notes.about(self._origin.path))
        workspaces = WorkspaceMapper(self._board, label.text("default_workdir", 4096) or None)
        changed = [
            translate(self._board, source, card_id, workspaces, self._notes.about(card_id))
            for source in self._origin.cards
            if (card_id := self._id_to_write(source))
        ]
        if changed:
            self._store_all(changed)
            parents = {imported.card.id: self._parents(imported) for imported in changed}
            _relink(self._board, parents, set(self._counts.updated), self._notes)
            self._finish(changed)
        return self._counts

    def _id_to_write(self, source: SourceCard) -> str | None:
        """The card's id here, or None if it is to be left alone."""
        facts = source.row, source.tables, translation.sizes(self._origin, source)
        theirs = self._digests[source.id] = digest(facts)
        if record := find_record(self._board, source.identity):
            card_id = record.id
            action = record.action(theirs, self._our_digest(card_id), self._notes.about(card_id))
        elif re.fullmatch(_SAFE_ID, source.id) and not cards.exists(self._db, source.id):
            action, card_id = "created", source.id
        else:
            action, card_id = "created", unused_id(self._board, self._digests)
            self._notes.add(source.id, f"This id is taken or unfit, so the card is now {card_id}.")
        self._ids[source.id] = card_id
        self._counts.add(action, card_id)
        return card_id if action in ("created", "updated") else None

    def _our_digest(self, card_id: str) -> str:
        card, latest = cards.get(self._db, card_id), events.of_card(self._db, card_id, 1)
        return digest(card and card.updated_at, [event.id for event in latest])

    def _store_all(self, changed: list[ImportedCard]) -> None:
        for card_id in self._counts.updated:
            for name in (*(table.name for table in _HISTORY.values()), "log_pieces"):
                self._db.execute(f"DELETE FROM {name} WHERE card_id = ?", (card_id,))
        for name, table in _HISTORY.items():
            wanted = (row.get("id") for card in self._origin.cards for row in card.tables[name])
            self._allocators[table.name] = IdAllocator(self._db, table, wanted)
        # Of several cards with one key, Hermes answers with the newest.
        keyed = [each for each in changed if _live_key(each.card)]
        newest = {each.card.idempotency_key: each for each in keyed}
        for imported in keyed:
            if newest[imported.card.idempotency_key] is not imported:
                _drop_key(imported)
        for imported in changed:
            self._store(imported)
        for table in _HISTORY.values():
            table.resume_numbering(self._db)

    def _store(self, imported: ImportedCard) -> None:
        db, card, key = self._db, imported.card, _live_key(imported.card)
        if key and (holder := cards.by_idempotency_key(db, key)) and holder.id != card.id:
            _drop_key(imported)
        if known := cards.get(db, card.id):
            card.rules_seal = evidence.seal_for_rules(card)
            cards.table.update(db, known, **asdict(card))
            remove_path(self._board.paths.attachments(card.id))  # copies, made again on demand
        else:
            cards.insert(db, card)
        if card.completed_at is not None:
            evidence.seal_done(db, card)
        self._store_history(imported)
        for row in imported.source.tables["task_attachments"]:
            if found := translation.attachment_from(self._origin, imported, row):
                attachment, content = found
                self._insert(cards.attachment_table, [attachment], imported.warn, content=content)
        self._store_log(imported)
        if imported.awaits_review:  # which needs a hand-in, even an empty one
            offer = HandIn(run_id=imported.runs[-1].id if imported.runs else None)
            cards.update(db, card, hand_in_id=evidence.append(db, card.id, offer, card.updated_at))

    def _store_history(self, imported: ImportedCard) -> None:
        by_hermes_id: dict[int | None, Run] = {run.id: run for run in imported.runs}
        claimed = {event.run_id for event in imported.events if event.kind == "claimed"}
        for run_id in claimed & by_hermes_id.keys():
            by_hermes_id[run_id].lease_seconds = 1  # so a trace can tell a claim from a hand-off
        self._insert(runs.table, imported.runs, imported.warn)
        for event in imported.events:
            run = by_hermes_id.get(event.run_id)
            event.run_id, event.lane = (run.id, run.lane) if run else (None, None)
            if run and event.kind == "claimed":
                event.payload = (event.payload or {}) | {"run_id": run.id}
        self._insert(events.table, imported.events, imported.warn)
        self._insert(cards.comment_table, imported.comments, imported.warn)

    def _insert(self, table: Table[Any], records: Sequence[Any], warn: Warn, **extra: Any) -> None:
        wanted = [record.id for record in records]
        given = self._allocators[table.name].allocate(wanted)
        if given != wanted:
            warn(f"Its {table.name} have new numbers, since this board has used Hermes's.")
        for record, number in zip(records, given, strict=True):
            record.id = number
            table.insert_numbered(self._db, record, **extra)

    def _store_log(self, imported: ImportedCard) -> None:
        if not (log := translation.log_of(self._origin, imported.source, imported.warn)):
            return
        if not imported.runs:
            imported.warn("Its log was left out: it has no run to go with.")
            return
        path = self._board.paths.run_log(imported.card.id, imported.runs[-1].id)
        remove_path(path.parent)  # from an earlier import
        self._undo.callback(remove_path, path.parent)
        path.parent.mkdir(parents=True)
        path.touch(0o600)
        path.write_bytes(log)
        self._board.sync.send_log(imported.card.id, path)

    def _parents(self, imported: ImportedCard) -> list[str]:
        found, is_finished = [], imported.card.status in FINISHED
        for theirs in imported.source.parents:
            parent = cards.get(self._db, self._ids.get(theirs, ""))
            if parent is None:
                imported.warn("A link to a parent that is gone was left out.")
            elif is_finished or parent.completed_at or parent.status != "archived":
                found.append(parent.id)
                continue
            else:  # Hermes lets such a child start, and here the link would hold it for ever
                imported.warn("A link was left out, as its parent was archived before it was done.")
            imported.original.setdefault("unlinked", []).append(theirs)
        return found

    def _finish(self, changed: list[ImportedCard]) -> None:
        """From its `imported` event on, the audit checks a card's status against its events."""
        board, as_hermes = self._board, self._board.acting_as(Actor(HERMES_HISTORY, "system"))
        for imported in changed:
            card = imported.card
            if card.status in ("ready", "todo"):
                cards.update(board.db, card, status=transitions.queue_status(board, card))
            as_hermes.emit(IMPORTED, card, **imported.original, to_status=card.status)
        for imported in changed:
            card, source = imported.card, imported.source
            for row in source.tables["kanban_notify_subs"]:
                _resubscribe(board, card, SourceRow("A subscription", row, imported.warn))
            record = ImportRecord(card.id, self._digests[source.id], self._our_digest(card.id))
            save_record(board, source.identity, record)
        for card_id in self._counts.updated:  # cards that were made here may wait for these
            for child_id in links.child_ids(board.db, card_id):
                transitions.follow_parents(board, board.card(child_id))


class IdAllocator:
    """Ids for the rows imported into one table. They keep Hermes's where those are free."""

    def __init__(self, db: Database, table: Table[Any], wanted: Iterable[object]) -> None:
        self._taken = set(db.column(f"SELECT id FROM {table.name}"))
        usable = (each for each in wanted if isinstance(each, int) and each in _USABLE_IDS)
        self._last = max((*self._taken, *usable), default=0)

    def allocate(self, wanted: Sequence[int]) -> list[int]:
        """One card's rows keep all of their ids or none, since the ids are their order."""
        free = [each for each in dict.fromkeys(wanted) if each in _USABLE_IDS]
        if len(free) < len(wanted) or not self._taken.isdisjoint(free):
            free = list(range(self._last + 1, self._last + 1 + len(wanted)))
            self._last += len(wanted)
        self._taken.update(free)
        return free


def _live_key(card: Card) -> str | None:
    return None if card.status == "archived" else card.idempotency_key


def _drop_key(imported: ImportedCard) -> None:
    imported.warn(
        "Another card has its idempotency key, which is now only in its `imported` event."
    )
    imported.original["idempotency_key"] = imported.card.idempotency_key
    imported.card.idempotency_key = None


def _relink(
    board: Board,
    parents: Mapping[str, Sequence[str]],
    known: Collection[str],
    notes: ImportWarnings,
) -> None:
    """Give each card exactly these parents, except any that would close a cycle.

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


def _resubscribe(board: Board, card: Card, row: SourceRow) -> None:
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
