"""What a recipe sees of a project, and how it takes options from CI's commands."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from kanproof.project.ci_files import Command, Job


class Project(Struct, frozen=True):
    """What `init` sees of a repository. Nothing in it is ever run."""

    repo: Path
    tracked: set[str]
    files: set[str]  # the tracked ones, or the untracked if nothing is committed yet
    text: Callable[[str], str]  # empty where the file is missing or unreadable
    jobs: list[Job]
    warn: Callable[[str], None]

    def parsed(self, name: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.text(name))
        except (ValueError, RecursionError):
            return None

    def is_loose(self, name: str) -> bool:
        """Whether the file is here but would be missing from a fresh checkout."""
        return name not in self.tracked and (self.repo / name).is_file()

    def has(self, path: str) -> bool:
        """Whether a fresh checkout has this file or folder."""
        path = posixpath.normpath(path)
        return path == "." or any(f"{name}/".startswith(f"{path}/") for name in self.files)

    def ci_arguments(self, *start: str) -> list[Command]:
        """List the arguments of each command in CI that starts with these words."""
        return arguments_after(start, (command for job in self.jobs for command in job))


class Recipe(Struct, frozen=True):
    """How to check one language's part of a project in a fresh checkout."""

    checks: dict[str, str] = {}  # by kind: tests, lint, format or typecheck
    setup: str | None = None


class Options(Struct, frozen=True):
    """The options of a tool that are worth taking from CI, with spaces between them."""

    flags: str = ""
    with_value: str = ""
    left_with_value: str = ""  # not taken, and their values could be mistaken for arguments

    def pick(self, words: Sequence[str], keeps: Callable[[str], bool] | None = None) -> Command:
        """Return the known options, and the other arguments that `keeps` accepts."""
        picked: list[str] = []
        rest = list(words)
        while rest:
            word = rest.pop(0)
            name, equals, _ = word.partition("=")
            has_value = not equals and bool(rest) and not rest[0].startswith("-")
            if name in self.with_value.split():
                picked += [word, rest.pop(0)] if has_value else [word] if equals else []
            elif name in self.left_with_value.split() and has_value:
                rest.pop(0)
            elif word in self.flags.split() or (keeps and word[:1] != "-" and keeps(word)):
                picked.append(word)
        return tuple(picked)


def arguments_after(start: Command, commands: Iterable[Command]) -> list[Command]:
    return [command[len(start) :] for command in commands if command[: len(start)] == start]


def agreed(choices: Iterable[Command]) -> Command:
    """Return the arguments that CI always gives. Where its runs differ, each covers only a part."""
    distinct = set(choices)
    return distinct.pop() if len(distinct) == 1 else ()
