"""The interface of a plan format, and reading a plan in whichever format it has."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Protocol

from kanproof.config.values import read_text
from kanproof.model.cards import PlanEntry
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_BYTES, PLAN_CARDS
from kanproof.model.plans import Plan
from kanproof.model.text import one_line
from kanproof.plans import markdown, toml

_CYCLE_KEYS_SHOWN = 8


class PlanFormat(Protocol):
    """A module that reads one format."""

    DUPLICATE_ADVICE: str  # what to do about two cards with one key

    def matches(self, path: Path, text: str) -> bool:
        """Whether the plan is in this format, by its name or its content."""

    def read(self, path: Path, text: str, warnings: list[str]) -> Iterable[PlanEntry]:
        """The cards to run, in order. Warn about what looks like one but is left out."""


# The first that matches reads the plan, so the more specific come first.
FORMATS: tuple[PlanFormat, ...] = (toml, markdown)


def read_plan(path: Path) -> Plan:
    warnings: list[str] = []
    text = read_text(path, PLAN_BYTES)
    plan_format = next(each for each in FORMATS if each.matches(path, text))
    entries: dict[str, PlanEntry] = {}
    for entry in plan_format.read(path, text, warnings):
        if entry.key in entries:
            raise InvalidInput(
                f"{entry.place}: '{one_line(entry.key, 80)}' is already the key of the card at "
                f"{entries[entry.key].place}. {plan_format.DUPLICATE_ADVICE}"
            )
        if len(entries) == PLAN_CARDS:
            raise InvalidInput(
                f"{entry.place}: a plan holds at most {PLAN_CARDS:,} cards. Split the file."
            )
        entries[entry.key] = entry
    _refuse_cycles(entries)
    return Plan(path=str(path.absolute()), entries=list(entries.values()), warnings=warnings)


def _refuse_cycles(entries: dict[str, PlanEntry]) -> None:
    try:
        TopologicalSorter({key: entry.draft.parents for key, entry in entries.items()}).prepare()
    except CycleError as error:
        keys = error.args[1][::-1]
        names = [f"'{one_line(key, 40)}'" for key in keys]
        if len(names) > _CYCLE_KEYS_SHOWN:
            names[_CYCLE_KEYS_SHOWN - 2 : -1] = [f"{len(names) - _CYCLE_KEYS_SHOWN + 1:,} more"]
        raise InvalidInput(
            f"{entries[keys[0]].place}: a cycle, so no card in it could ever start: "
            f"{' after '.join(names)}. Remove one of these `after` entries."
        ) from None
