"""The scripts that a lane starts. They stay readable, though the user's other files do not."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kanproof.system.places import Places

# Words after which a file is run, and not merely named.
_STARTS_NEXT = (
    r"(ba|da|z)?sh|python[\d.]*|node|deno|bun|ruby|perl|exec|env|run|source|\.|then|else|do"
    r"|[;&|(]+"
)
_PASSED_OVER = r"-.*|\w+=.*"  # options, and variables set for the command


def started_by(argv: Sequence[str], places: Places) -> list[Path]:
    """Only those named by absolute path, and never one of the board's own files."""
    paths = (Path(word) for word in _programs(argv) if os.path.isabs(word) and os.path.isfile(word))
    return [
        path
        for path in paths
        if not path.resolve().is_relative_to(places.home) and str(path.resolve()) != places.database
    ]


def _programs(words: Sequence[str]) -> Iterator[str]:
    is_started, before = True, ""
    for word in words:
        if is_started and re.fullmatch(r"-\w*c", before):
            yield from _in_shell_script(word)
        elif is_started:
            yield word
        if not re.fullmatch(_PASSED_OVER, word):
            is_started = bool(re.fullmatch(_STARTS_NEXT, os.path.basename(word)))
        before = word


def _in_shell_script(script: str) -> Iterator[str]:
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        with suppress(ValueError):  # a quotation that goes on to the next line
            yield from _programs(list(words))
