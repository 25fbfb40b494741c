"""Plans: files that list cards, as a Markdown task list or as TOML."""

from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from msgspec import Struct

from kanproof.model.cards import PlanEntry
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_CARDS
from kanproof.model.text import one_line
from kanproof.plans.markdown import read_task_list
from kanproof.plans.toml import read_cards

_CYCLE_KEYS_SHOWN = 8


class Plan(Struct):
    """Entries are in the file's order. A parent that is no key here is the board's to find."""

    entries: list[PlanEntry]
    warnings: list[str]


def read_plan(path: Path) -> Plan:
    warnings: list[str] = []
    is_toml = path.suffix.lower() == ".toml"
    entries: dict[str, PlanEntry] = {}
    for entry in read_cards(path) if is_toml else read_task_list(path, warnings):
        if entry.key in entries:
            raise InvalidInput(
                f"{entry.place}: '{one_line(entry.key, 80)}' is already the key of the card at "
                f"{entries[entry.key].place}. "
                + ("Give one of them another `key`." if is_toml else "Reword or remove one.")
            )
        if len(entries) == PLAN_CARDS:
            raise InvalidInput(
                f"{entry.place}: a plan holds at most {PLAN_CARDS:,} cards. Split the file."
            )
        entries[entry.key] = entry
    _refuse_cycles(entries)
    return Plan(list(entries.values()), warnings)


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
