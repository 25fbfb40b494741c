"""A repository's files in some other folder, handled without trusting anything in that folder.

Whoever works there owns its `.git`, where a hook or a setting could make git run their code as
the host. So the host goes through the user's own git directory, with an index kept elsewhere.
"""

import hashlib
import os
import shlex
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from kanproof.model.errors import GitError
from kanproof.repo import excludes, lfs
from kanproof.repo.files import copy_in, is_inside
from kanproof.repo.git import Git, literally
from kanproof.repo.locate import git_dir, is_repo

SUBMODULE = "160000"

# The user's settings describe their own working tree, not this one.
_SETTINGS = (
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "core.untrackedCache=false",
    "core.ignoreStat=false",
    "core.safecrlf=false",
    "index.sparse=false",
)


class Entry(Struct, frozen=True):
    mode: str
    object: str
    path: str


class Checkout(Struct, frozen=True, dict=True):
    repo: Path
    folder: Path
    index: Path  # in a folder that only the host can write

    @property
    def git(self) -> Git:
        places = {
            "GIT_DIR": git_dir(self.repo),
            "GIT_WORK_TREE": self.folder,
            "GIT_INDEX_FILE": self.index,
        }
        settings = (*_SETTINGS, *self._filter_settings())
        return Git(self.folder, settings, {k: str(v.absolute()) for k, v in places.items()})

    @cached_property
    def _filters(self) -> dict[str, dict[str, str]]:
        """The settings of each clean and smudge filter that the user has, by its name."""
        found: dict[str, dict[str, str]] = {}
        for key, value in Git(self.repo).config().items():
            name, _, setting = key.removeprefix("filter.").rpartition(".")
            if key.startswith("filter.") and value:
                found.setdefault(name, {})[setting] = value
        return found

    def _filter_settings(self) -> Iterator[str]:
        """Filters start in the user's folder, which has their key and no script of a worker's."""
        top = shlex.quote(str(self.repo.absolute())).replace("%", "%%")
        start = f"cd {top} && export GIT_WORK_TREE=. && unset GIT_INDEX_FILE || exit; "
        for name, given in self._filters.items():
            if name == lfs.FILTER:  # it looks at the file itself
                continue
            if "process" in given:  # git expands no % in this one
                yield f"filter.{name}.process={start.replace('%%', '%')}{given['process']}"
            else:
                yield f"filter.{name}.clean={start}{given.get('clean', 'cat')}"
                yield f"filter.{name}.smudge={start}{given.get('smudge', 'cat')}"
                yield f"filter.{name}.required=true"  # or git stores the plain file if it fails

    def filtered(self, paths: Collection[str], *options: str) -> dict[str, str]:
        """Which of the user's filters each path goes through, if any."""
        if not (paths and self._filters):
            return {}
        asked = "".join(f"{path}\0" for path in paths)
        fields = self.git.run("check-attr", *options, "-z", "--stdin", "filter", stdin=asked)
        rows = fields.split("\0")[:-1]
        names = zip(rows[::3], rows[2::3], strict=True)
        return {path: name for path, name in names if name in self._filters}

    def write(self, tree: str) -> None:
        """Make the tracked files those of `tree`, whatever they are now. Others stay."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git.run("read-tree", "--reset", "-u", tree)
        for entry, inner in self.submodules():
            try:
                inner.write(entry.object)
            except GitError as error:
                raise GitError(
                    f"Cannot fill the submodule {entry.path} from your copy of it. Run "
                    f"`git submodule update --init --recursive` in {self.repo}. ({error})"
                ) from None

    def entries(self) -> list[Entry]:
        lines = (line.partition("\t") for line in self.git.fields("ls-files", "-z", "--stage"))
        return [Entry(facts[:6], facts.split()[1], path) for facts, _, path in lines]

    def submodules(self) -> Iterator[tuple[Entry, "Checkout"]]:
        """Those of which the user has a copy. The others stay empty, as they are for the user."""
        if (self.folder / ".gitmodules").exists():
            for entry in self.entries():
                if entry.mode == SUBMODULE and (inner := self.submodule(entry.path)):
                    yield entry, inner

    def submodule(self, path: str) -> "Checkout | None":
        if not (is_repo(self.repo / path) and is_inside(self.folder, path)):
            return None
        name = hashlib.sha256(os.fsencode(self.folder / path)).hexdigest()[:16]
        return Checkout(self.repo / path, self.folder / path, self.index.with_name(f"index-{name}"))

    def strays(self, ignored: Sequence[str], *options: str) -> list[str]:
        """Files that are neither tracked nor excluded. A repository among them ends in a slash."""
        exclude = self.index.with_name("exclude")
        exclude.write_bytes(excludes.patterns(ignored))
        rules = ("--exclude-standard", f"--exclude-from={exclude.absolute()}")
        return self.git.fields("ls-files", "-z", "--others", *rules, *options)

    def untracked_originals(self, paths: Sequence[str]) -> list[str]:
        """What the user has at these paths that is not tracked here."""
        if not paths:
            return []
        theirs = Checkout(self.repo, self.repo, self.index).git
        found = theirs.fields("ls-files", "-z", "--others", "--directory", *map(literally, paths))
        return [name.rstrip("/") for name in found]

    def copy_originals(self, paths: Sequence[str]) -> list[str]:
        """Bring in untracked files that the project needs, and name them."""
        names = self.untracked_originals(paths)
        for name in names:
            copy_in(self.repo / name, self.folder, name)
        return names
