"""The demo's own folder: a repository, a config, a plan and a home for its board."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec import Struct

from kanproof.demo import shop
from kanproof.demo.cast import PARTS, RUNAWAY_SECONDS, Part
from kanproof.demo.stand_ins import write_files
from kanproof.model.errors import InvalidInput
from kanproof.repo.git import Git, check_version
from kanproof.system.trees import own_command

BOARD = "demo"
BASE = "main"

_USERS_SETTINGS = ("KANPROOF_", "HERMES_", "GIT_")
_LONGEST_RUN_SECONDS = 60


class Stage(Struct, frozen=True):
    folder: Path

    @property
    def repo(self) -> Path:
        return self.folder / "shop"

    @property
    def config(self) -> Path:
        return self.repo / "kanproof.toml"

    @property
    def plan(self) -> Path:
        return self.repo / "plan.toml"

    @property
    def launcher(self) -> Path:
        """`kanproof`, for the demo's board."""
        return self.folder / "kanproof"

    @property
    def variables(self) -> dict[str, str]:
        # The user's git settings could ask for a signing key, or rewrite line endings.
        home = str(self.folder / "home")
        return {"KANPROOF_HOME": home, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}

    def command(self, words: str) -> str:
        return f"{shlex.quote(str(self.launcher))} {words}"


@contextmanager
def set_stage(out: Path | None, *, runaway_seconds: int = RUNAWAY_SECONDS) -> Iterator[Stage]:
    """While it is open, this process sees none of the user's settings. The folder is kept."""
    check_version()
    stage = Stage(_empty_folder(out).resolve())
    users = {name: value for name, value in os.environ.items() if name.startswith(_USERS_SETTINGS)}
    for name in users:
        del os.environ[name]
    os.environ.update(stage.variables)
    try:
        _write_project(stage, runaway_seconds)
        _write_launcher(stage)
        yield stage
    finally:
        for name in stage.variables:
            del os.environ[name]
        os.environ.update(users)


def _empty_folder(out: Path | None) -> Path:
    """`out` itself, or a new folder in it if it holds anything."""
    if out is not None:
        if out.exists() and not out.is_dir():
            raise InvalidInput(f"{out} is not a folder. Give --out a folder, or a new name.")
        out.mkdir(parents=True, exist_ok=True)
        if not any(out.iterdir()):
            return out
    return Path(tempfile.mkdtemp(prefix="kanproof-demo-", dir=out))


def _write_project(stage: Stage, runaway_seconds: int) -> None:
    write_files(stage.repo, shop.START)
    git = Git(stage.repo, settings=("user.name=Kanproof demo", "user.email=demo@localhost"))
    git.run("init", "--quiet", "--initial-branch", BASE)
    git.run("add", "--force", *shop.START)
    git.run("commit", "--quiet", "--message", "Start the shop")
    stage.config.write_text(_config(runaway_seconds), encoding="utf-8")
    stage.plan.write_text("\n".join(map(_card, PARTS)), encoding="utf-8")


def _config(runaway_seconds: int) -> str:
    tables = [f'board = "{BOARD}"\n']
    for part in {part.lane: part for part in PARTS}.values():
        lane = {
            "description": "A stand-in: a script, with no model behind it",
            "command": [*own_command("kanproof.demo.stand_ins"), part.stand_in],
            "max_runtime": runaway_seconds if part.key == "runaway" else _LONGEST_RUN_SECONDS,
        }
        tables.append(_table(f"[lanes.{part.lane}]", lane))
    tests = shlex.join([sys.executable, "-m", "unittest"])
    return "\n".join([*tables, _table("[landing]", {"base": BASE, "checks.tests": tests})])


def _card(part: Part) -> str:
    card = {
        "key": part.key,
        "title": part.title,
        "lane": part.lane,
        "workspace": "worktree" if part.is_code else "scratch",
        "after": part.after,
    }
    return _table("[[card]]", card)


def _table(heading: str, values: Mapping[str, object]) -> str:
    """TOML spells these strings, numbers and lists as JSON does."""
    lines = (f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in values.items())
    return f"{heading}\n{''.join(lines)}"


def _write_launcher(stage: Stage) -> None:
    variables = [f"{name}={value}" for name, value in stage.variables.items()]
    program = [*own_command("kanproof"), "--config", str(stage.config), "--board", BOARD]
    script = f'#!/bin/sh\nexport {shlex.join(variables)}\nexec {shlex.join(program)} "$@"\n'
    stage.launcher.write_text(script, encoding="utf-8")
    stage.launcher.chmod(0o755)
