"""The demo's own folder: a repository, a config, a plan and a home for its board."""

import os
import shlex
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from kanproof.demo import shop
from kanproof.demo.cast import PARTS, Part
from kanproof.demo.stand_ins import write_files
from kanproof.model.cluster import Needs
from kanproof.model.errors import InvalidInput
from kanproof.model.settings import Lane
from kanproof.model.toml_text import as_toml
from kanproof.repo.git import Git, check_version
from kanproof.system.trees import own_command

BOARD = "demo"
BASE = "main"

_USERS_SETTINGS = ("KANPROOF_", "HERMES_KANBAN_", "GIT_", "OTEL_")
_LONGEST_RUN_SECONDS = 60


class Casting(Struct, frozen=True):
    token: str
    runaway_seconds: int
    real_lane: Lane | None

    def lane_for(self, part: Part) -> Lane:
        if self.real_lane and part.brief:
            return replace(self.real_lane, role="worker", needs=Needs())  # there is no cluster
        return Lane(
            name=part.lane,
            description="A stand-in: a script, with no model behind it",
            command=(*own_command("kanproof.demo.stand_ins"), part.stand_in),
            max_runtime=self.runaway_seconds if part.key == "runaway" else _LONGEST_RUN_SECONDS,
        )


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
    def report(self) -> Path:
        return self.folder / "report.md"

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
def set_stage(out: Path | None, casting: Casting, receiver_url: str) -> Iterator[Stage]:
    """While it is open, this process sees none of the user's settings. The folder is kept."""
    check_version()
    stage = Stage(_empty_folder(out).resolve())
    ours = stage.variables | _exporting_to(receiver_url, casting.token)
    hidden = [name for name in os.environ if name.startswith(_USERS_SETTINGS) or name in ours]
    users = {name: os.environ.pop(name) for name in hidden}
    os.environ.update(ours)
    try:
        _write_project(stage, casting)
        _write_launcher(stage)
        yield stage
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(users)


def _exporting_to(receiver_url: str, token: str) -> dict[str, str]:
    unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver_url,
        "OTEL_RESOURCE_ATTRIBUTES": f"kanproof.demo.token={token}",
        "no_proxy": ",".join(filter(None, (unproxied, "127.0.0.1"))),
    }


def _empty_folder(out: Path | None) -> Path:
    """`out` itself, or a new folder in it if it holds anything."""
    if out is not None:
        if out.exists() and not out.is_dir():
            raise InvalidInput(f"{out} is not a folder. Give --out a folder, or a new name.")
        out.mkdir(parents=True, exist_ok=True)
        if not any(out.iterdir()):
            return out
    return Path(tempfile.mkdtemp(prefix="kanproof-demo-", dir=out))


def _write_project(stage: Stage, casting: Casting) -> None:
    write_files(stage.repo, shop.START)
    git = Git(stage.repo, settings=("user.name=Kanproof demo", "user.email=demo@localhost"))
    git.run("init", "--quiet", "--initial-branch", BASE)
    git.run("add", "--force", *shop.START)
    git.run("commit", "--quiet", "--message", "Start the shop")
    stage.config.write_text(_config(casting), encoding="utf-8")
    stage.plan.write_text("\n".join(_card(part, casting) for part in PARTS), encoding="utf-8")


def _config(casting: Casting) -> str:
    tables, usual = [f'board = "{BOARD}"\n'], asdict(Lane(name=""))
    lanes = {lane.name: lane for lane in map(casting.lane_for, PARTS)}
    for lane in lanes.values():
        own = {key: value for key, value in asdict(lane).items() if value != usual[key]}
        tables.append(_table(f'[lanes."{own.pop("name")}"]', own))
    tests = shlex.join([sys.executable, "-m", "unittest"])
    return "\n".join([*tables, _table("[landing]", {"base": BASE, "checks.tests": tests})])


def _card(part: Part, casting: Casting) -> str:
    card = {
        "key": part.key,
        "title": part.title,
        "body": part.brief,
        "lane": casting.lane_for(part).name,
        "workspace": "worktree" if part.is_code else "scratch",
        "after": part.after,
    }
    return _table("[[card]]", card)


def _table(heading: str, values: Mapping[str, object]) -> str:
    given = {key: value for key, value in values.items() if value is not None}
    lines = (f"{key} = {as_toml(value)}\n" for key, value in given.items())
    return f"{heading}\n{''.join(lines)}"


def _write_launcher(stage: Stage) -> None:
    variables = [f"{name}={value}" for name, value in stage.variables.items()]
    program = [*own_command("kanproof"), "--config", str(stage.config), "--board", BOARD]
    script = f'#!/bin/sh\nexport {shlex.join(variables)}\nexec {shlex.join(program)} "$@"\n'
    stage.launcher.write_text(script, encoding="utf-8")
    stage.launcher.chmod(0o755)
