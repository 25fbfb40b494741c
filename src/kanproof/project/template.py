"""The text of a new kanproof.toml."""

from kanproof.inputs.agent_names import BUILT_IN_AGENTS
from kanproof.model.settings import Landing
from kanproof.model.toml_text import as_toml


def render(board: str, agent: str | None, landing: Landing | None, forge: str | None = None) -> str:
    top = [
        "# Settings for Kanproof. `kanproof doctor` checks them.",
        f"board = {as_toml(board)}",
        "# max_parallel = 4  # agents at work at once",
        "# budget_usd = 20   # per day",
    ]
    tables = [top, _lane(agent), *([_landing(landing) + _forge(forge)] if landing else [])]
    return "\n\n".join("\n".join(lines) for lines in tables) + "\n"


def _lane(agent: str | None) -> list[str]:
    agents = " | ".join(BUILT_IN_AGENTS)
    if agent is None:
        return [
            "# A lane is a way to start a worker. Give one either `agent` or `command`.",
            "# [lanes.builder]",
            f'# agent = "claude"  # {agents}',
            '# command = ["./my-agent"]  # any program; it gets the prompt on stdin',
        ]
    return [
        "# A lane is a way to start a worker.",
        "[lanes.builder]",
        f"agent = {as_toml(agent)}  # {agents}",
        '# max_runtime = "2h"',
    ]


def _landing(landing: Landing) -> list[str]:
    checks = ", ".join(f"{name} = {as_toml(line)}" for name, line in landing.checks.items())
    copy = ", ".join(map(as_toml, landing.copy))
    return [
        "# Work lands on `base` once every check passes on the merged result.",
        "[landing]",
        _setting("base", as_toml(landing.base or "main"), bool(landing.base)),
        _setting("checks", f"{{ {checks or 'tests = ' + as_toml('make test')} }}", bool(checks)),
        _setting("setup", as_toml(landing.setup or "make deps"), bool(landing.setup))
        + "  # runs first in each fresh checkout",
        _setting("copy", f"[{copy or as_toml('.env')}]", bool(copy))
        + "  # untracked files that the checks need; workers can read them",
    ]


def _forge(forge: str | None) -> list[str]:
    """Only offered: nothing is pushed anywhere until its owner says so."""
    if forge is None:
        return []
    return [
        f"# forge = {as_toml(forge)}  # land through pull requests on origin, proved by its CI",
        '# required_checks = ["test"]  # default: those that the branch\'s rules require',
    ]


def _setting(key: str, value: str, in_force: bool) -> str:
    return f"{key} = {value}" if in_force else f"# {key} = {value}"
