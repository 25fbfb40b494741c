"""What earlier imports brought, so that another knows what has changed since, and where."""

from hashlib import sha256
from typing import Literal

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.importing.notes import Warn
from kanproof.store import memos

Fate = Literal["created", "updated", "unchanged", "kept"]


class Entry(Struct, frozen=True):
    id: str  # here
    theirs: str  # a digest of it in Hermes
    ours: str  # and of it here, just after the import


class Tally(Struct):
    """Ids, by what an import did about them. `kept` ones have changed on both sides."""

    created: list[str] = []
    updated: list[str] = []
    unchanged: list[str] = []
    kept: list[str] = []

    def count(self, fate: Fate, name: str) -> None:
        getattr(self, fate).append(name)


def digest(*facts: object) -> str:
    return sha256(ascii(facts).encode()).hexdigest()[:24]


def look_up(board: Board, identity: str) -> Entry | None:
    return memos.get(board.db, f"imported {identity}", Entry)


def record(board: Board, identity: str, entry: Entry) -> None:
    memos.put(board.db, f"imported {identity}", entry)


def fate_of(entry: Entry, theirs: str, ours: str, warn: Warn) -> Fate:
    """Work done here always wins, and so does a deletion."""
    if entry.theirs == theirs:
        return "unchanged"
    if entry.ours == ours:
        return "updated"
    warn("It has changed both here and in Hermes since its import. It stays as it is here.")
    return "kept"
