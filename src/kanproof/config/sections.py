"""The `[lanes.NAME]` tables of kanproof.toml.

The `[landing]` table of kanproof.toml.

The keys of `[landing]` that concern a forge.

The settings for several machines: the cluster's address, the lease, and what work needs.
"""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, get_args

from kanproof.config import values
from kanproof.config.values import (
    Reader,
    ValidationError,
    known_agent,
    locate,
    locate_skill,
    several,
)
from kanproof.git.locate import check_branch_name, repo_root
from kanproof.model.ci import Requirement
from kanproof.model.settings import (
    FORGES,
    REPO_PATTERN,
    SITE_PATTERN,
    Amounts,
    Config,
    Landing,
    Lane,
    LaneRole,
    MergeWay,
    Needs,
)
from kanproof.sandbox.environment import is_granted

_SHORTEST_LEASE = 10  # its last fifth is for ending the worker, which is given a second's warning
_FINEST, _LARGEST = 0.0001, 1_000_000  # Ray counts nothing finer
_SIZES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_SIZES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_OWN_KEYS = {"cpu": "cpus", "gpu": "gpus", "memory": "memory", "object_store_memory": "memory"}


def lease(value: object) -> int:
    if (seconds := values.duration(value)) < _SHORTEST_LEASE:
        raise ValidationError(
            f"must be at least {_SHORTEST_LEASE} seconds, to leave time to end a worker."
        )
    return seconds


def ray_address(value: object) -> str:
    """Ray would take `local` as an order to start a cluster."""
    address = values.text(value)
    host, _, port = address.rpartition(":")
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16
    if address != "auto" and not (host and is_port and "/" not in host):
        raise values.expected('the head\'s address, such as "10.0.0.1:6379", or "auto"', value)
    return address


def take_needs(fields: dict[str, Any]) -> Needs | None:
    """Move what `NEEDS` read out of a table's fields. None if the table has none of them."""
    asked = {key: fields.pop(key) for key in NEEDS if key in fields}
    return Needs(**asked) if asked else None


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not _FINEST <= value <= _LARGEST:
        raise values.expected(f"a number from {_FINEST:f}".rstrip("0") + " to 1,000,000", value)
    return float(value)


def _units(value: object) -> float:
    if (amount := _amount(value)) > 1 and not amount.is_integer():
        raise values.expected("a whole number, or a fraction of one", value)
    return amount


def _size(value: object) -> int:
    written = value.strip().lower() if isinstance(value, str) else ""
    number = written.rstrip("kmgtib")
    digits, unit = number.strip(), written.removeprefix(number)
    is_number = digits.replace(".", "", 1).isdecimal() and 0.001 <= float(digits) <= _LARGEST
    if not is_number or unit not in _SIZES:
        raise values.expected('a size with its unit, such as "4GB" or "512MiB"', value)
    return round(float(digits) * _SIZES[unit])


def _resources(value: object) -> Amounts:
    asked = values.table(value)
    for name in asked:
        if key := _OWN_KEYS.get(name.lower()):
            raise ValidationError(f"is not a custom resource. Ask for it with `{key}`.", name)
        if not name.strip() or not name.isprintable():
            raise ValidationError("has a resource without a readable name.")
    return {name: values.read_at(name, _units, amount) for name, amount in asked.items()}


NEEDS: dict[str, Reader] = {
    "cpus": _amount,
    "memory": _size,
    "gpus": lambda gpus: 0 if type(gpus) is int and gpus == 0 else _units(gpus),
    "resources": _resources,
}


# Accepted in a lane, with a warning.
CARD_KEYS: dict[str, Reader] = {"goal": values.flag, "goal_max_turns": values.count}


def read_lanes(value: object, folder: Path, misplaced: Mapping[str, str]) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {}
    for written, settings in values.table(value).items():
        name = written.lower()
        if not isinstance(settings, dict):
            advice = "is not a lane. Start each one with a line such as [lanes.builder]."
            raise ValidationError(misplaced.get(written, advice), written)
        if not _is_lane_name(name):
            raise ValidationError(
                "is not a usable name. Use letters, digits, '-', '_' and '.'.", written
            )
        if name in lanes:
            raise ValidationError(
                "is defined twice: letter case does not tell lanes apart.", written
            )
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
    fields = values.read_table(value, readers | NEEDS | CARD_KEYS, misplaced)
    if "agent" in fields and "command" in fields:
        raise ValidationError(
            "cannot stand beside `agent`. Keep one; `args` adds to an agent's.", "command"
        )
    if "agent" not in fields and "command" not in fields:
        raise ValidationError(
            'needs a way to start a worker. Add agent = "claude", or a `command`.'
        )
    needs = take_needs(fields) or Needs()
    return Lane(name=name, needs=needs, **{key: fields[key] for key in fields.keys() & readers})


def _command(value: object, folder: Path) -> tuple[str, ...]:
    if isinstance(value, str):
        return ("/bin/sh", "-c", values.text(value))
    if not isinstance(value, list):
        raise values.expected("a shell line, or a list of a program and its arguments", value)
    if not value:
        raise ValidationError("cannot be empty. Name the program that does the work.")
    _, *arguments = several(values.any_text)(value)
    program = values.read_at(0, values.text, value[0])
    return (locate(program, folder) if "/" in program else program, *arguments)


def paths_from(folder: Path) -> Reader:
    return several(lambda value: locate(values.text(value), folder))


def variable_name(value: object) -> str:
    name = values.text(value) if isinstance(value, str) else ""
    if not (name.isascii() and name.removeprefix("!").replace("*", "_").isidentifier()):
        # What was written may hold a secret, so it is not repeated.
        raise ValidationError(
            'must hold names only, such as ["API_KEY", "AWS_*"]. '
            "Set their values in the environment that starts kanproof."
        )
    return name


def _url(value: object) -> str:
    if not re.fullmatch(SITE_PATTERN, url := values.text(value)):
        raise ValidationError(
            'must be an address with no password in it, such as "https://git.example".'
        )
    return url


def _repo_name(value: object) -> str:
    if not re.fullmatch(REPO_PATTERN, name := values.text(value)):
        raise values.expected('an owner and a name, such as "acme/shop"', value)
    return name.removesuffix(".git")


def _remote(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name := values.text(value)):
        raise values.expected('the name of a git remote, such as "origin"', value)
    return name


def _requirement(value: object) -> Requirement:
    if not isinstance(value, dict):
        return Requirement(values.text(value))
    fields = values.read_table(value, {"name": values.text, "by": values.lower_text})
    if "name" not in fields:
        raise ValidationError('needs a name, as in { name = "test", by = "github-actions[bot]" }.')
    return Requirement(**fields)


READERS: dict[str, Reader] = {
    "remote": _remote,
    "forge_url": _url,
    "forge_repo": _repo_name,
    "required_checks": values.several(_requirement),
    "merge": values.one_of(get_args(MergeWay)),
    "environment": _requirement,
    "forge_timeout": values.duration,
}


def read_forge_settings(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Without a forge, `merge = "manual"` would be ignored, and work would land unasked."""
    if fields.get("forge", "local") != "local":
        if "deploy" in fields:
            raise ValidationError(
                "is for local landing. With a forge, name an `environment`.", "deploy"
            )
        return {"remote": "origin", **fields}
    if stray := next((key for key in fields if key in READERS), None):
        kinds = " or ".join(f'"{kind}"' for kind in FORGES)
        raise ValidationError(f"needs a forge. Set forge = {kinds}, or remove it.", stray)
    return dict(fields)


def check_token_is_kept(config: Config) -> None:
    """Whoever holds the token can report a check as passed, and merge."""
    if config.landing is None or config.landing.forge == "local":
        return
    grants = {("lanes", name): lane.env for name, lane in config.lanes.items()}
    for keys, patterns in (*grants.items(), (("landing",), config.landing.env)):
        for name in FORGES[config.landing.forge]:
            if is_granted(name, patterns):
                raise ValidationError(
                    f"would hand {name} to an agent's code, which could then pass its own checks. "
                    "Put a read-only token in a variable of another name.",
                    *keys,
                    "env",
                )


def read_landing(value: object, folder: Path, misplaced: Mapping[str, str]) -> Landing:
    settings = values.table(value)
    named = values.read_at("repo", values.text, settings.get("repo", "."))
    inside = Path(locate(named, folder)).resolve()
    # Outside a repository the board still works; whatever needs git says so when it is asked.
    repo = repo_root(inside) or inside
    start = folder if folder.is_relative_to(repo) else repo
    patterns = several(partial(_pattern, start=start.relative_to(repo)))
    readers: dict[str, Reader] = {
        "repo": values.text,
        "base": _branch,
        "setup": values.text,
        "checks": _checks,
        "timeout": values.duration,
        "env": several(variable_name),
        "writable": paths_from(folder),
        "copy": several(partial(_file_in_repo, start=start, repo=repo)),
        "canary": lambda on: on if isinstance(on, bool) else several(values.text)(on),
        "parallel": values.count,
        "protected": patterns,
        "tests": patterns,
        "deploy": values.text,
        "fidelity": values.lower_text,
        "forge": values.one_of(("local", *FORGES)),
        **NEEDS,
    }
    fields = read_forge_settings(values.read_table(settings, readers | READERS, misplaced))
    fields["repo"] = str(repo)
    fields["needs"] = take_needs(fields)
    landing = Landing(**fields)
    for name in () if isinstance(landing.canary, bool) else landing.canary:
        if name not in landing.checks:
            complaint = f"names '{name}', which is not a check.{values.hint(name, landing.checks)}"
            raise ValidationError(complaint, "canary")
    return landing


def _branch(value: object) -> str:
    check_branch_name(name := values.text(value))
    return name


def _checks(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        for name in value:
            if not name.strip() or not name.isprintable():
                raise ValidationError("has a check without a readable name. Call it, say, `tests`.")
        return {name: values.read_at(name, values.text, line) for name, line in value.items()}
    lines = several(values.text)(value)
    if any(line.startswith("-") for line in lines):
        raise ValidationError(
            'takes a whole command in each entry, such as ["pytest -q", "ruff check"].'
        )
    if len(lines) == 1:
        return {"check": lines[0]}
    return {f"check-{number}": line for number, line in enumerate(lines, 1)}


def _file_in_repo(value: object, start: Path, repo: Path) -> str:
    path = Path(locate(values.text(value), start))
    if repo not in path.parents or ".git" in path.relative_to(repo).parts:
        raise ValidationError(
            f"must name a file or folder among the working files of {repo}, not {path}."
        )
    return path.relative_to(repo).as_posix()


def _pattern(value: object, start: Path) -> str:
    """A path pattern from the top of the repository."""
    pattern = values.text(value).removeprefix("./")
    if ".." in pattern.split("/"):
        raise ValidationError(
            "cannot hold '..'. Write the pattern from this file's folder downward."
        )
    return f"{start.as_posix()}/{pattern.lstrip('/')}" if start.parts else pattern
