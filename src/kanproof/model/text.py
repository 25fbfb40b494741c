"""Validates, escapes and shortens the text that people and agents write."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import check_size

T = TypeVar("T")

# Patterns stay strings until used: compiling them all would slow every short command.
_ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
# Unicode files these under letters and marks, but they are drawn as nothing.
_BLANKS = (
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def check_text(what: str, text: str | None, limit: int) -> None:
    """Refuse text that is too long, or that no database or command line can carry."""
    if text is None:
        return
    check_size(what, len(text), limit)
    try:
        check_size(what, len(text.encode()), limit)
    except UnicodeEncodeError:
        raise InvalidInput(f"{what} is not valid UTF-8.") from None
    if "\0" in text:
        raise InvalidInput(f"{what} holds a NUL character.")


def require_text(what: str, text: str | None, limit: int) -> str:
    check_text(what, text, limit)
    if text is None or not text.strip():
        raise InvalidInput(f"{what} cannot be blank.")
    return text.strip()


def printable(text: str) -> str:
    """Drop whatever would steer a terminal. Newlines and tabs stay. For code, use `visible`."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_CONTROLS, "", re.sub(_ESCAPES, "", text))


def visible(code: str) -> str:
    """Write each character that cannot be seen as in <U+001B>. Newlines and tabs stay."""
    unseen = (c for c in set(code) - {"\n", "\t"} if not c.isprintable() or re.match(_BLANKS, c))
    return code.translate({ord(character): _code_point(character) for character in unseen})


def visible_prose(text: str) -> str:
    """Show control characters in prose, keeping the joiners that emoji and some scripts need."""
    return re.sub(_CONTROLS, lambda found: _code_point(found[0]), text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    line = " ".join(printable(text.replace("\r", " ")).split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"


def code_line(code: str, width: int | None = None) -> str:
    """A command, or the name of a file or a test, on one line and with nothing dropped."""
    return one_line(visible(code.strip("\n")).replace("\n", _code_point("\n")), width)


def clip(text: str, size: int, *, keep_end: bool = False, whole: int = 0) -> str:
    """Cut to at most `size` bytes of UTF-8, and say so. `text` may be part of `whole` bytes."""
    data = text.encode()
    if len(data) <= size:
        return text
    mark = f"[cut: {max(len(data), whole)} bytes in all]"
    room = max(size - len(mark) - 1, 0)
    if keep_end:
        return f"{mark}\n{data[len(data) - room :].decode(errors='ignore')}"
    return f"{data[:room].decode(errors='ignore')}\n{mark}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is near."""
    import difflib

    near = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


def first_few(items: Sequence[T], most: int, describe: Callable[[T], str] = str) -> str:
    """As in "a, b and 3 more"."""
    named = ", ".join(map(describe, items[:most]))
    return named if len(items) <= most else f"{named} and {len(items) - most} more"


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def as_toml(value: object) -> str:
    """Write a value as one line of TOML. Scalars are as in JSON, but DEL is escaped."""
    import json  # here, since short commands need none of it

    if isinstance(value, Mapping):
        pairs = (f"{as_toml(key)}={as_toml(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _code_point(character: str) -> str:
    return f"<U+{ord(character):04X}>"
