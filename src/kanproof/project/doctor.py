"""Finding, before the night starts, what would stop it. Nothing is mended, and no agent is run."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator

from kanproof.board.context import Board
from kanproof.model.actors import Actor
from kanproof.model.errors import KanproofError
from kanproof.model.limits import MIB, spell_size
from kanproof.model.settings import Config
from kanproof.project import (
    doctor_cluster,
    doctor_forge,
    doctor_landing,
    doctor_lanes,
    doctor_server,
)
from kanproof.project.findings import Finding, Level, from_refusal
from kanproof.repo.git import check_version
from kanproof.system.places import Places, kanproof_home
from kanproof.system.sandbox import containment

_LITTLE_ROOM = 1024 * MIB  # a few workspaces, with what set-up installs in them
_NO_ROOM = 32 * MIB


def examine(load: Callable[[], Config], locate: Callable[[Config], Places]) -> list[Finding]:
    """Takes ways to get the config and the board, since failing to is a finding too."""
    try:
        config = load()
    except KanproofError as error:
        broken = from_refusal("error", "config", error, "Correct that line.")
        return [broken, *_git(needed=False)]
    return [
        *_config(config),
        *_git(needed=config.landing is not None),
        *_guarded("repo", doctor_landing.repository(config), "Run `git status` there."),
        *_guarded("forge", _forge(config), "Correct [landing] in kanproof.toml."),
        *_guarded("sandbox", _sandbox(config), "Install bubblewrap."),
        *doctor_lanes.lanes(config),
        *_state_folder(config),
        *_guarded("board", _board(config, locate), "Name another with --db or --board."),
    ]


def _guarded(topic: str, findings: Iterable[Finding], usual_fix: str) -> Iterator[Finding]:
    try:
        yield from findings
    except KanproofError as error:
        yield from_refusal("error", topic, error, usual_fix)


def _config(config: Config) -> Iterator[Finding]:
    if config.path is None:
        message = "There is no kanproof.toml here or above, so no card can start."
        yield Finding("warning", "config", message, "Run `kanproof init` in your project.")
        return
    yield Finding("ok", "config", config.path)
    for warning in config.warnings:
        yield Finding("warning", "config", warning, "Remove it, or leave it for a later version.")


def _git(*, needed: bool) -> Iterator[Finding]:
    try:
        check_version()
    except KanproofError as error:
        yield from_refusal("error" if needed else "warning", "git", error, "Install git.")
    else:
        yield Finding("ok", "git", str(shutil.which("git")))


def _forge(config: Config) -> Iterator[Finding]:
    if config.landing and config.landing.remote:
        yield from doctor_forge.forge(config.landing)


def _sandbox(config: Config) -> Iterator[Finding]:
    found = containment(config.sandbox)
    if found.name != "none":
        yield Finding("ok", "sandbox", f"{found.name}. {found.limits}")
    elif config.sandbox == "off":
        yield Finding("warning", "sandbox", found.limits, 'Set sandbox = "auto" in kanproof.toml.')
    else:
        fix = "On Linux, install bubblewrap. Elsewhere, run Kanproof in a container."
        yield Finding("warning", "sandbox", found.limits, fix)


def _state_folder(config: Config) -> Iterator[Finding]:
    home = kanproof_home()
    if config.repo and home.is_relative_to(config.repo):
        message = f"{home} is inside your repository, so workspaces would lie among its files."
        yield Finding("warning", "state", message, "Set KANPROOF_HOME to a folder outside it.")
    free = shutil.disk_usage(next(filter(os.path.exists, (home, *home.parents)))).free
    if free >= _LITTLE_ROOM:
        yield Finding("ok", "state", f"{home}, with {free / _LITTLE_ROOM:.1f} GiB free")
        return
    level: Level = "error" if free < _NO_ROOM else "warning"
    fix = "Free some space (`kanproof gc` may help), or set KANPROOF_HOME to a larger disk."
    yield Finding(level, "state", f"Only {spell_size(free)} is free for {home}.", fix)


def _board(config: Config, locate: Callable[[Config], Places]) -> Iterator[Finding]:
    with Board(locate(config), config, Actor("doctor", "system")) as board:
        path = board.places.database
        if problems := board.db.integrity_problems():
            message = f"{path} is damaged: {'; '.join(problems[:3])}."
            yield Finding("error", "board", message, "Run `kanproof restore BACKUP`.")
            return
        yield Finding("ok", "board", f"{board.places.name}, at {path}, is intact")
        yield from doctor_server.server(board)
        with board.read():
            yield from doctor_lanes.holds(board)
            yield from doctor_landing.preflight(board)
            yield from doctor_landing.other_bases(board)
        yield from _guarded("cluster", doctor_cluster.cluster(board), "Correct kanproof.toml.")
