"""Which paths a worker, a set-up or a check may read and write."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.model.settings import Config
from kanproof.runners.registry import RUNNERS
from kanproof.sandbox import tmpdirs, toolchains
from kanproof.sandbox.backends import UNCONFINED, Sandbox, select_backend
from kanproof.sandbox.policy import PolicyBuilder, real
from kanproof.sandbox.tool_settings import ToolSettings
from kanproof.util import postgres_url
from kanproof.util.paths import BoardPaths, make_private

_ALTERNATES_DEPTH = 5  # git's own limit


class Rights(Struct, frozen=True):
    sandbox: Sandbox
    env: dict[str, str]  # TMPDIR, caches and tools' settings; merge it over the command's own
    own: tuple[Path, ...]  # the folders that are this command's to fill


def confine(
    config: Config,
    places: BoardPaths,
    *,
    workdir: Path,
    private: Path,
    repo: Path | None,
    writable: Iterable[Path] = (),
    readable: Iterable[Path] = (),
    scripts: Iterable[Path] = (),
    agents_config: Path | None = None,
    hidden: Iterable[Path] = (),
    workdir_writable: bool = True,
) -> Rights:
    """The rights of a command in `workdir`.

    `private` is the caller's throw-away folder; only folders made in it here are opened. `scripts`
    are opened with their interpreters. `agents_config` is an agent's own stand-in for `~/.config`.
    `hidden` stays hidden whatever is opened above it. A missing `writable` path is made, as a
    folder.
    """
    temporary = tmpdirs.make(places, private)
    env = {"TMPDIR": str(temporary)}
    backend = select_backend(config.sandbox)
    if backend.name == "none":
        return Rights(UNCONFINED, env, (workdir, temporary))
    caches = real(make_private(cache_folder(places, workdir, private)))
    named = {repo, config.repo, config.landing.repo if config.landing else None}
    repos = [_repository_paths(path) for path in {real(path) for path in named if path}]
    builder = PolicyBuilder(
        system=toolchains.system_folders(),
        state=_state_paths(config, places),
        working_files=[path for found in repos for path in found.working],
        git_folders=[path for found in repos for path in found.private],
        withheld=hidden,
    )
    for path in (*toolchains.closed_system_files(), *_projects_beside(repos, builder)):
        builder.hide(path)
    builder.work_in(workdir, "write" if workdir_writable else "read")
    settings_folder = real(tempfile.mkdtemp(prefix="config-", dir=private))
    for path in (temporary, caches, settings_folder):
        builder.work_in(path, "write")
    for path in sorted(writable):
        builder.let_write(path)
    shared = [path for found in repos for path in found.shared]
    everywhere = filter(None, os.environ.get("KANPROOF_READABLE", "").split(os.pathsep))
    for path in (*shared, *toolchains.own_installation(), *readable, *map(Path, everywhere)):
        builder.let_read(path)
    tools, settings = toolchains.Toolchains(builder), ToolSettings(builder, settings_folder)
    tools.open_all()
    for path in shared:
        tools.open_interpreter(path)
    for path in scripts:
        tools.open_script(path)
    settings.provide(tools.prefixes, agents_config)
    env |= settings.env
    variables = cache_variables(caches, builder.may_write)
    if backend.has_namespaces and os.path.isdir(places.state):  # an auditor may have none
        # Go and cargo compile a dependency again if its path changes. Here a link can exist for
        # one sandbox alone, so each finds its own caches at the same path.
        link = str(real(places.state) / "own-caches")
        builder.policy.links[link] = str(caches)
        variables = {name: value.replace(str(caches), link) for name, value in variables.items()}
    own = (workdir, private, temporary, caches)
    return Rights(Sandbox(backend, builder.policy), env | variables, own)


def cache_folder(places: BoardPaths, workdir: Path, private: Path) -> Path:
    """No two cards or checkouts share caches, so that none can leave another a forgery."""
    workdir, workspaces = real(workdir), real(places.workspaces)
    if workspaces in workdir.parents:
        return places.caches(workdir.relative_to(workspaces).parts[0])
    return private / "caches"


def cache_variables(
    caches: Path, may_write: Callable[[Path], bool] = lambda _: False
) -> dict[str, str]:
    """Let each runner prepare its part of `caches`, and return the variables that point there."""
    variables: dict[str, str] = {}
    for runner in RUNNERS:
        variables |= runner.cache_environment(caches, may_write)
    return variables


def _state_paths(config: Config, places: BoardPaths) -> Iterator[str]:
    yield from (places.home, places.state)
    if places.is_shared:
        yield from map(str, postgres_url.socket_paths(places.database))
    else:
        database = real(places.database)
        yield from (f"{database}{suffix}" for suffix in ("", "-wal", "-shm", "-journal"))
    if config.path:
        yield config.path


class RepositoryPaths(Struct, frozen=True):
    working: list[Path]  # every working tree
    private: list[Path]  # git's own folders: settings, refs, hooks
    shared: list[Path]  # objects and virtualenvs


def _projects_beside(repos: list[RepositoryPaths], builder: PolicyBuilder) -> Iterator[Path]:
    """Where projects are kept among the system's files, as in /opt. Homebrew is a clone too."""
    on_path = [real(folder) for folder in os.get_exec_path()]
    for parent in {tree.parent for found in repos for tree in found.working}:
        if builder.policy.access(parent) != "hidden":
            for marker in parent.glob("*/.git"):
                if not any(folder.is_relative_to(marker.parent) for folder in on_path):
                    yield marker.parent


def _repository_paths(repo: Path) -> RepositoryPaths:
    """Read from git's files, since starting git would slow the start of every run."""
    own = _git_folder(repo)
    common = next(_paths_in(own / "commondir", own), own)
    working = [repo, *([common.parent] if common.name == ".git" else [])]
    linked = list(common.glob("worktrees/*"))
    working += [file.parent for folder in linked for file in _paths_in(folder / "gitdir", folder)]
    embedded = [folder for tree in set(working) for folder in _embedded_submodules(tree)]
    folders = (common, *linked, *embedded)
    stores = [store for folder in folders for store in _object_stores(folder)]
    return RepositoryPaths(
        working=working,
        private=[own, common, *(tree / ".git" for tree in working)],
        shared=[
            *(found for store in stores for found in _with_alternates(store, _ALTERNATES_DEPTH)),
            common / "lfs" / "objects",
            *(environment for tree in working for environment in _virtualenvs(tree)),
        ],
    )


def _git_folder(tree: Path) -> Path:
    """In a linked worktree or a submodule, `.git` is a file that names the folder."""
    return next(_paths_in(tree / ".git", tree, prefix="gitdir: "), tree / ".git")


def _embedded_submodules(tree: Path) -> Iterator[Path]:
    """A clone that was made a submodule where it stood keeps its git folder there."""
    for line in _lines(tree / ".gitmodules"):
        key, _, value = line.partition("=")
        inner = Path(os.path.realpath(tree / value.strip().strip('"')))
        if key.strip() == "path" and tree.resolve() in inner.parents:
            yield from [inner / ".git"] if os.path.isdir(inner / ".git") else []
            yield from _embedded_submodules(inner)


def _object_stores(git_folder: Path) -> Iterator[Path]:
    yield git_folder / "objects"
    for folder, inner, files in os.walk(git_folder / "modules"):
        if "HEAD" in files:  # a submodule's name may span several folders
            inner.clear()
            yield from _object_stores(Path(folder))


def _with_alternates(store: Path, depth: int) -> Iterator[Path]:
    yield store
    if depth:
        for other in _paths_in(store / "info" / "alternates", store):
            yield from _with_alternates(other, depth - 1)


def _virtualenvs(tree: Path) -> Iterator[Path]:
    """Those at the top of the tree, and the active one wherever in it that lies."""
    yield from (marker.parent for marker in tree.glob("*/pyvenv.cfg"))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        active = os.environ.get(variable)
        if active and tree.resolve() in Path(active).resolve().parents:
            yield Path(active)


def _paths_in(file: Path, base: Path, prefix: str = "") -> Iterator[Path]:
    """The paths that a file of git's lists, one a line."""
    for line in _lines(file):
        if line and not line.startswith("#"):
            yield Path(os.path.realpath(base / line.removeprefix(prefix)))


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:  # most of these files are optional
        return []
