"""What is written on each kind of parcel, and on the base as a whole."""

import re

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.travel import freight
from kanproof.model.errors import Refused
from kanproof.repo.ledgers import Saved
from kanproof.repo.mirrors import Part
from kanproof.store import memos, parcels
from kanproof.store.parcels import Parcel


class History(Struct, frozen=True):
    """Commits of the base. Each such parcel builds on those before it."""

    part: str
    tips: list[str]


class Work(Struct, frozen=True):
    """A card's work so far: all that its commit has and the base it was built on lacks."""

    repo: str
    saved: Saved
    conflicts: list[str]


class Folder(Struct, frozen=True):
    """A scratch workspace, whole."""

    fingerprint: str


class Manifest(Struct, frozen=True):
    parts: list[Part]
    originals: list[str]  # those of the `copy` files that the repository's own machine has


def histories(board: Board, repo: str, part: str) -> list[tuple[Parcel, History]]:
    sent = parcels.of_owner(board.db, "base", repo)
    labelled = ((parcel, freight.from_text(parcel.label, History)) for parcel in sent)
    return [(parcel, label) for parcel, label in labelled if label.part == part]


def work_in(parcel: Parcel) -> Work:
    """Its words reach git in the user's repository, so an edit must not slip an order in."""
    work = freight.from_text(parcel.label, Work)
    names = (work.saved.commit, work.saved.tree, work.saved.built_on, *work.saved.parents)
    if not (all(re.fullmatch("[0-9a-f]{40,64}", n) for n in names) and parcel.owner.isidentifier()):
        raise Refused(f"Parcel {parcel.id} was edited in the database. Find out who did that.")
    return work


def manifest_of(board: Board, repo: str) -> Manifest | None:
    text = memos.get(board.db, f"published:{repo}", str)
    return freight.from_text(text, Manifest) if text else None


def put_manifest(board: Board, repo: str, manifest: Manifest | None) -> None:
    memos.put(board.db, f"published:{repo}", freight.as_text(manifest) if manifest else "")
