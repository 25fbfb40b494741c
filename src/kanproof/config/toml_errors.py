"""Where things are in TOML text, which tomllib does not tell."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from kanproof.config.values import Keys
from kanproof.model.text import one_line

# Strings and comments are tokens only so that the punctuation inside them is passed over.
# The first repeat is not possessive, which with a lookahead goes wrong on Python 3.11.2.
_TOKENS = re.compile(
    r'''"""(?:[^"\\]++|\\.|"(?!""))*"{3,5}|"(?:[^"\\\n]++|\\.)*+"'''
    r"""|'''.*?'{3,5}|'[^'\n]*+'|#[^\n]*+|[\[\]{}=\n]""",
    re.DOTALL,
)
_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")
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


def key_lines(text: str) -> dict[Keys, int]:
    """The line on which each table and key of a valid document first appears."""
    lines: dict[Keys, int] = {}
    last_index: dict[Keys, int] = {}
    table: Keys = ()
    for line, head in _statements(text):
        if head.startswith("["):
            keys = table = _enter(head, last_index)
        else:
            keys = table + _names(f"{head} = 0")
        for length in range(1, len(keys) + 1):
            lines.setdefault(keys[:length], line)
    return lines


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """Each table header, and each key without its value, with the number of its line."""
    text += "\n"
    line, start, depth, in_value = 1, 0, 0, False
    for token in _TOKENS.finditer(text):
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


def format_keys(keys: Keys) -> str:
    """Such as `lanes.builder.env[2]`; people count from 1."""
    parts = (f"[{key + 1}]" if isinstance(key, int) else f".{one_line(key, 60)}" for key in keys)
    return "".join(parts).removeprefix(".")


def explain_syntax(text: str, complaint: str) -> tuple[int, str]:
    """The line of tomllib's complaint, and the complaint with that line's text and advice."""
    lines = text.rstrip("\n").split("\n")
    position = _POSITION.search(complaint)
    line = min(int(position[1]), len(lines)) if position and position[1] else len(lines)
    cause = one_line(_POSITION.sub("", complaint), 200)
    advice = _advise(lines[line - 1], cause)
    return line, f"not valid TOML ({cause}) in: {one_line(lines[line - 1], 80)}\n{advice}".strip()


def _advise(line: str, cause: str) -> str:
    if line.startswith("```"):
        return "Remove the Markdown fence around the text."
    if unseen := next((c for c in line if not c.isprintable() and c != "\t"), None):
        name = unicodedata.name(unseen, "control character").lower()
        return f"The line holds an invisible {name} (U+{ord(unseen):04X}). Type it afresh."
    return next((fix for start, fix in _ADVICE.items() if cause.startswith(start)), "")
