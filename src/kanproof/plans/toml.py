"""Plans in TOML: a `[[card]]` table for each card."""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from kanproof.config import values
from kanproof.config.toml_file import TomlFile
from kanproof.config.values import Reader, ValidationError, locate, locate_skill, read_text, several
from kanproof.model.cards import Draft, PlanEntry
from kanproof.model.limits import BODY_BYTES
from kanproof.model.text import one_line

DUPLICATE_ADVICE = "Give one of them another `key`."

# Other names for a field of Draft. Lists given under several names are joined.
_ALIASES = {
    "after": "parents",
    "parent": "parents",
    "depends_on": "parents",
    "skill": "skills",
    "lane": "assignee",
    "description": "body",
    "body_file": "body",
}
_NEEDS_A_CARD = "is outside any card. Put a [[card]] line above it."


def matches(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".toml"


def read(path: Path, text: str, warnings: list[str]) -> list[PlanEntry]:
    file = TomlFile(path, text)
    return file.read(partial(_entries, file=file))


def _entries(document: dict[str, Any], file: TomlFile) -> list[PlanEntry]:
    readers = _readers(file.path.absolute().parent)
    cards = {"card": several(partial(_card, readers=readers))}
    found = values.read_table(document, cards, dict.fromkeys(readers, _NEEDS_A_CARD)).get("card")
    if not found:
        raise ValidationError(
            'is missing. Start each card with [[card]], then title = "...".', "card"
        )
    return [
        PlanEntry(key=key, draft=draft, place=file.place(("card", index)))
        for index, (key, draft) in enumerate(found)
    ]


def _card(value: object, readers: dict[str, Reader]) -> tuple[str, Draft]:
    fields: dict[str, Any] = {}
    for written, item in values.read_table(value, readers).items():
        name = _ALIASES.get(written, written)
        if isinstance(item, tuple):
            item = list(dict.fromkeys([*fields.get(name, ()), *item]))
        elif name in fields:
            raise ValidationError(
                f"gives the card's {name} a second time. Keep one of the two.", written
            )
        fields[name] = item
    if "title" not in fields:
        raise ValidationError('has no title. Add title = "...".')
    return fields.pop("key", fields["title"]), Draft(**fields)


def _readers(folder: Path) -> dict[str, Reader]:
    plain: dict[object, Reader] = {
        str: values.text,
        str | None: values.text,
        bool: values.flag,
        list[str]: several(values.text),
    }
    readers = {
        field.name: plain.get(field.type) or partial(_by_type, kind=field.type)
        for field in msgspec.structs.fields(Draft)
    }
    readers |= {
        "key": _key,
        "title": _line,
        "body": values.any_text,
        "parents": several(_key),
        "workspace": partial(_workspace, folder=folder),
        "skills": several(lambda skill: locate_skill(values.text(skill), folder)),
        "initial_status": values.one_of(("running", "blocked")),
        "max_runtime": values.duration,
    }
    aliases = {alias: readers[name] for alias, name in _ALIASES.items()}
    return readers | aliases | {"body_file": partial(_body_file, folder=folder)}


def _by_type(value: object, kind: Any) -> Any:
    """A value whose type and range Draft declares."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise ValidationError(f"is wrong: {str(error).replace(' | null', '')}.") from None


def _key(value: object) -> str:
    return str(value) if type(value) is int else _line(value)


def _line(value: object) -> str:
    """Keys that look alike must match, whatever kind of space was pasted into them."""
    return values.text(one_line(values.any_text(value)))


def _workspace(value: object, folder: Path) -> str:
    kind, colon, path = values.text(value).partition(":")
    kind = values.one_of(("scratch", "dir", "worktree"))(kind)
    return kind + colon + (locate(path.strip(), folder) if path else "")


def _body_file(value: object, folder: Path) -> str:
    return read_text(Path(locate(values.text(value), folder)), BODY_BYTES)
