"""Whether a file that a check starts is the judge, or the program under test."""

import posixpath
import re

from kanproof.judge.shell import Simple
from kanproof.judge.trees import Tree

_JUDGING = "check|test|lint|verify|validate|grade|judge|smoke|gate|ci"
_JUDGE = re.compile(rf"(?i)(?<![a-z])(run)?({_JUDGING})s?(?![a-z])")
TOOLING = re.compile(rf"(?i)(?<![a-z])(run)?({_JUDGING}|script|tool|env|helper)s?(?![a-z])")
_PRODUCT = re.compile(r"(src|lib|bin|cmd)/.*|(main|app|cli|index|server|__main__)\.\w+")


def is_judge(path: str, command: Simple, base: Tree) -> bool:
    """A program under test is one that the card is there to change, or to write."""
    if path not in base and not command.is_sourcing:
        return bool(_JUDGE.search(path)) and not command.observed
    if TOOLING.search(path):
        return True
    in_package = posixpath.join(posixpath.dirname(path), "__init__.py") in base
    return not (command.observed or command.is_sourcing or in_package or _PRODUCT.fullmatch(path))
