"""Just enough of the shell's grammar to tell which programs a command line starts."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_NESTING = 4
_SEPARATOR = re.compile(r"[;&|()]+")
_PREFIX = re.compile(r"[A-Za-z_]\w*=.*|if|then|else|elif|do|while|until|!|\{", re.DOTALL)
_COMPARERS = {"grep", "egrep", "fgrep", "diff", "cmp"}


class Simple(Struct, frozen=True):
    """One program and its arguments.

    It is `observed` if something else judges its output. Then it is under test, not the judge.
    """

    words: tuple[str, ...]
    observed: bool = False

    @property
    def is_sourcing(self) -> bool:
        return self.words[0] in (".", "source")


def simple_commands(script: str) -> Iterator[Simple]:
    for line in script.replace("\\\n", " ").split("\n"):
        if line.lstrip().startswith("#"):
            continue
        for _ in range(_NESTING):
            for inner in _SUBSTITUTION.finditer(line):
                commands = _split(inner[1] or inner[2] or "", script)
                yield from (Simple(each.words, True) for each in commands)
            line = _SUBSTITUTION.sub("$_", line)
        yield from _split(line, script)


def unrolled(commands: Iterable[Simple], files: Callable[[str], list[str]]) -> Iterator[Simple]:
    """A command that uses a `for` loop's variable comes again for each file that it stands for."""
    loops: dict[str, list[str]] = {}
    for command in commands:
        yield command
        match command.words:
            case ("for", name, "in", *patterns):
                found = [path for pattern in patterns for path in files(pattern)]
                loops |= {f"${name}": found, f"${{{name}}}": found}
        for variable in loops.keys() & command.words:
            for path in loops[variable]:
                words = (path if word == variable else word for word in command.words)
                yield Simple(tuple(words), command.observed)


def _split(line: str, script: str) -> Iterator[Simple]:
    groups: list[tuple[list[str], str]] = []
    words: list[str] = []
    for token in (*_tokens(line), ";"):
        if _SEPARATOR.fullmatch(token):
            groups.append((words, token))
            words = []
        elif words or not _PREFIX.fullmatch(token):
            words.append(token)
    readers = [following[:1] for following, _ in groups[1:]]
    for (words, ending), reader in zip(groups, [*readers, []], strict=True):
        if words:
            is_compared = ending == "|" and not _COMPARERS.isdisjoint(reader)
            yield Simple(tuple(words), is_compared or _is_saved(words, script))


def _is_saved(words: list[str], script: str) -> bool:
    """In a file that the script names again, so that something may read it."""
    files = (file for sign, file in pairwise(words) if sign == ">")
    kept = (file for file in files if not re.search(r"^/dev/|log", file))
    return any("$" in file or script.count(file) > 1 for file in kept)


def _tokens(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:  # a quote that closes on a later line
        return line.split()
