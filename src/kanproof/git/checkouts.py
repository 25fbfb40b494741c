"""Handles a repository's files in another folder, without trusting anything in that folder.

Whoever works there owns its `.git`, where a hook or a setting could make git run their code as the
host. So the host goes through the user's own git directory, with an index kept elsewhere.
"""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.git import objects
from kanproof.git.command import Git, literally
from kanproof.git.locate import common_dir, git_dir, is_repo
from kanproof.model.errors import GitError
from kanproof.util.files import atomic_write
from kanproof.util.globs import expand
from kanproof.util.untrusted_folders import copy_in, is_inside

# These stay out of a hand-in even where the project has no .gitignore.
# Only names that no project would use for its own source: `build` and `env` are not here.
_ALWAYS_IGNORED = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".eggs/", ".venv", "/venv/", ".tox/", ".nox/"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".ipynb_checkpoints/"),
    *(".coverage", ".coverage.*", "/coverage.xml", "htmlcov/", ".nyc_output/"),
    *("node_modules", ".eslintcache", "*.tsbuildinfo", "npm-debug.log*", ".DS_Store", "*.swp"),
    *(".aider*.history*", ".aider.tags.cache*", "**/.claude/settings.local.json"),
)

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


class IndexEntry(Struct, frozen=True):
    mode: str
    object: str
    path: str


class Checkout(Struct, frozen=True, dict=True):
    repo: Path
    folder: Path
    index: Path  # in a folder that only the host can write

    @property
    def git(self) -> Git:
        paths = {
            "GIT_DIR": git_dir(self.repo),
            "GIT_WORK_TREE": self.folder,
            "GIT_INDEX_FILE": self.index,
        }
        settings = (*_SETTINGS, *self._filter_settings())
        return Git(self.folder, settings, {k: str(v.absolute()) for k, v in paths.items()})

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
        """Start filters in the user's folder, which has their key and no worker's script."""
        top = shlex.quote(str(self.repo.absolute())).replace("%", "%%")
        start = f"cd {top} && export GIT_WORK_TREE=. && unset GIT_INDEX_FILE || exit; "
        for name, commands in self._filters.items():
            if name == objects.FILTER:  # it looks at the file itself
                continue
            if "process" in commands:  # git expands no % in this one
                yield f"filter.{name}.process={start.replace('%%', '%')}{commands['process']}"
            else:
                yield f"filter.{name}.clean={start}{commands.get('clean', 'cat')}"
                yield f"filter.{name}.smudge={start}{commands.get('smudge', 'cat')}"
                yield f"filter.{name}.required=true"  # or git stores the plain file if it fails

    def filtered(self, paths: Collection[str], *options: str) -> dict[str, str]:
        """Return the name of the user's filter for each path that goes through one."""
        if not (paths and self._filters):
            return {}
        listing = "".join(f"{path}\0" for path in paths)
        fields = self.git.run("check-attr", *options, "-z", "--stdin", "filter", stdin=listing)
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

    def entries(self) -> list[IndexEntry]:
        lines = (line.partition("\t") for line in self.git.fields("ls-files", "-z", "--stage"))
        return [IndexEntry(info[:6], info.split()[1], path) for info, _, path in lines]

    def submodules(self) -> Iterator[tuple[IndexEntry, "Checkout"]]:
        """Yield the submodules that the user has a copy of. The others stay empty."""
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
        """List the files that are neither tracked nor excluded. A repository ends in a slash."""
        exclude = self.index.with_name("exclude")
        exclude.write_bytes(exclude_patterns(ignored))
        rules = ("--exclude-standard", f"--exclude-from={exclude.absolute()}")
        return self.git.fields("ls-files", "-z", "--others", *rules, *options)

    def untracked_originals(self, paths: Sequence[str]) -> list[str]:
        """List the user's files at these paths that this checkout does not track."""
        if not paths:
            return []
        theirs = Checkout(self.repo, self.repo, self.index).git
        found = theirs.fields("ls-files", "-z", "--others", "--directory", *map(literally, paths))
        return [name.rstrip("/") for name in found]

    def copy_originals(self, paths: Sequence[str]) -> list[str]:
        """Copy in the user's untracked files that the project needs, and return their names."""
        names = self.untracked_originals(expand(self.repo, paths))
        for name in names:
            copy_in(self.repo / name, self.folder, name)
        return names


class Workspace(Struct, frozen=True):
    path: Path
    repo: Path
    base: str
    branch: str
    card_id: str
    remote: str | None = None  # where the base is a forge's

    @property
    def host_folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.host")

    @property
    def checkout(self) -> Checkout:
        return Checkout(self.repo, self.path, self.host_folder / "index")


class Saved(Struct, frozen=True, kw_only=True):
    """A workspace's files at one moment, as a pinned commit in the user's repository."""

    commit: str
    tree: str
    parents: tuple[str, ...]  # the worker's history, on which the files were put
    built_on: str


class WorkspaceState(Struct, kw_only=True):
    """What the host knows of a workspace. It is stored beside it, out of the worker's reach."""

    ready: bool = False  # until it is, no worker has had the files, and `saved` is all the work
    is_set_up: bool = False
    saved: Saved | None = None
    shared: str | None = None  # the saved commit that it last sent to other machines, or took
    landed: str | None = None  # the last landed hand-in that has been taken out of `saved`
    bases: list[str] = []  # every commit of the base that it has been given, the latest last
    tips: dict[str, str] = {}  # where one of those adds carried tests: the commit that is under it
    heads: tuple[str, ...] = ()  # the HEAD that it was last given, then any MERGE_HEAD
    tree: str = ""  # and the files
    conflicts: list[str] = []
    withheld: list[str] = []  # the user's untracked files: never handed in
    plans: list[str] = []  # whose boxes are for the board to tick
    generated: list[str] = []  # by set-up: ignored

    @property
    def ignored(self) -> list[str]:
        return [*self.withheld, *self.generated]


def exclude_patterns(paths: Iterable[str]) -> bytes:
    """Return an exclude file that covers common tools' output, and exactly these paths."""
    exact = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in paths)
    lines = (*_ALWAYS_IGNORED, *(re.sub(r"[\r\n]", "?", line) for line in exact))
    return os.fsencode("".join(f"{line}\n" for line in lines))


def users_patterns(repo: Path, config: Mapping[str, str]) -> bytes:
    """Return what the user excludes outside the project's own .gitignore files."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    everywhere = repo / os.path.expanduser(config.get("core.excludesfile") or default)
    files = (everywhere, common_dir(repo) / "info" / "exclude")
    return b"".join(
        file.read_bytes().removeprefix(b"\xef\xbb\xbf") + b"\n" for file in files if file.is_file()
    )


def tool_folders(added: Set[str]) -> list[str]:
    """Find new virtualenvs and caches, whatever they are called, by their marker files."""
    return [
        folder
        for folder, _, name in (path.rpartition("/") for path in added)
        if (name == "CACHEDIR.TAG" and folder)
        or (name == "pyvenv.cfg" and f"{folder}/bin/python" in added)
    ]


def is_under(path: str, roots: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(root.rstrip("/") + "/") for root in roots)


# These use json, because msgspec refuses file names that are not UTF-8.
def load_state(workspace: Workspace) -> WorkspaceState | None:
    file = workspace.host_folder / "ledger.json"
    return msgspec.convert(json.loads(file.read_bytes()), WorkspaceState) if file.exists() else None


def store_state(workspace: Workspace, state: WorkspaceState) -> None:
    folder = workspace.host_folder
    folder.mkdir(parents=True, exist_ok=True)
    atomic_write(folder / "ledger.json", json.dumps(msgspec.to_builtins(state)).encode())
