"""Finding and reading kanproof.toml. Each table's keys are listed once, with their readers."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from kanproof.config import values
from kanproof.config.values import Reader, ValidationError, known_agent, locate, several
from kanproof.git.locate import check_branch_name, repo_root
from kanproof.model import settings
from kanproof.model.ci import Requirement
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.limits import COMMAND_BYTES, CONFIG_BYTES
from kanproof.model.settings import FORGES, Config, Landing, Lane, Needs
from kanproof.model.text import require_text

CONFIG_NAME = "kanproof.toml"

_CARD_KEYS = ("goal", "goal_max_turns")  # a released version let a lane have these, to no effect
_SHORTEST_LEASE = 10  # its last fifth is for ending the worker, which is given a second's warning
_FINEST, _LARGEST = 0.0001, 1_000_000  # Ray counts nothing finer
_SIZES = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_SIZES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_OWN_KEYS = {"cpu": "cpus", "gpu": "gpus", "memory": "memory", "object_store_memory": "memory"}


def find_config(start: Path) -> Path | None:
    """The nearest kanproof.toml in `start` or a folder above it."""
    start = start.resolve()
    candidates = (folder / CONFIG_NAME for folder in (start, *start.parents))
    return next((path for path in candidates if os.path.lexists(path)), None)


def load_config(path: Path | None, advise: values.Advise | None = None) -> Config:
    """What the file says, or the defaults where there is none."""
    if path is None:
        return Config()
    from kanproof.config.toml_file import TomlFile  # tomllib is slow to import

    path = Path(os.path.expanduser(path))
    path = path.parent.resolve() / path.name
    try:
        file = TomlFile(path, values.read_text(path, CONFIG_BYTES))
        config, ignored = file.read(partial(_config, path=path), advise)
    except InvalidInput as error:
        raise InvalidConfig(str(error)) from None
    warnings = (file.remark(keys, "is ignored: set it on each card.") for keys in ignored)
    return replace(config, warnings=tuple(warnings))


def with_agent(config: Config, typed: str) -> Config:
    """Apply `run --agent`: cards that name no lane go to one with this agent."""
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
    """Apply `run --check`. It adds a check, and never replaces one that the config requires."""
    check = require_text("--check", typed, COMMAND_BYTES)
    if config.repo is None:
        raise InvalidInput("--check needs a git repository, for the work to land in.")
    landing = config.landing or Landing(repo=config.repo)
    if check in landing.checks.values():
        return config
    return replace(config, landing=replace(landing, checks=landing.checks | {"--check": check}))


def _config(document: dict[str, Any], path: Path) -> tuple[Config, list[tuple[str, str, str]]]:
    """The config, and the keys that were ignored."""
    folder = path.parent
    tables: dict[str, Reader] = {
        "lanes": partial(_lanes, folder=folder),
        "landing": partial(_landing, folder=folder),
        "notify": lambda table: values.read_table(table, _NOTIFY, _MISPLACED),
    }
    fields = values.read_table(document, _TOP_LEVEL | tables, _MISPLACED)
    fields["notify_urls"] = fields.pop("notify", {}).get("urls", ())
    if "db" in fields and "://" not in fields["db"]:
        fields["db"] = locate(fields["db"], folder)
    config = Config(path=str(path), **fields)
    _check_lane_names(config)
    _check_token_is_not_granted(config)
    repo = repo_root(Path(config.landing.repo) if config.landing else folder)
    default_lane = config.default_lane or _only_worker(config.lanes)
    lanes = document.get("lanes", {})
    ignored = [("lanes", name, key) for name in lanes for key in _CARD_KEYS if key in lanes[name]]
    return replace(config, repo=str(repo) if repo else None, default_lane=default_lane), ignored


def _check_lane_names(config: Config) -> None:
    named = [(getattr(config.landing, k, None), ["landing", k]) for k in ("fidelity", "examiner")]
    for name, keys in (config.default_lane, ["default_lane"]), *named:
        if name is not None and name not in config.lanes:
            advice = values.hint(name, config.lanes) or f" Add a [lanes.{name}] table."
            raise ValidationError(f"names '{name}', which is not a lane.{advice}", *keys)


def _check_token_is_not_granted(config: Config) -> None:
    """Whoever holds the token can report a check as passed, and merge."""
    if config.landing is None or config.landing.forge == "local":
        return
    from kanproof.sandbox.environment import is_granted  # too slow for every command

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


def _only_worker(lanes: dict[str, Lane]) -> str | None:
    names = [name for name, lane in lanes.items() if lane.role == "worker" or len(lanes) == 1]
    return names[0] if len(names) == 1 else None


def _lanes(value: object, folder: Path) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {}
    for written, table in values.table(value).items():
        name = written.lower()
        if not isinstance(table, dict):
            advice = "is not a lane. Start each one with a line such as [lanes.builder]."
            raise ValidationError(_MISPLACED.get(written, advice), written)
        if not _is_lane_name(name):
            raise ValidationError(
                "is not a usable name. Use letters, digits, '-', '_' and '.'.", written
            )
        if name in lanes:
            raise ValidationError(
                "is defined twice: letter case does not tell lanes apart.", written
            )
        read = partial(_lane, name=name, folder=folder)
        lanes[name] = values.read_at(written, read, table)
    return lanes


def _is_lane_name(name: str) -> bool:
    plain = all(c.isalnum() or c in "-_." or (not c.isascii() and c.isprintable()) for c in name)
    return plain and name[:1].isalnum()


def _lane(value: object, name: str, folder: Path) -> Lane:
    readers: dict[str, Reader] = {
        "agent": lambda agent: known_agent(values.text(agent)),
        "acp": lambda command: _command(_words(command), folder),
        "command": partial(_command, folder=folder),
        "complete_on_exit": values.flag,
        "ask_for_tests": values.flag,
        "model": values.text,
        "description": values.any_text,
        "role": values.one_of(get_args(settings.LaneRole)),
        "max_parallel": values.count,
        "max_runtime": values.duration,
        "max_retries": values.count,
        "exit_grace": values.duration,
        "budget_usd": values.dollars,
        "args": several(values.any_text),
        "tools": several(values.text),
        "skills": several(lambda skill: values.locate_skill(values.text(skill), folder)),
        "network": _network,
        "max_memory": _size,
        "max_processes": values.count,
        "env": several(_variable_name),
        "readable": several(lambda path: locate(values.text(path), folder)),
        "writable": several(lambda path: locate(values.text(path), folder)),
    }
    table = {key: item for key, item in values.table(value).items() if key not in _CARD_KEYS}
    fields = values.read_table(table, readers | _NEEDS, _MISPLACED)
    ways = [way for way in ("agent", "acp", "command") if way in fields]
    if len(ways) > 1:
        raise ValidationError(
            f"cannot stand beside `{ways[0]}`. Keep one; `args` adds to an agent's.", ways[1]
        )
    if not ways:
        raise ValidationError(
            'needs a way to start a worker. Add agent = "claude", or a `command`.'
        )
    needs = _take_needs(fields) or Needs()
    return Lane(name=name, needs=needs, **fields)


def _words(value: object) -> object:
    """Split a line, since behind a shell an agent would not be known by its program."""
    import shlex

    try:
        return shlex.split(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValidationError(f"cannot be split into words: {str(error).lower()}.") from None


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


def _landing(value: object, folder: Path) -> Landing:
    table = values.table(value)
    named = values.read_at("repo", values.text, table.get("repo", "."))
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
        "network": _network,
        "max_memory": _size,
        "max_processes": values.count,
        "env": several(_variable_name),
        "readable": several(lambda path: locate(values.text(path), folder)),
        "writable": several(lambda path: locate(values.text(path), folder)),
        "copy": several(partial(_file_in_repo, start=start, repo=repo)),
        "canary": lambda on: on if isinstance(on, bool) else several(values.text)(on),
        "parallel": values.count,
        "protected": patterns,
        "tests": patterns,
        "deploy": values.text,
        "fidelity": values.lower_text,
        "examiner": values.lower_text,
        "require_proof": values.flag,
        "forge": values.one_of(("local", *FORGES)),
    }
    fields = values.read_table(table, readers | _FORGE | _NEEDS, _MISPLACED)
    _check_forge_keys(fields)
    if fields.get("forge", "local") != "local":
        fields.setdefault("remote", "origin")
    fields["repo"] = str(repo)
    fields["needs"] = _take_needs(fields)
    landing = Landing(**fields)
    for name in () if isinstance(landing.canary, bool) else landing.canary:
        if name not in landing.checks:
            complaint = f"names '{name}', which is not a check.{values.hint(name, landing.checks)}"
            raise ValidationError(complaint, "canary")
    return landing


def _check_forge_keys(fields: dict[str, Any]) -> None:
    """Without a forge, `merge = "manual"` would be ignored, and work would land unasked."""
    if fields.get("forge", "local") != "local":
        if "deploy" in fields:
            raise ValidationError(
                "is for local landing. With a forge, name an `environment`.", "deploy"
            )
    elif stray := next((key for key in fields if key in _FORGE), None):
        kinds = " or ".join(f'"{kind}"' for kind in FORGES)
        raise ValidationError(f"needs a forge. Set forge = {kinds}, or remove it.", stray)


def _branch(value: object) -> str:
    check_branch_name(name := values.text(value))
    return name


def _checks(value: object) -> dict[str, str]:
    if isinstance(value, dict):
        return values.named(value, values.text, "check", "tests")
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


def _url(value: object) -> str:
    if not re.fullmatch(settings.SITE_PATTERN, url := values.text(value)):
        raise ValidationError(
            'must be an address with no password in it, such as "https://git.example".'
        )
    return url


def _requirement(value: object) -> Requirement:
    if not isinstance(value, dict):
        return Requirement(values.text(value))
    fields = values.read_table(value, {"name": values.text, "by": values.lower_text})
    if "name" not in fields:
        raise ValidationError('needs a name, as in { name = "test", by = "github-actions[bot]" }.')
    return Requirement(**fields)


def _variable_name(value: object) -> str:
    name = values.text(value) if isinstance(value, str) else ""
    if not (name.isascii() and name.removeprefix("!").replace("*", "_").isidentifier()):
        # What was written may hold a secret, so it is not repeated.
        raise ValidationError(
            'must hold names only, such as ["API_KEY", "AWS_*"]. '
            "Set their values in the environment that starts kanproof."
        )
    return name


def _network(value: object) -> settings.NetworkSetting:
    is_open = isinstance(value, str) and value.strip().lower() == "open"
    return "open" if is_open else several(_host)(value)


def _host(value: object) -> str:
    from kanproof.sandbox import hosts  # too slow for every command

    if (entry := values.lower_text(value)) == "open":
        raise ValidationError('cannot list "open". Write network = "open", without brackets.')
    host = hosts.parse(entry)
    if host is None:  # what was written may hold a password, so it is not repeated
        raise ValidationError(
            'must hold hosts, such as ["example.com", "*.example.com", "localhost:5432"], with no '
            'scheme or path. To allow them all, write network = "open".'
        )
    if hosts.is_metadata(host.name):
        raise ValidationError("cannot allow a link-local or cloud metadata address.")
    return entry


def _lease(value: object) -> int:
    if (seconds := values.duration(value)) < _SHORTEST_LEASE:
        raise ValidationError(
            f"must be at least {_SHORTEST_LEASE} seconds, to leave time to end a worker."
        )
    return seconds


def ray_address(value: object) -> str:
    """`local` is refused, since Ray would start a new cluster for it."""
    address = values.text(value)
    host, _, port = address.rpartition(":")
    is_port = port.isdecimal() and len(port) <= 5 and 0 < int(port) < 2**16
    if address != "auto" and not (host and is_port and "/" not in host):
        raise values.expected('the head\'s address, such as "10.0.0.1:6379", or "auto"', value)
    return address


def _take_needs(fields: dict[str, Any]) -> Needs | None:
    """Move the keys of `_NEEDS` out of `fields`. None if it has none of them."""
    asked = {key: fields.pop(key) for key in _NEEDS if key in fields}
    return Needs(**asked) if asked else None


def _amount(value: Any) -> float:
    if type(value) not in (int, float) or not _FINEST <= value <= _LARGEST:
        raise values.expected(f"a number from {_FINEST} to {_LARGEST:,}", value)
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


def _resources(value: object) -> settings.Amounts:
    for name in values.table(value):
        if key := _OWN_KEYS.get(name.lower()):
            raise ValidationError(f"is not a custom resource. Ask for it with `{key}`.", name)
    return values.named(value, _units, "resource", "licence")


_TOP_LEVEL: dict[str, Reader] = {
    "board": lambda name: values.board_slug(values.text(name)),
    "db": values.text,
    "max_parallel": values.count,
    "max_runs": values.count,
    "default_lane": values.lower_text,
    "sandbox": values.one_of(get_args(settings.SandboxMode)),
    "engine": values.one_of(("local", "ray")),
    "ray_address": ray_address,
    "lease": _lease,
    "budget_usd": values.dollars,
}
_NOTIFY: dict[str, Reader] = {"urls": several(values.text)}
_NEEDS: dict[str, Reader] = {
    "cpus": _amount,
    "memory": _size,
    "gpus": lambda gpus: 0 if type(gpus) is int and gpus == 0 else _units(gpus),
    "resources": _resources,
}
_repo_name = values.matching(settings.REPO_PATTERN, 'an owner and a name, such as "acme/shop"')
_FORGE: dict[str, Reader] = {
    "remote": values.matching(r"\w[\w.-]*", 'the name of a git remote, such as "origin"'),
    "forge_url": _url,
    "forge_repo": lambda name: _repo_name(name).removesuffix(".git"),
    "required_checks": several(_requirement),
    "merge": values.one_of(get_args(settings.MergeWay)),
    "environment": _requirement,
    "forge_timeout": values.duration,
}
# TOML gives a key to the last table above it, which surprises whoever appends a line.
_MISPLACED = {
    **dict.fromkeys(Landing.__struct_fields__, "belongs in the [landing] table. Move it there."),
    **dict.fromkeys(Lane.__struct_fields__[1:], "belongs in a [lanes.NAME] table. Move it there."),
    **dict.fromkeys(
        ("env", "network", "readable", "writable", "max_memory", "max_processes", *_NEEDS),
        "belongs in a [lanes.NAME] or the [landing] table.",
    ),
    **dict.fromkeys(_TOP_LEVEL, "is a top-level key. Move it above the first [table] of the file."),
}
del _MISPLACED["needs"]  # a field, but no key
