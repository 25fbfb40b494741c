"""Creating, describing and removing named boards."""

import os
from collections import Counter
from pathlib import Path

import msgspec

from kanproof.board import catalog
from kanproof.model.errors import InvalidInput, Refused
from kanproof.repo.files import remove_path
from kanproof.store import cards, runs, schema
from kanproof.system import wake
from kanproof.system.places import Places


class Described(catalog.Label, kw_only=True):
    db_path: str
    is_current: bool
    counts: dict[str, int]
    total: int


def describe(places: Places, current: Places) -> Described:
    counts: Counter[str] = Counter()
    if places.is_shared or os.path.exists(places.database):
        with schema.connect(places.database, places.password) as db:
            for status, _, count in cards.tally(db):
                counts[status] += count
    return Described(
        **msgspec.structs.asdict(catalog.label_of(places)),
        db_path=places.database,
        is_current=places.database == current.database,
        counts=dict(counts),
        total=counts.total(),
    )


def create(places: Places, **label: object) -> None:
    catalog.relabel(places, **label)
    schema.connect(places.database).close()


def workdir(typed: str | None) -> str | None:
    if not typed:
        return None
    folder = Path(typed).expanduser().resolve()
    if not folder.is_dir():
        raise InvalidInput(f"There is no folder {folder}.")
    return str(folder)


def remove(places: Places, *, for_good: bool) -> Path | None:
    """Move the board aside and give its new folder, or else delete it."""
    if places.name == catalog.DEFAULT:
        raise Refused("The default board cannot be removed.")
    catalog.relabel(places)  # one that only the config names may have no folder yet
    with schema.connect(places.database) as db:
        if runs.live(db):
            raise Refused(f"Board {places.name} has workers running. Cancel their cards first.")
        if wake.is_heard(places.wake):
            raise Refused(f"A dispatcher is using board {places.name}. Stop it first.")
        unlanded = [
            card.id
            for card in cards.search(db)
            if card.is_code and card.workspace_path and card.status != "done"
        ]
    if for_good and unlanded:
        raise Refused(
            f"The workspace of {unlanded[0]} may hold work that has not landed. Archive that card "
            "first, which pins the work in your repository, or leave out --delete."
        )
    folder = catalog.retire(places)
    if for_good:
        remove_path(folder)
    return None if for_good else folder
