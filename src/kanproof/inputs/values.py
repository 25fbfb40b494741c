"""Readers of TOML values. Each returns a clean value or raises a `Mistake` that says where."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from kanproof.model.durations import parse_duration
from kanproof.model.errors import InvalidInput
from kanproof.model.text import did_you_mean, one_line

T = TypeVar("T")
Keys = tuple[str | int, ...]
Reader = Callable[[Any], Any]

_LARGEST_COUNT = 1_000_000
_LARGEST_AMOUNT = 1_000_000_000


class Mistake(Exception):
    """What is wrong, worded to follow the name of the key at `keys`."""

    def __init__(self, complaint: str, *keys: str | int) -> None:
        super().__init__(complaint)
        self.keys: Keys = keys


def read_at(key: str | int, reader: Callable[[Any], T], value: object) -> T:
    try:
        return reader(value)
    except Mistake as mistake:
        raise Mistake(str(mistake), key, *mistake.keys) from None
    except InvalidInput as error:
        raise Mistake(f"is wrong: {error}", key) from None


def read_table(
    value: object, readers: Mapping[str, Reader], misplaced: Mapping[str, str] = {}
) -> dict[str, Any]:
    """Read each key with its reader. `misplaced` has advice on keys that belong elsewhere."""
    fields = {}
    for key, item in table(value).items():
        if key not in readers:
            raise Mistake(misplaced.get(key) or _unknown(key, item, readers), key)
        fields[key] = read_at(key, readers[key], item)
    return fields


def _unknown(key: str, value: object, known: Iterable[str]) -> str:
    from kanproof.inputs import hermes_settings

    return hermes_settings.advice(key, value) or f"is not a known key.{hint(key, known)}"


def hint(word: str, choices: Iterable[str]) -> str:
    """The nearest choice, or else all of them."""
    names = sorted(choices)
    return did_you_mean(word[:100], names) or (f" Choose from {', '.join(names)}." if names else "")


def expected(what: str, value: object) -> Mistake:
    if isinstance(value, dict | list):
        found = "a table" if isinstance(value, dict) else "a list"
    elif isinstance(value, str):
        found = f'the text "{one_line(value, 60)}"'
    else:
        found = str(value).lower()
    return Mistake(f"must be {what}, not {found}.")


def table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise expected("a table", value)
    return value


def any_text(value: object) -> str:
    if not isinstance(value, str):
        raise expected("text in quotes", value)
    if "\0" in value:
        raise Mistake("cannot hold a NUL character.")
    return value


def text(value: object) -> str:
    if stripped := any_text(value).strip():
        return stripped
    raise Mistake("cannot be blank. Fill it in or remove it.")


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
            raise Mistake(f"cannot be '{one_line(value, 60)}'.{hint(word, choices)}")
        return word

    return read


def several(reader: Callable[[Any], T]) -> Callable[[object], tuple[T, ...]]:
    """A list of what `reader` reads. A lone value counts as a list of one."""

    def read(value: object) -> tuple[T, ...]:
        if not isinstance(value, list):
            return (reader(value),)
        return tuple(read_at(index, reader, item) for index, item in enumerate(value))

    return read
