"""Reads a commit's files on demand, within a memory budget."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property

from msgspec import Struct

from kanproof.git import commits
from kanproof.git.command import Git
from kanproof.model.limits import KIB, MIB
from kanproof.runners.registry import runner_for

LINK_MODE = "120000"
_LINK_DEPTH = 8
_ALWAYS_READ = 256 * KIB
_READ_BUDGET = 32 * MIB  # for all the longer files that are read from one tree


class TreeEntry(Struct, frozen=True):
    mode: str
    blob: str


class Tree:
    """A commit's files. `load` gives a blob's bytes, and is called only when they are needed."""

    def __init__(
        self, entries: Mapping[str, TreeEntry], load: Callable[[TreeEntry], bytes | None]
    ) -> None:
        self.entries = entries
        self._load = load
        self._texts: dict[str, str] = {}
        self._too_big: set[str] = set()
        self._budget = _READ_BUDGET

    def __contains__(self, path: object) -> bool:
        return path in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def text(self, path: str) -> str:
        """Return a file's text, a link's target, or nothing where there is no such file.

        A file that is too big to read counts as one line, which changes whenever the file does.
        """
        if path not in self._texts:
            data = self._load(self.entries[path]) if path in self else b""
            if data and len(data) > _ALWAYS_READ:
                self._budget -= len(data)
                data = data if self._budget >= 0 else None
            if data is None:
                self._too_big.add(path)
                data = f"(a large file, {self.entries[path].blob})".encode()
            line_end = runner_for(path).line_end
            self._texts[path] = re.sub(line_end, "\n", data.decode("utf-8-sig", "replace"))
        return self._texts[path]

    def is_too_big(self, path: str) -> bool:
        return bool(self.text(path)) and path in self._too_big

    def changed_from(self, other: "Tree") -> list[str]:
        """List the paths that differ. A rename is two changes, so both of its names are judged."""
        paths = self.entries.keys() | other.entries.keys()
        return sorted(path for path in paths if self.entries.get(path) != other.entries.get(path))

    def has_folder(self, path: str) -> bool:
        return path in self._folders

    @cached_property
    def _folders(self) -> set[str]:
        return {folder for path in self for folder in _folders_of(path)}

    @cached_property
    def links(self) -> dict[str, str]:
        """Each symbolic link's target, as a path from the root."""
        return {
            path: posixpath.normpath(posixpath.join(posixpath.dirname(path), self.text(path)))
            for path, entry in self.entries.items()
            if entry.mode == LINK_MODE
        }

    def names(self, path: str) -> list[str]:
        """List the path, and the others by which links lead to it."""
        found = newest = {path}
        for _ in range(_LINK_DEPTH if self.links else 0):
            newest = {
                link + name[len(target) :]
                for name in newest
                for target in (name, *_folders_of(name))
                for link in self._links_to.get(target, ())
            } - found
            found = found | newest
        return [path, *sorted(found - {path})]

    @cached_property
    def _links_to(self) -> dict[str, list[str]]:
        by_target: dict[str, list[str]] = {}
        for link, target in self.links.items():
            if not link.startswith(f"{target}/"):  # one to its own folder gives names without end
                by_target.setdefault(target, []).append(link)
        return by_target

    def follow(self, path: str) -> str:
        for _ in range(_LINK_DEPTH):
            path = self.links.get(path, path)
        return path


def _folders_of(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path).rstrip("/"):
        yield path


def tree_of(git: Git, commit: str) -> Tree:
    entries = {path: TreeEntry(*facts) for path, facts in commits.list_files(git, commit).items()}
    return Tree(entries, lambda entry: commits.read_file(git, entry.mode, entry.blob))


NO_FILES = Tree({}, lambda _: b"")
