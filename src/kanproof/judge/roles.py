"""Whether a file that a check names is the judge, or is known to be what it tests."""

import posixpath
import re

from kanproof.judge.shell import Simple
from kanproof.judge.trees import Tree

_JUDGING = "check|test|lint|verify|validate|grade|judge|smoke|gate|ci"
_JUDGE = re.compile(rf"(?i)(?<![a-z])(run)?({_JUDGING})s?(?![a-z])")
TOOLING = re.compile(rf"(?i)(?<![a-z])(run)?({_JUDGING}|script|tool|env|helper)s?(?![a-z])")
_PRODUCT = re.compile(r"(src|lib|bin|cmd)/.*|(main|app|cli|index|server)\.\w+|(.*/)?__main__\.py")
_TEST = re.compile(r"(.*/)?(test_[^/]*|[^/]*([._-](test|spec)|Tests?|Spec)\.\w+|[^/]*\.(bats|t))")
_COMPILED = re.compile(r".*\.([ch](c|pp|xx)?|go|rs|java|kt|scala|cs|swift|zig|hs|ml|proto)")
_INTERPRETED = re.compile(r".*\.(py|[cm]?[jt]sx?|rb|php|pl|lua)")
_CONTENT = re.compile(r".*\.(md|rst|adoc|tex|html|s?css|svg|png|jpg)")
# Only some parts of these steer a check, and those have their own rules.
_MANIFEST = re.compile(
    r"(.*/)?(pyproject\.toml|setup\.cfg|package\.json|Cargo\.toml|go\.(mod|sum)|.*[.-]lock(\.\w+)?)"
    r"|.*requirements.*\.(txt|in)"
)


def is_judge(path: str, command: Simple, base: Tree) -> bool:
    """Of a file that is run. A program under test is one that the card is to change, or write."""
    if path not in base and not command.is_sourcing:
        return bool(_JUDGE.search(path)) and not command.observed
    if TOOLING.search(path):
        return True
    return not (command.observed or command.is_sourcing or _is_product(path, base))


def is_subject(path: str, base: Tree, *, of_own_script: bool, observed: bool) -> bool:
    """Of a file that is handed to a program which could run it, or take its settings from it."""
    if _MANIFEST.fullmatch(path):
        return True
    if _JUDGE.search(path) and not _PRODUCT.fullmatch(path):
        return False
    if observed or _is_product(path, base) or is_compiled(path):
        return True
    return of_own_script and bool(_INTERPRETED.fullmatch(path)) and not TOOLING.search(path)


def is_test(path: str) -> bool:
    return bool(_TEST.fullmatch(path) or (is_compiled(path) and re.match(r"(.*/)?tests?\b", path)))


def is_content(path: str) -> bool:
    return _CONTENT.fullmatch(path) is not None


def is_compiled(path: str) -> bool:
    return _COMPILED.fullmatch(path) is not None


def _is_product(path: str, base: Tree) -> bool:
    in_package = posixpath.join(posixpath.dirname(path), "__init__.py") in base
    return in_package or _PRODUCT.fullmatch(path) is not None
