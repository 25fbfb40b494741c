"""A TOML file whose errors are reported by file and line, which tomllib does not give."""

import re
import tomllib
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeVar

from kanproof.config.values import Advise, Keys, UnknownKey, ValidationError
from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line

T = TypeVar("T")

# Strings and comments are tokens only so that the punctuation inside them is passed over.
# The first repeat is not possessive, which with a lookahead goes wrong on Python 3.11.2.
_TOKENS = (
    r'''(?s)"""(?:[^"\\]++|\\.|"(?!""))*"{3,5}|"(?:[^"\\\n]++|\\.)*+"'''
    r"""|'''.*?'{3,5}|'[^'\n]*+'|#[^\n]*+|[\[\]{}=\n]"""
)
_POSITION = r" \(at (?:line (\d+), column \d+|end of document)\)$"
_ADVICE = {
    "Invalid value": 'Put text in straight "quotes", and write true and false in lower case.',
    "Expected newline": 'Put text in "quotes", and one key on a line.',
    "Expected '='": "Write key = value, or start a comment with #.",
    "Unescaped": "Double the backslash, or use 'single quotes'.",
    "Invalid hex": "Double the backslash, or use 'single quotes'.",
    "Illegal character '\\n'": 'Close the quote, or use """triple quotes""" for several lines.',
    "Cannot overwrite": "This key is set twice in one table.",
    "Cannot declare": "Merge the two tables; a table that repeats has [[double brackets]].",
}


class TomlFile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text

    def read(self, reader: Callable[[dict[str, Any]], T], advise: Advise | None = None) -> T:
        try:
            return reader(self._parse())
        except ValidationError as error:
            advice = advise and isinstance(error, UnknownKey) and advise(error.key, error.value)
            raise InvalidInput(self.remark(error.keys, advice or str(error))) from None

    def remark(self, keys: Keys, complaint: str) -> str:
        """Names the key as in `lanes.builder.env[2]`, counting from 1."""
        parts = (
            f"[{key + 1}]" if isinstance(key, int) else f".{one_line(key, 60)}" for key in keys
        )
        return f"{self.place(keys)}: {''.join(parts).removeprefix('.')} {complaint}"

    def place(self, keys: Keys) -> str:
        """`file:line` of the key, or of the nearest thing around it that starts a line."""
        while keys and keys not in self._lines:
            keys = keys[:-1]
        return f"{self.path}:{self._lines.get(keys, 1)}"

    @cached_property
    def _lines(self) -> dict[Keys, int]:
        """The line on which each table and key of a valid document first appears."""
        lines: dict[Keys, int] = {}
        last_index: dict[Keys, int] = {}
        table: Keys = ()
        for line, head in _statements(self.text):
            if head.startswith("["):
                keys = table = _enter(head, last_index)
            else:
                keys = table + _names(f"{head} = 0")
            for length in range(1, len(keys) + 1):
                lines.setdefault(keys[:length], line)
        return lines

    def _parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except ValueError as error:  # not only TOMLDecodeError: a huge integer raises its parent
            raise InvalidInput(f"{self.path}:{_syntax_error(self.text, str(error))}") from None
        except RecursionError:
            raise InvalidInput(f"{self.path}: its brackets are nested too deeply.") from None


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each table header, and each key without its value, with the number of its line."""
    text += "\n"
    line, start, depth, in_value = 1, 0, 0, False
    for token in re.finditer(_TOKENS, text):
        mark = token[0]
        depth += (mark in ("[", "{")) - (mark in ("]", "}"))
        if depth == 0 and not in_value and mark in ("=", "]"):
            yield line, text[start : token.end()].removesuffix("=").strip()
            in_value = True
        elif depth == 0 and mark == "\n":
            start, in_value = token.end(), False
        line += mark.count("\n")


def _enter(header: str, last_index: dict[Keys, int]) -> Keys:
    """The keys of a header's table, counting `[[repeated]]` ones in `last_index`."""
    *outer, name = _names(header)
    keys: Keys = ()
    for outer_name in outer:
        keys += (outer_name,)
        if keys in last_index:
            keys += (last_index[keys],)
    keys += (name,)
    if header.startswith("[["):
        last_index[keys] = last_index.get(keys, -1) + 1
        keys += (last_index[keys],)
    return keys


@lru_cache(maxsize=256)
def _names(statement: str) -> tuple[str, ...]:
    names = []
    value: Any = tomllib.loads(statement)
    while isinstance(value, dict) and value:
        name, value = value.popitem()
        names.append(name)
    return tuple(names)


def _syntax_error(text: str, complaint: str) -> str:
    """tomllib's complaint, after its line's number, with that line's text and advice."""
    lines = text.rstrip("\n").split("\n")
    position = re.search(_POSITION, complaint)
    line = min(int(position[1]), len(lines)) if position and position[1] else len(lines)
    cause = one_line(re.sub(_POSITION, "", complaint), 200)
    advice = _advise(lines[line - 1], cause)
    return f"{line}: not valid TOML ({cause}) in: {one_line(lines[line - 1], 80)}\n{advice}".strip()


def _advise(line: str, cause: str) -> str:
    if line.startswith("```"):
        return "Remove the Markdown fence around the text."
    if unseen := next((c for c in line if not c.isprintable() and c != "\t"), None):
        import unicodedata

        name = unicodedata.name(unseen, "control character").lower()
        return f"The line holds an invisible {name} (U+{ord(unseen):04X}). Type it afresh."
    return next((fix for start, fix in _ADVICE.items() if cause.startswith(start)), "")
