"""The `[lanes.NAME]` tables of kanproof.toml."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import get_args

from kanproof.inputs import config_cluster, values
from kanproof.inputs.agent_names import known_agent
from kanproof.inputs.files import locate, locate_skill
from kanproof.inputs.values import Mistake, Reader, several
from kanproof.model.cluster import Needs
from kanproof.model.settings import Lane, LaneRole

# Accepted in a lane, with a warning.
CARD_KEYS: dict[str, Reader] = {"goal": values.flag, "goal_max_turns": values.count}


def read_lanes(value: object, folder: Path, misplaced: Mapping[str, str]) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {}
    for written, settings in values.table(value).items():
        name = written.lower()
        if not isinstance(settings, dict):
            advice = "is not a lane. Start each one with a line such as [lanes.builder]."
            raise Mistake(misplaced.get(written, advice), written)
        if not _is_lane_name(name):
            raise Mistake("is not a usable name. Use letters, digits, '-', '_' and '.'.", written)
        if name in lanes:
            raise Mistake("is defined twice: letter case does not tell lanes apart.", written)
        read = partial(_lane, name=name, folder=folder, misplaced=misplaced)
        lanes[name] = values.read_at(written, read, settings)
    return lanes


def _is_lane_name(name: str) -> bool:
    plain = all(c.isalnum() or c in "-_." or (not c.isascii() and c.isprintable()) for c in name)
    return plain and name[:1].isalnum()


def _lane(value: object, name: str, folder: Path, misplaced: Mapping[str, str]) -> Lane:
    readers: dict[str, Reader] = {
        "agent": lambda agent: known_agent(values.text(agent)),
        "command": partial(_command, folder=folder),
        "complete_on_exit": values.flag,
        "model": values.text,
        "description": values.any_text,
        "role": values.one_of(get_args(LaneRole)),
        "max_parallel": values.count,
        "max_runtime": values.duration,
        "max_retries": values.count,
        "exit_grace": values.duration,
        "budget_usd": values.dollars,
        "args": several(values.any_text),
        "tools": several(values.text),
        "skills": several(lambda skill: locate_skill(values.text(skill), folder)),
        "env": several(variable_name),
        "writable": paths_from(folder),
    }
    fields = values.read_table(value, readers | config_cluster.NEEDS | CARD_KEYS, misplaced)
    if "agent" in fields and "command" in fields:
        raise Mistake(
            "cannot stand beside `agent`. Keep one; `args` adds to an agent's.", "command"
        )
    if "agent" not in fields and "command" not in fields:
        raise Mistake('needs a way to start a worker. Add agent = "claude", or a `command`.')
    needs = config_cluster.take_needs(fields) or Needs()
    return Lane(name=name, needs=needs, **{key: fields[key] for key in fields.keys() & readers})


def _command(value: object, folder: Path) -> tuple[str, ...]:
    if isinstance(value, str):
        return ("/bin/sh", "-c", values.text(value))
    if not isinstance(value, list):
        raise values.expected("a shell line, or a list of a program and its arguments", value)
    if not value:
        raise Mistake("cannot be empty. Name the program that does the work.")
    _, *arguments = several(values.any_text)(value)
    program = values.read_at(0, values.text, value[0])
    return (locate(program, folder) if "/" in program else program, *arguments)


def paths_from(folder: Path) -> Reader:
    return several(lambda value: locate(values.text(value), folder))


def variable_name(value: object) -> str:
    name = values.text(value) if isinstance(value, str) else ""
    if not (name.isascii() and name.removeprefix("!").replace("*", "_").isidentifier()):
        # What was written may hold a secret, so it is not repeated.
        raise Mistake(
            'must hold names only, such as ["API_KEY", "AWS_*"]. '
            "Set their values in the environment that starts kanproof."
        )
    return name
