"""Finding and reading kanproof.toml.

`run --agent` and `--check`, where a config already exists.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from kanproof.config import sections, values
from kanproof.config.sections import CARD_KEYS, read_landing, read_lanes
from kanproof.config.toml_file import TomlFile
from kanproof.config.values import Reader, ValidationError, board_slug, known_agent, locate
from kanproof.git.locate import repo_root
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.limits import COMMAND_BYTES, CONFIG_BYTES
from kanproof.model.settings import Config, Landing, Lane, SandboxMode
from kanproof.model.text import require_text

CONFIG_NAME = "kanproof.toml"

_SETTINGS: dict[str, Reader] = {
    "board": lambda name: board_slug(values.text(name)),
    "db": values.text,
    "max_parallel": values.count,
    "max_runs": values.count,
    "default_lane": values.lower_text,
    "sandbox": values.one_of(get_args(SandboxMode)),
    "engine": values.one_of(("local", "ray")),
    "ray_address": sections.ray_address,
    "lease": sections.lease,
    "budget_usd": values.dollars,
}
# TOML gives a key to the last table above it, which surprises whoever appends a line.
_MISPLACED = {
    **dict.fromkeys(Landing.__struct_fields__, "belongs in the [landing] table. Move it there."),
    **dict.fromkeys(Lane.__struct_fields__[1:], "belongs in a [lanes.NAME] table. Move it there."),
    **dict.fromkeys(
        ("env", "writable", *sections.NEEDS),
        "belongs in a [lanes.NAME] or the [landing] table.",
    ),
    **dict.fromkeys(_SETTINGS, "is a top-level key. Move it above the first [table] of the file."),
}
del _MISPLACED["needs"]  # a field, but no key


def find_config(start: Path) -> Path | None:
    """The nearest kanproof.toml in `start` or a folder above it."""
    start = start.resolve()
    candidates = (folder / CONFIG_NAME for folder in (start, *start.parents))
    return next((path for path in candidates if os.path.lexists(path)), None)


def load_config(path: Path | None) -> Config:
    """What the file says, or the defaults where there is none."""
    if path is None:
        return Config()
    path = Path(os.path.expanduser(path))
    try:
        file = TomlFile(path.parent.resolve() / path.name, CONFIG_BYTES)
        return file.read(partial(_config, file=file))
    except InvalidInput as error:
        raise InvalidConfig(str(error)) from None


def _config(document: dict[str, Any], file: TomlFile) -> Config:
    folder = file.path.parent
    tables: dict[str, Reader] = {
        "lanes": partial(read_lanes, folder=folder, misplaced=_MISPLACED),
        "landing": partial(read_landing, folder=folder, misplaced=_MISPLACED),
        "notify": _notify_urls,
    }
    fields = values.read_table(document, _SETTINGS | tables, _MISPLACED)
    fields["notify_urls"] = fields.pop("notify", ())
    if "db" in fields and "://" not in fields["db"]:
        fields["db"] = locate(fields["db"], folder)
    config = Config(path=str(file.path), **fields)
    _check_lane_names(config)
    sections.check_token_is_kept(config)
    repo = repo_root(Path(config.landing.repo) if config.landing else folder)
    return replace(
        config,
        repo=str(repo) if repo else None,
        default_lane=config.default_lane or _only_worker(config.lanes),
        warnings=tuple(_warnings(document, file)),
    )


def _notify_urls(value: object) -> tuple[str, ...]:
    fields = values.read_table(value, {"urls": values.several(values.text)}, _MISPLACED)
    return tuple(fields.get("urls", ()))


def _check_lane_names(config: Config) -> None:
    fidelity = config.landing.fidelity if config.landing else None
    for name, keys in (config.default_lane, ["default_lane"]), (fidelity, ["landing", "fidelity"]):
        if name is not None and name not in config.lanes:
            advice = values.hint(name, config.lanes) or f" Add a [lanes.{name}] table."
            raise ValidationError(f"names '{name}', which is not a lane.{advice}", *keys)


def _only_worker(lanes: dict[str, Lane]) -> str | None:
    names = [name for name, lane in lanes.items() if lane.role == "worker" or len(lanes) == 1]
    return names[0] if len(names) == 1 else None


def _warnings(document: dict[str, Any], file: TomlFile) -> Iterator[str]:
    for name, lane in document.get("lanes", {}).items():
        for key in filter(lane.__contains__, CARD_KEYS):
            yield file.remark(("lanes", name, key), "does nothing yet: set it on each card.")


def with_agent(config: Config, typed: str) -> Config:
    """Cards that name no lane go to one with this agent."""
    agent = known_agent(typed)
    fitting = [
        n for n, lane in config.lanes.items() if (lane.agent, lane.role) == (agent, "worker")
    ]
    if config.default_lane in fitting:
        return config
    if fitting:
        return replace(config, default_lane=fitting[0])
    name = agent if agent not in config.lanes else f"{agent}-worker"
    lanes = config.lanes | {name: Lane(name=name, agent=agent)}
    return replace(config, lanes=lanes, default_lane=name)


def with_check(config: Config, typed: str) -> Config:
    """The check is added. A flag never switches off one that the config requires."""
    check = require_text("--check", typed, COMMAND_BYTES)
    if config.repo is None:
        raise InvalidInput("--check needs a git repository, for the work to land in.")
    landing = config.landing or Landing(repo=config.repo)
    if check in landing.checks.values():
        return config
    return replace(config, landing=replace(landing, checks=landing.checks | {"--check": check}))
