"""Writes a project's first kanproof.toml, guessing its agent, checks and set-up."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.config.loading import CONFIG_NAME, find_config, load_config
from kanproof.config.values import NAMED_AGENTS, board_slug, known_agent, read_text
from kanproof.forges.registry import guess_forge
from kanproof.git.command import Git
from kanproof.git.locate import repo_root, resolve_base
from kanproof.guard import makefiles
from kanproof.guard.shell import simple_commands
from kanproof.hermes.differences import setting_advice
from kanproof.model.errors import InvalidConfig, InvalidInput
from kanproof.model.limits import CONFIG_BYTES, NOTE_BYTES
from kanproof.model.settings import Config, Landing, Lane
from kanproof.model.text import as_toml, require_text
from kanproof.project import ci_files
from kanproof.project.recipes import go, node, python, rust
from kanproof.project.recipes.base import Project

_LANGUAGES = {"python": python.detect, "node": node.detect, "rust": rust.detect, "go": go.detect}
_NOT_THE_PROJECT = re.compile(r"(?:^|/)(?:\.[^/]*|site-packages|node_modules)/")


class Initialised(Struct, kw_only=True):
    path: Path
    created: bool  # False: a config was already there, and is as it was
    config: Config
    guessed: dict[str, str]  # by setting
    warnings: list[str]
    next_steps: list[str]  # in order

    def lines(self) -> list[str]:
        return [
            f"Wrote {self.path}" if self.created else f"Kept {self.path}, which is already there.",
            *(f"  guessed {setting}: {value}" for setting, value in self.guessed.items()),
        ]


def write_config(
    folder: Path,
    *,
    agent: str | None,
    check: str | None,
    path: Path | None = None,
    board: str | None = None,
) -> Initialised:
    """Write a config at `path`, or else at the top of the repository that holds `folder`."""
    agent = known_agent(agent) if agent is not None else None
    check = require_text("--check", check, NOTE_BYTES) if check is not None else None
    board = board_slug(board) if board is not None else None
    path = Path(os.path.expanduser(path)).absolute() if path else _default_path(folder.resolve())
    warnings: list[str] = []
    guessed = None if os.path.lexists(path) else _write(path, agent, check, board, warnings.append)
    config = load_config(path, setting_advice)
    return Initialised(
        path=path,
        created=guessed is not None,
        config=config,
        guessed=guessed or {},
        warnings=[*warnings, *_flags_not_applied(config, agent, check)],
        next_steps=list(_next_steps(config)),
    )


def _default_path(folder: Path) -> Path:
    repo, found = repo_root(folder), find_config(folder)
    if found and (repo is None or found.is_relative_to(repo)):
        return found
    return (repo or folder) / CONFIG_NAME


def _write(
    path: Path, agent: str | None, check: str | None, board: str | None, warn: Callable[[str], None]
) -> dict[str, str] | None:
    """Return the guessed settings, or None if another process wrote the file first."""
    repo = repo_root(path.parent)
    landing = (
        _guess_landing(_read_project(repo, warn), path.parent.resolve(), check) if repo else None
    )
    # By its name alone: an agent is never started to find out more.
    chosen = agent or next(filter(_is_installed, NAMED_AGENTS), None)
    name = board or _board_name(path.parent.resolve())
    text = render_config(name, chosen, landing, guess_forge(repo) if repo else None)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return None
    except OSError as error:
        if os.path.isfile(path):  # half written, on a full disk
            path.unlink()
        raise InvalidConfig(f"{path}: cannot be written: {error.strerror}.") from None
    guesses = {"agent": None if agent else chosen}
    if landing:
        guesses["checks"] = None if check else "; ".join(landing.checks.values())
        guesses["setup"] = landing.setup
    return {setting: value for setting, value in guesses.items() if value}


def _is_installed(agent: str) -> bool:
    """A program called `goose` is as likely to be the one that migrates databases."""
    return agent != "goose" and bool(shutil.which(Lane(name=agent, agent=agent).program))


def _guess_landing(project: Project, config_folder: Path, check: str | None) -> Landing:
    try:
        base = resolve_base(project.repo, None)
    except InvalidInput:  # the next steps say why
        base = None
    recipes = {language: detect(project, check) for language, detect in _LANGUAGES.items()}
    # A package.json often serves only a project's docs or hooks, and its install is slow.
    in_use = {language: recipe for language, recipe in recipes.items() if recipe.checks}
    checks = {
        kind if len(in_use) == 1 else f"{language}-{kind}".removesuffix("-tests"): command
        for language, recipe in in_use.items()
        for kind, command in recipe.checks.items()
    }
    if check:
        checks = {"tests": check}
    elif not any("tests" in recipe.checks for recipe in in_use.values()):
        if target := _make_target(project):
            checks = {"tests": target} | checks
        elif checks:  # with linters alone, untested work would land as verified
            project.warn(
                f"No tests were found, so these are not checks: {'; '.join(checks.values())}."
            )
            checks = {}
    setups = [recipe.setup for recipe in (in_use or recipes).values() if recipe.setup and checks]
    if project.is_loose(".env"):
        line = f"copy = [{as_toml(os.path.relpath(project.repo / '.env', config_folder))}]"
        project.warn(
            "Agents and checks do not get your untracked .env. If they need it, and may read all "
            f"that is in it, add this under [landing]: {line}"
        )
    return Landing(
        repo=str(project.repo),
        base=base,
        checks=checks,
        setup=" && ".join(setups) or None,
    )


def _make_target(project: Project) -> str | None:
    text = "\n".join(map(project.text, makefiles.NAMES))
    for name in ("test", "check"):
        if re.search(rf"(?m)^{name} *:(?!=)", text):
            commands = simple_commands(makefiles.Makefile(text).script({name}))
            if not any(ci_files.is_unsafe(command.words) for command in commands):
                return f"make {name}"
            project.warn(
                f"`make {name}` may rewrite files, watch or publish, so it is not a check."
            )
    return None


def _read_project(repo: Path, warn: Callable[[str], None]) -> Project:
    def listed(*options: str) -> set[str]:
        names = Git(repo).fields("ls-files", "-z", *options)
        return {n for n in names if ci_files.CI_FILE.fullmatch(n) or not _NOT_THE_PROJECT.search(n)}

    def read(name: str) -> str:
        return read_text(repo / name, CONFIG_BYTES)

    def text(name: str) -> str:
        try:
            return read(name) if name in files else ""
        except InvalidInput:  # which only costs a guess
            return ""

    tracked = listed("--cached")
    files = tracked or listed("--others", "--exclude-standard")
    makefile = "\n".join(map(text, makefiles.NAMES))
    jobs = ci_files.read_jobs(filter(ci_files.CI_FILE.fullmatch, files), read, makefile, warn)
    return Project(repo, tracked, files, text, jobs, warn)


def _board_name(folder: Path) -> str:
    """The hash keeps apart two projects whose folders share a name."""
    slug = "-".join(re.findall(r"[a-z0-9]+", folder.name.lower()))[:40].rstrip("-")
    return f"{slug or 'project'}-{hashlib.sha256(bytes(folder)).hexdigest()[:6]}"


def _flags_not_applied(config: Config, agent: str | None, check: str | None) -> Iterator[str]:
    if agent and all(lane.agent != agent for lane in config.lanes.values()):
        yield f'--agent was not applied. To use it, give a lane agent = "{agent}" in {config.path}.'
    if check and config.repo is None:
        yield "--check was not applied: checks need a git repository."
    elif check and not (config.landing and check in config.landing.checks.values()):
        yield f"--check was not applied. To use it, add it to [landing] checks in {config.path}."


def _next_steps(config: Config) -> Iterator[str]:
    name = Path(config.path or CONFIG_NAME).name
    if not config.lanes:
        yield (
            f"Define a lane in {name}: it needs one of {', '.join(NAMED_AGENTS)} on PATH, "
            "or a command of your own."
        )
    if config.landing is None:
        yield f"For code to land and be verified, {name} needs a git repository and [landing]."
    else:
        try:
            resolve_base(Path(config.landing.repo), config.landing.base)
        except InvalidInput as error:
            yield str(error)
        if config.landing.remote is None and (forge := guess_forge(Path(config.landing.repo))):
            yield f'Work lands locally. For pull requests instead, set forge = "{forge}" in {name}.'
        if not (config.landing.checks or config.landing.remote):
            yield f"Set `checks` in {name}. Without one, each card waits for `kanproof approve`."
    yield "Try the set-up and the checks: kanproof doctor"
    yield "List tasks in TODO.md, each as `- [ ] What to do`, and start: kanproof run TODO.md"


def render_config(
    board: str, agent: str | None, landing: Landing | None, forge: str | None = None
) -> str:
    top = [
        "# Settings for Kanproof. `kanproof doctor` checks them.",
        f"board = {as_toml(board)}",
        "# max_parallel = 4  # agents at work at once",
        "# budget_usd = 20   # per day",
    ]
    tables = [
        top,
        _lane_table(agent),
        *([_landing_table(landing) + _forge_lines(forge)] if landing else []),
    ]
    return "\n\n".join("\n".join(lines) for lines in tables) + "\n"


def _lane_table(agent: str | None) -> list[str]:
    agents = " | ".join(NAMED_AGENTS)
    if agent is None:
        return [
            "# A lane is a way to start a worker. Give it one of `agent`, `acp` and `command`.",
            "# [lanes.builder]",
            f'# agent = "claude"  # {agents}',
            '# acp = ["my-agent", "--acp"]  # any that speaks the Agent Client Protocol',
            '# command = ["./my-agent"]  # any program; it gets the prompt on stdin',
        ]
    return [
        "# A lane is a way to start a worker.",
        "[lanes.builder]",
        f"agent = {as_toml(agent)}  # {agents}",
        '# max_runtime = "2h"',
    ]


def _landing_table(landing: Landing) -> list[str]:
    checks = ", ".join(f"{name} = {as_toml(line)}" for name, line in landing.checks.items())
    return [
        "# Work lands on `base` once every check passes on the merged result.",
        "[landing]",
        _setting("base", as_toml(landing.base or "main"), bool(landing.base)),
        _setting("checks", f"{{ {checks or 'tests = ' + as_toml('make test')} }}", bool(checks)),
        _setting("setup", as_toml(landing.setup or "make deps"), bool(landing.setup))
        + "  # runs first in each fresh checkout",
        '# copy = [".env"]  # untracked files that the checks need; workers can read them',
    ]


def _forge_lines(forge: str | None) -> list[str]:
    """These lines are comments, so that nothing is pushed until the user opts in."""
    if forge is None:
        return []
    return [
        f"# forge = {as_toml(forge)}  # land through pull requests on origin, proved by its CI",
        '# required_checks = ["test"]  # default: those that the branch\'s rules require',
    ]


def _setting(key: str, value: str, enabled: bool) -> str:
    return f"{key} = {value}" if enabled else f"# {key} = {value}"
