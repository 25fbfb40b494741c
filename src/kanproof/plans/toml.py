"""Plans in TOML: a `[[card]]` table for each card."""

from functools import partial
from typing import Any

from kanproof.config import values
from kanproof.config.toml_file import TomlFile
from kanproof.config.values import Reader, ValidationError, several
from kanproof.model.cards import Draft, PlanEntry
from kanproof.plans import options
from kanproof.plans.source import Source

NAME = "TOML"
_NEEDS_A_CARD = "is outside any card. Put a [[card]] line above it."


def matches(source: Source) -> bool:
    return source.path.suffix.lower() == ".toml"


def read(source: Source) -> None:
    """The file is in the board's own terms, so it gives entries and not tasks."""
    file = TomlFile(source.path, source.text)
    source.plan.entries = file.read(partial(_entries, file=file))


def _entries(document: dict[str, Any], file: TomlFile) -> list[PlanEntry]:
    readers = options.readers(file.path.absolute().parent)
    cards = {"card": several(partial(_card, readers=readers))}
    found = values.read_table(document, cards, dict.fromkeys(readers, _NEEDS_A_CARD)).get("card")
    if not found:
        raise ValidationError(
            'is missing. Start each card with [[card]], then title = "...".', "card"
        )
    return [
        PlanEntry(key=key or draft.title, id=key, draft=draft, place=file.place(("card", index)))
        for index, (key, draft) in enumerate(found)
    ]


def _card(value: object, readers: dict[str, Reader]) -> tuple[str | None, Draft]:
    fields: dict[str, Any] = {}
    for written, item in values.read_table(value, readers).items():
        name = options.ALIASES.get(written, written)
        if isinstance(item, tuple):
            item = list(dict.fromkeys([*fields.get(name, ()), *item]))
        elif name in fields:
            raise ValidationError(
                f"gives the card's {name} a second time. Keep one of the two.", written
            )
        fields[name] = item
    if "title" not in fields:
        raise ValidationError('has no title. Add title = "...".')
    return fields.pop("key", None), Draft(**fields)
