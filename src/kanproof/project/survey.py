"""A look at a repository's files. Nothing in it is ever run."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from kanproof.inputs.files import read_text
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import CONFIG_BYTES
from kanproof.repo.git import Git

_NOT_THE_PROJECT = re.compile(r"(?:^|/)(?:\.[^/]*|site-packages|node_modules)/")


class Recipe(Struct, frozen=True):
    """How to test one language's part of a project in a fresh checkout."""

    check: str | None = None
    setup: str | None = None
    copy: tuple[str, ...] = ()


class Survey:
    def __init__(self, repo: Path) -> None:
        self.repo = repo
        self.tracked = self._list("--cached")
        # A project that is new may have committed nothing yet.
        self.files = self.tracked or self._list("--others", "--exclude-standard")

    def text(self, name: str) -> str:
        """Empty where the file is missing or unreadable, which only costs a guess."""
        try:
            return read_text(self.repo / name, CONFIG_BYTES) if name in self.files else ""
        except InvalidInput:
            return ""

    def parsed(self, name: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(self.text(name))
        except ValueError:
            return None

    def is_loose(self, name: str) -> bool:
        """Whether the file is here but would be missing from a fresh checkout."""
        return name not in self.tracked and (self.repo / name).is_file()

    def _list(self, *options: str) -> set[str]:
        names = Git(self.repo).fields("ls-files", "-z", *options)
        return {name for name in names if not _NOT_THE_PROJECT.search(name)}
