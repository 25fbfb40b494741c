"""Path patterns: as .gitignore reads them but blind to letter case, and as a shell does."""

import os
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

_PIECES = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^\]/]+\])")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Globs:
    """A pattern without a slash matches at any depth; one that names a folder covers all in it.

    One that starts with `!` takes paths out again, and the last pattern that matches decides.
    Case is ignored because `Conftest.py` is `conftest.py` on the next machine to check it out.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        runs = groupby(map(str.strip, patterns), is_negated)
        self._last_first = [(negated, _compile(run)) for negated, run in runs][::-1]

    def __contains__(self, path: str) -> bool:
        verdicts = (not negated for negated, regex in self._last_first if regex.fullmatch(path))
        return next(verdicts, False)


def expand(folder: str | Path, patterns: Iterable[str]) -> list[str]:
    """The paths in `folder` that these name or match. A name such as `app/[id]` means itself."""
    import glob

    found: set[str] = set()
    for pattern in patterns:
        if os.path.lexists(Path(folder, pattern)):
            found.add(pattern)
        else:
            found.update(glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True))
    return sorted(path.rstrip("/") for path in found if ".git" not in path.split("/"))


def is_negated(pattern: str) -> bool:
    return pattern.lstrip().startswith("!")


def _compile(patterns: Iterable[str]) -> re.Pattern[str]:
    plain = (re.sub(r"^!|^\\(?=!)", "", pattern) for pattern in patterns)
    either = "|".join(_translate(pattern) for pattern in plain if pattern.strip("./ "))
    return re.compile(f"(?:{either or '(?!)'})(?:/.*)?", re.IGNORECASE | re.DOTALL)


def _translate(pattern: str) -> str:
    pattern = pattern.strip().rstrip("/")
    depth = "" if "/" in pattern else _WILDCARDS["**/"]
    pieces = _PIECES.split(pattern.removeprefix("./").removeprefix("/"))
    return depth + "".join(map(_translate_piece, pieces))


def _translate_piece(piece: str) -> str:
    if not _PIECES.fullmatch(piece):
        return re.escape(piece)
    if piece in _WILDCARDS:
        return _WILDCARDS[piece]
    negated = piece[1] == "!" and len(piece) > 3
    listed = piece[2:-1] if negated else piece[1:-1]
    members = "-".join(map(re.escape, listed.split("-")))
    choice = f"[{'^/' if negated else ''}{members}]"
    try:
        re.compile(choice)
    except re.error:  # a backward range, as in a folder named [user-id]
        return re.escape(piece)
    return f"(?:{choice}|{re.escape(piece)})"
