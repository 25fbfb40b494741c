"""Files in which only the parts that steer the checks are protected."""

import configparser
import posixpath
import re

from kanproof.guard.command_analysis import CommandFiles
from kanproof.guard.makefiles import Makefile
from kanproof.runners.base import SectionReader
from kanproof.runners.registry import RUNNERS

# With these, the file that is checked out is not the file that was committed.
_FILTER = r"(?m)^.*(?:[\s!-]filter\b|\bworking-tree-encoding=|\bident\b).*$"
MIXED_FILES = {".gitattributes", *(name for runner in RUNNERS for name in runner.config_files)}


def changed_parts(name: str, old: str, new: str, reach: CommandFiles) -> list[str]:
    """The steering parts that differ between two versions of a file."""
    read = reader_for(name, reach)
    if read is None:
        return []
    try:
        before, after = read(old, reach), read(new, reach)
    except (ValueError, SyntaxError, RecursionError, configparser.Error):
        return ["it cannot be parsed"]
    return sorted(part for part in {*before, *after} if before.get(part) != after.get(part))


def reader_for(path: str, reach: CommandFiles) -> SectionReader | None:
    if path in reach.goals:
        goals = reach.goals[path]
        return lambda text, _: {"what the checks make": Makefile(text).steering(goals)}
    if posixpath.basename(path).lower() == ".gitattributes":
        return lambda text, _: {"a filter": re.findall(_FILTER, text)}
    return next(filter(None, (runner.section_reader(path) for runner in RUNNERS)), None)
