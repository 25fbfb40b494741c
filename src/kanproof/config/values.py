"""Readers for what people write by hand. Each returns a clean value, or says what is wrong."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import format_size, parse_duration
from kanproof.model.settings import ACP_AGENTS
from kanproof.model.text import did_you_mean, one_line

T = TypeVar("T")
Keys = tuple[str | int, ...]
Reader = Callable[[Any], Any]
Advise = Callable[[str, object], str | None]  # on an unknown key and its value

_LARGEST_COUNT = 1_000_000
_LARGEST_AMOUNT = 1_000_000_000


class ValidationError(Exception):
    """What is wrong, worded to follow the name of the key at `keys`."""

    def __init__(self, complaint: str, *keys: str | int) -> None:
        super().__init__(complaint)
        self.keys: Keys = keys


class UnknownKey(ValidationError):
    def __init__(self, key: str, value: object, known: Iterable[str]) -> None:
        super().__init__(f"is not a known key.{hint(key, known)}", key)
        self.key, self.value = key, value


def read_at(key: str | int, reader: Callable[[Any], T], value: object) -> T:
    try:
        return reader(value)
    except ValidationError as error:
        error.keys = (key, *error.keys)
        raise
    except InvalidInput as error:
        raise ValidationError(f"is wrong: {error}", key) from None


def read_table(
    value: object, readers: Mapping[str, Reader], misplaced: Mapping[str, str] = {}
) -> dict[str, Any]:
    """Read each key with its reader. `misplaced` has advice on keys that belong elsewhere."""
    fields = {}
    for key, item in table(value).items():
        if key not in readers:
            advice = misplaced.get(key)
            raise ValidationError(advice, key) if advice else UnknownKey(key, item, readers)
        fields[key] = read_at(key, readers[key], item)
    return fields


def hint(word: str, choices: Iterable[str]) -> str:
    """The nearest choice, or else all of them."""
    names = sorted(choices)
    return did_you_mean(word[:100], names) or (f" Choose from {', '.join(names)}." if names else "")


def expected(what: str, value: object) -> ValidationError:
    if isinstance(value, dict | list):
        found = "a table" if isinstance(value, dict) else "a list"
    elif isinstance(value, str):
        found = f'the text "{one_line(value, 60)}"'
    else:
        found = str(value).lower()
    return ValidationError(f"must be {what}, not {found}.")


def table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise expected("a table", value)
    return value


def any_text(value: object) -> str:
    if not isinstance(value, str):
        raise expected("text in quotes", value)
    if "\0" in value:
        raise ValidationError("cannot hold a NUL character.")
    return value


def text(value: object) -> str:
    if stripped := any_text(value).strip():
        return stripped
    raise ValidationError("cannot be blank. Fill it in or remove it.")


def lower_text(value: object) -> str:
    return text(value).lower()


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise expected("true or false, without quotes", value)
    return value


def count(value: object) -> int:
    if type(value) is not int or not 1 <= value <= _LARGEST_COUNT:
        raise expected(f"a whole number from 1 to {_LARGEST_COUNT:,}", value)
    return value


def dollars(value: Any) -> float:
    if type(value) not in (int, float) or not 0 < value <= _LARGEST_AMOUNT:
        raise expected("a number of dollars above 0, such as 2.50", value)
    return float(value)


def duration(value: Any) -> int:
    if type(value) not in (int, float, str):
        raise expected('a duration, such as "30m"', value)
    return parse_duration(value)


def one_of(choices: tuple[str, ...]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not isinstance(value, str):
            raise expected(f"one of {', '.join(choices)}, in quotes", value)
        if (word := lower_text(value)) not in choices:
            raise ValidationError(f"cannot be '{one_line(value, 60)}'.{hint(word, choices)}")
        return word

    return read


def matching(pattern: str, what: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if not re.fullmatch(pattern, found := text(value)):
            raise expected(what, value)
        return found

    return read


def named(value: object, reader: Callable[[Any], T], noun: str, example: str) -> dict[str, T]:
    """A table whose keys are names that the user chose."""
    items = table(value)
    if not all(name.strip() and name.isprintable() for name in items):
        raise ValidationError(f"has a {noun} without a readable name. Call it, say, `{example}`.")
    return {name: read_at(name, reader, item) for name, item in items.items()}


def several(reader: Callable[[Any], T]) -> Callable[[object], tuple[T, ...]]:
    """A list of what `reader` reads. A lone value counts as a list of one."""

    def read(value: object) -> tuple[T, ...]:
        if not isinstance(value, list):
            return (reader(value),)
        return tuple(read_at(index, reader, item) for index, item in enumerate(value))

    return read


def read_text(path: Path, limit: int) -> str:
    """A UTF-8 file's text, with no byte-order mark and with every line ending as `\\n`."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(
            f"{path}: cannot be read: {error.strerror}. {_path_advice(path)}"
        ) from None
    if len(data) > limit:
        raise InvalidInput(f"{path}: is over the limit of {format_size(limit)}. Make it smaller.")
    return decode_text(path, data)


def decode_text(path: Path, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_text(path, error.object.count(b"\n", 0, error.start)) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")))
    return text


def _not_text(path: Path, lines_before: int) -> InvalidInput:
    return InvalidInput(f"{path}:{lines_before + 1}: is not UTF-8 text. Save the file as UTF-8.")


def locate(written: str, folder: Path) -> str:
    """The absolute form of a path written in a file in `folder`.

    Links are not followed: a virtualenv's `python` is one, and only works by its own name.
    """
    return os.path.normpath(folder / os.path.expanduser(written))


def locate_skill(written: str, folder: Path) -> str:
    """A skill is a file, or else a name that the agent knows."""
    path = locate(written, folder)
    return path if "/" in written or written.endswith(".md") or os.path.exists(path) else written


def _path_advice(path: Path) -> str:
    with suppress(OSError):
        for name in os.listdir(path.parent):
            if name != path.name and name.casefold() == path.name.casefold():
                return f"Did you mean '{path.with_name(name)}'?"
    return "Check the path."


def board_slug(name: str) -> str:
    """A board's name, which also names its folder."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", slug := name.strip().lower()):
        raise InvalidInput(
            f"'{one_line(name, 80)}' cannot name a board. Use up to 64 letters, digits, - and _, "
            "starting with a letter or digit."
        )
    return slug


# Each has a module in `agents`, whose adapter is the class of the same name.
BUILT_IN_AGENTS = ("claude", "codex", "gemini", "opencode", "hermes")
NAMED_AGENTS = (*BUILT_IN_AGENTS, *ACP_AGENTS)
ENTRY_POINT_GROUP = "kanproof.agents"  # where other packages add theirs


def known_agent(name: str) -> str:
    """The name as it is registered. Plug-ins are slow to list, so built-ins are tried first."""
    wanted = name.strip().lower()
    if wanted in NAMED_AGENTS:
        return wanted
    from importlib.metadata import entry_points

    added = {entry.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP).names}
    if wanted in added:
        return added[wanted]
    raise InvalidInput(
        f"'{one_line(name, 60)}' is not a known agent.{hint(wanted, {*NAMED_AGENTS, *added})}"
        " For any other program, give a lane a `command` in kanproof.toml, which `kanproof init`"
        " writes, or `acp` if it speaks the Agent Client Protocol."
    )
