"""Loading a plan: all of its new cards, or none."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter

from kanproof.board.card_options import Placer, check_lanes
from kanproof.board.cards import creation
from kanproof.board.context import Board
from kanproof.board.operations import Reply, Request, operation
from kanproof.model.cards import FINISHED, Card, PlanEntry
from kanproof.model.errors import Cycle, InvalidInput, KanproofError, NotFound
from kanproof.model.lifecycle import PERSON
from kanproof.model.limits import TITLE_BYTES
from kanproof.model.text import did_you_mean, require_text
from kanproof.store import cards, links, memos

_SURPRISES_TOLD = 20


class Load(Request, kw_only=True):
    entries: list[PlanEntry]
    path: str | None = None


class Loaded(Reply, kw_only=True):
    created: list[str]
    existing: list[str]
    ids: dict[str, str]  # by key
    warnings: list[str]


@operation("load", PERSON)
def load(board: Board, request: Load) -> Loaded:
    """Add the cards whose keys are new to the board."""
    built = _build(board, request.entries)
    with board.write():
        ids, fresh = _assign_ids(board, request.entries, built)
        new_ids = {ids[entry.key] for entry in fresh}
        parents = {ids[entry.key]: _parent_ids(board, entry, ids) for entry in fresh}
        _refuse_cycles(parents, ids)
        for entry in fresh:
            card = built[entry.key]
            waits = any(
                p in new_ids or links.is_open(board.db, board.card(p)) for p in parents[card.id]
            )
            creation.insert(board, card, parents[card.id], waits=waits)
        for child_id, parent_ids in parents.items():
            for parent_id in parent_ids:
                links.add(board.db, parent_id, child_id)
        _remember(board, request.path)
        kept = (entry for entry in request.entries if ids[entry.key] not in new_ids)
        surprises = [said for e in kept if (said := _surprise(board, e, built[e.key], ids[e.key]))]
    lanes = {name: None for card in built.values() for name in (card.assignee, card.reviewer)}
    return Loaded(
        created=list(parents),
        existing=[card_id for card_id in ids.values() if card_id not in new_ids],
        ids=ids,
        warnings=[*check_lanes(board, *lanes), *surprises[:_SURPRISES_TOLD]],
    )


def _build(board: Board, entries: list[PlanEntry]) -> dict[str, Card]:
    placer = Placer(board)
    built: dict[str, Card] = {}
    for entry in entries:
        with _at(entry):
            require_text("The key", entry.key, TITLE_BYTES)
            if entry.key in built:
                raise InvalidInput(f"The key '{entry.key}' is used twice.")
            built[entry.key] = creation.build(board, entry.draft, placer)
            built[entry.key].key = entry.key
    return built


def _assign_ids(
    board: Board, entries: list[PlanEntry], built: dict[str, Card]
) -> tuple[dict[str, str], list[PlanEntry]]:
    """Every key's card id, and the entries that have no card yet."""
    ids: dict[str, str] = {}
    fresh: list[PlanEntry] = []
    taken: set[str] = set()
    by_idempotency_key: dict[str | None, str] = {}
    for entry in entries:
        card = built[entry.key]
        known = cards.id_by_key(board.db, entry.key)
        if not known and card.idempotency_key:
            twin = cards.by_idempotency_key(board.db, card.idempotency_key)
            known = twin.id if twin else by_idempotency_key.get(card.idempotency_key)
        if not known:
            if card.id in taken:
                card.id = creation.unused_id(board, taken)
            taken.add(card.id)
            by_idempotency_key[card.idempotency_key] = card.id
            fresh.append(entry)
        ids[entry.key] = known or card.id
    return ids, fresh


def _parent_ids(board: Board, entry: PlanEntry, ids: dict[str, str]) -> list[str]:
    found = []
    with _at(entry):
        for name in entry.draft.parents:
            parent_id = ids.get(name) or cards.id_by_key(board.db, name)
            # Only a name written as an id is one: a misspelt key must not match a prefix.
            if parent_id is None and name.startswith("t_"):
                parent_id = board.card(name).id
            if parent_id is None:
                hint = did_you_mean(name, ids)
                raise NotFound(f"'{name}' is neither a key of this plan nor a card.{hint}")
            found.append(parent_id)
    return list(dict.fromkeys(found))


def _refuse_cycles(parents: dict[str, list[str]], ids: dict[str, str]) -> None:
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        keys = {card_id: key for key, card_id in ids.items()}
        loop = " -> ".join(keys[card_id] for card_id in error.args[1][:10])
        raise Cycle(f"These cards would wait for each other for ever: {loop}.") from None


def _surprise(board: Board, entry: PlanEntry, planned: Card, card_id: str) -> str | None:
    """Loading never changes a card, which is not what someone who has edited the plan expects."""
    card = board.card(card_id)
    if card.status in FINISHED and not card.completed_at:
        return f"{entry.place}: its card was {card.status}; `kanproof reopen {card.id}` runs it."
    asked = (planned.title, planned.body, planned.check_command)
    if card.status not in FINISHED and asked != (card.title, card.body, card.check_command):
        return f"{entry.place} differs from its card, which is kept; see `kanproof edit {card.id}`."
    return None


def _remember(board: Board, path: str | None) -> None:
    """Hand-ins leave out a plan that git does not track, so its path is kept."""
    known = memos.PLAN_FILES.get(board.db) or []
    if path and path not in known:
        memos.PLAN_FILES.put(board.db, [*known[-99:], path])


@contextmanager
def _at(entry: PlanEntry) -> Iterator[None]:
    try:
        yield
    except KanproofError as error:
        raise InvalidInput(f"Nothing was loaded. {entry.place}: {error}") from None
