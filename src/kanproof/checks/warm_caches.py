"""Keeps the package and build caches that landed code left, and hands out private copies.

A snapshot is named by the tree whose checks left it, and is handed out only once that tree is on
the base. It holds no virtualenv, `node_modules` or output of the project's own: those are made
afresh, so neither an absolute path nor a removed dependency can carry over.
"""

import hashlib
import os
import subprocess
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from kanproof.git import bases
from kanproof.git.command import Git
from kanproof.git.locate import resolve_base
from kanproof.model.errors import KanproofError
from kanproof.model.limits import WARM_CACHE_BYTES, WHOLE_FILE_BYTES
from kanproof.model.settings import Landing
from kanproof.process.locks import Lock
from kanproof.runners.registry import BY_NAME
from kanproof.sandbox.rights import cache_variables
from kanproof.util.paths import BoardPaths, make_private
from kanproof.util.untrusted_folders import read_inside, remove_path

# The parts of a cache folder that their tools look up by content, or by name and version.
# Installed programs, and whatever else a test may leave there, are not among them.
_KEPT = """
    pip_cache_dir uv_cache_dir poetry_cache_dir/cache poetry_cache_dir/artifacts
    npm_config_cache/_cacache pnpm_home/store yarn_global_folder/cache bun_install_cache_dir
    xdg_cache_home/node/corepack xdg_cache_home/pnpm xdg_cache_home/yarn
    gocache gopath/pkg cargo_home/registry cargo_home/git
    gradle_user_home/caches/modules-2 gradle_user_home/wrapper
"""
_COMMITS_SEARCHED = 200
_SPARE_SNAPSHOTS = 2  # for held cards, besides one for each card that is being tested
# Tools only add to their caches, and a copy takes ever longer. So now and then one starts empty.
_GENERATIONS = 50


class WarmCaches:
    """The caches of one checkout or workspace. A fault here costs time, and is never an error."""

    def __init__(self, paths: BoardPaths, landing: Landing, caches: Path, folder: Path) -> None:
        self._landing = landing
        self._store = paths.warm / hashlib.sha256(os.fsencode(landing.repo)).hexdigest()[:16]
        self._caches = caches.resolve()
        self._folder = folder.resolve()
        self._generation = 0

    def restore(self) -> bool:
        """Copy the latest landed snapshot to `caches`, which must be new. Say if there was one."""
        if not (landed := self._landed()):
            return False
        snapshot, target = landed[0], self._folder / "target"
        wants_target = (snapshot / "target").exists() and not os.path.lexists(target)
        try:
            before = snapshot.stat()
            generation = int((snapshot / "generation").read_text())
            if generation >= _GENERATIONS:
                return False
            cache_variables(make_private(self._caches))  # runners write only to an empty one
            _copy(f"{snapshot}/caches/.", self._caches)
            if wants_target:
                _copy(snapshot / "target", target)
            if not os.path.samestat(before, snapshot.stat()):
                raise FileNotFoundError  # it was replaced meanwhile, so the copy may be partial
        except (OSError, ValueError):
            remove_path(self._caches)
            if wants_target:
                remove_path(target)
            return False
        self._generation = generation
        return True

    def save(self, tree: str, *, still_in_use: bool = False) -> None:
        """Store the caches as those of `tree`, whose code must be all that has written to them."""
        with suppress(OSError):
            parts = self._parts()
            if parts and sum(map(_size, parts.values())) <= WARM_CACHE_BYTES:
                with Lock.acquire(self._store / "lock"):
                    self._add(tree, parts, _copy if still_in_use else os.rename)
                    self._prune()

    def _parts(self) -> dict[str, Path]:
        """Return what is worth keeping, by its path in a snapshot."""
        parts = {f"caches/{name}": self._caches / name for name in _KEPT.split()}
        parts |= {str(part.relative_to(self._folder)): part for part in self._compiled_crates()}
        return {name: part for name, part in parts.items() if _exists_without_links(part)}

    def _add(self, tree: str, parts: dict[str, Path], take: Callable[[Path, Path], None]) -> None:
        new = self._store / "new"
        remove_path(new)
        (new / "caches").mkdir(parents=True)
        for name, part in parts.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            take(part, new / name)
        if (new / "target").exists():
            (new / "target/.gitignore").write_text("*\n")
        (new / "generation").write_text(str(self._generation + 1))
        self._discard(self._store / f"tree-{tree}")
        new.rename(self._store / f"tree-{tree}")

    def _prune(self) -> None:
        landed = self._landed()
        waiting = sorted({*self._store.glob("tree-*")} - {*landed}, key=os.path.getmtime)
        for snapshot in (*landed[1:], *waiting[: -self._landing.parallel - _SPARE_SNAPSHOTS]):
            self._discard(snapshot)

    def _discard(self, snapshot: Path) -> None:
        """Rename it first, so that nobody takes half a snapshot for a whole one."""
        old = self._store / "old"
        remove_path(old)
        with suppress(FileNotFoundError):
            snapshot.rename(old)
        remove_path(old)

    def _landed(self) -> list[Path]:
        """Return the snapshots whose trees are on the base, the latest first."""
        if not (stored := {*self._store.glob("tree-*")}):
            return []
        repo = Path(self._landing.repo)
        try:
            tip = bases.tip(repo, resolve_base(repo, self._landing.base), self._landing.remote)
            options = ("--first-parent", "--no-commit-header", "--format=%T")
            trees = Git(repo).text("rev-list", *options, f"-{_COMMITS_SEARCHED}", tip).split()
        except KanproofError:
            return []
        named = (self._store / f"tree-{tree}" for tree in dict.fromkeys(trees))
        return [snapshot for snapshot in named if snapshot in stored]

    def _compiled_crates(self) -> Iterator[Path]:
        """Yield what cargo's `target` holds of the crates that cargo fetched.

        The project's own are compiled again. Cargo judges them by mtimes, and does not notice that
        a checkout's path is compiled into them.
        """
        target = self._folder / "target"
        if not (target / ".rustc_info.json").exists():
            return
        fetched = self._fetched_crates()
        folders = (*target.glob("*/.fingerprint/*"), *target.glob("*/build/*"))
        kept = [each for each in folders if each.name.rpartition("-")[0] in fetched]
        hashes = {each.name.rpartition("-")[2] for each in kept}
        yield from kept
        for file in target.glob("*/deps/*"):
            if file.name.partition(".")[0].rpartition("-")[2] in hashes:
                yield file
        if kept:
            yield target / "CACHEDIR.TAG"

    def _fetched_crates(self) -> set[str]:
        """Name the locked crates that come from git or a registry, and not from the checkout."""
        lock = read_inside(self._folder, "Cargo.lock", WHOLE_FILE_BYTES) or b""
        homes = (self._caches / "cargo_home", BY_NAME["cargo"].usual_cache("CARGO_HOME"))
        downloads = {file.stem for home in homes for file in home.glob("registry/cache/*/*.crate")}
        fetched, own = set[str](), set[str]()
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # it may hold anything
            for crate in tomllib.loads(lock.decode())["package"]:
                source, download = crate.get("source", ""), f"{crate['name']}-{crate['version']}"
                is_fetched = source.startswith("git+") or (source and download in downloads)
                (fetched if is_fetched else own).add(crate["name"])
            return fetched - own
        return set()


def _exists_without_links(path: Path) -> bool:
    """A link could lead the host to take the user's files."""
    return os.path.exists(path) and os.path.realpath(path) == str(path)


def _size(path: Path) -> int:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sum(os.lstat(file).st_size for file in (str(path), *files))


def _copy(source: Path | str, target: Path) -> None:
    """Keep links and times. `cp` is quicker than shutil, and shares blocks where the disk can."""
    done = subprocess.run(["cp", "-a", source, target], capture_output=True)
    if done.returncode:
        raise OSError(os.fsdecode(done.stderr))
