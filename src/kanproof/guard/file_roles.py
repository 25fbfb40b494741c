"""Decides whether a file that a command names is part of the check, or the code under test.

A file counts as part of the check unless it is known to be under test.
"""

import posixpath
import re
from collections.abc import Iterable

from msgspec import Struct

from kanproof.guard import shell
from kanproof.guard.trees import Tree
from kanproof.runners.generic import may_be_test

_CHECK_WORDS = "check|test|e2e|lint|verify|validate|grade|judge|smoke|gate|ci"
_CHECK_NAME = re.compile(rf"(?i)(?<![a-z])(run|self)?({_CHECK_WORDS})s?(?![a-z])")
TOOLING = re.compile(
    rf"(?i)(?<![a-z])(run|self)?({_CHECK_WORDS}|script|tool|env|helper)s?(?![a-z])"
)
_ENTRY_POINT = re.compile(r"(main|app|cli|index|server|__main__)\.\w+")
_PRODUCT = re.compile(rf"(src|lib|bin|cmd)/.*|{_ENTRY_POINT.pattern}|(.*/)?__main__\.py")
COMPILED = re.compile(r".*\.([ch](c|pp|xx)?|go|rs|java|kt|scala|cs|swift|zig|hs|ml|proto)")
_INTERPRETED = re.compile(r".*\.(py|[cm]?[jt]sx?|rb|php|pl|lua)")
CONTENT = re.compile(r".*\.(md|rst|adoc|tex|html|s?css|svg|png|jpg)")
# Only some parts of these configure a check, and those have their own rules.
_MANIFEST = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.cfg|package\.json|Cargo\.toml|go\.(mod|sum)|.*[.-]lock(\.\w+)?)"
    r"|.*requirements.*\.(txt|in)"
)


class Call(Struct, frozen=True):
    """A word in a shell command that may name a function."""

    name: str
    script: str  # the file that holds the command; empty for a check's own command line
    is_judged: bool  # something else judges its output
    is_unknown_program: bool  # it starts the command, and may be a function yet to be written


def is_check_script(path: str, base: Tree, *, is_judged: bool) -> bool:
    """Whether a file that is run is part of the check. `is_judged` is said of its output."""
    if path not in base:  # most often the program that the card is to write
        return bool(_CHECK_NAME.search(path)) and not is_judged
    return bool(TOOLING.search(path)) or not (is_judged or _is_entry_point(path, base))


def is_library_under_test(path: str, base: Tree, calls: Iterable[Call]) -> bool:
    """Whether a sourced file only defines functions, and every call of them is judged."""
    if path not in base:  # the card is to write it, or setup makes it
        return not TOOLING.search(path)
    functions, top_level = shell.split_functions(base.text(base.follow(path)))
    runs_something = any(
        command.words and command.words[0] not in shell.BOOKKEEPING and not command.is_sourcing
        for command in top_level
    )
    if TOOLING.search(path) or runs_something or (top_level and not functions):
        return False
    outside = [call for call in calls if call.script != path]
    if own := [call for call in outside if call.name in functions]:
        return all(call.is_judged for call in own)
    return any(call.is_judged and call.is_unknown_program for call in outside)


def is_argument_under_test(path: str, base: Tree, *, of_own_script: bool, is_judged: bool) -> bool:
    """Whether a file is under test that is given to a program which could run it or obey it."""
    if _MANIFEST.fullmatch(path):
        return True
    if _CHECK_NAME.search(path) and not _PRODUCT.fullmatch(path):
        return False
    if is_judged or COMPILED.fullmatch(path):
        return True
    if not _INTERPRETED.fullmatch(path):
        return _is_product(path, base)
    if of_own_script:
        return _is_product(path, base) or not TOOLING.search(path)
    return not is_check_script(path, base, is_judged=False)


def is_test(path: str) -> bool:
    is_in_test_folder = re.match(r"(.*/)?tests?\b", path)
    return may_be_test(path) or bool(is_in_test_folder and COMPILED.fullmatch(path))


def _is_entry_point(path: str, base: Tree) -> bool:
    return bool(_ENTRY_POINT.fullmatch(posixpath.basename(path))) and _is_product(path, base)


def _is_product(path: str, base: Tree) -> bool:
    in_package = posixpath.join(posixpath.dirname(path), "__init__.py") in base
    return in_package or _PRODUCT.fullmatch(path) is not None
