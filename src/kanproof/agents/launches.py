"""The parts of a launch that are worked out the same way for every agent."""

import os
from collections.abc import Iterable

from kanproof.agents.adapter import Assignment, Launch
from kanproof.agents.logins import Login
from kanproof.model.limits import KIB, check_size
from kanproof.model.settings import Lane
from kanproof.system.secrets import secrets_in

ARGUMENT_BYTES = 127 * KIB  # Linux refuses a longer argument or variable

# For the agents that can use any provider. Others go in the lane's `env`.
PROVIDER_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    *("OPENROUTER_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "DEEPSEEK_API_KEY", "XAI_API_KEY"),
)


def may_edit(lane: Lane) -> bool:
    return lane.role == "worker"


def own_tools(lane: Lane, read_only: tuple[str, ...]) -> tuple[str, ...] | None:
    """The agent's own tools that the lane gets; None for all that it usually has."""
    if may_edit(lane):
        return lane.tools
    if lane.tools is None:
        return read_only
    return tuple(tool for tool in lane.tools if tool.partition("(")[0] in read_only)


def option(flag: str, value: object) -> list[str]:
    """Joined by `=`, so that a value which starts with a dash stays a value."""
    return [] if value is None else [f"{flag}={value}"]


def launch(
    assignment: Assignment,
    argv: Iterable[str],
    *,
    passed_on: Iterable[str],
    env: dict[str, str],
    login: Login | None,
    stdin: str | None = None,
) -> Launch:
    usual = {name: os.environ[name] for name in passed_on if os.environ.get(name)}
    argv = tuple(argv)
    for text in (*argv, *env.values()):
        check_size("The prompt or guide, with its skills,", len(text.encode()), ARGUMENT_BYTES)
    return Launch(
        argv=argv,
        env=usual | assignment.env | env,
        stdin=assignment.prompt if stdin is None else stdin,
        writable=(login.folder,) if login else (),
        secrets=(*secrets_in(usual), *(login.secrets() if login else ())),
    )
