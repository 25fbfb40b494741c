"""The names that `agent` may take."""

from kanproof.inputs.values import hint
from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line

# Each has a module in `agents`, whose adapter is the class of the same name.
BUILT_IN_AGENTS = ("claude", "codex", "gemini", "opencode", "hermes")
ENTRY_POINT_GROUP = "kanproof.agents"  # where other packages add theirs


def known_agent(name: str) -> str:
    """The name as it is registered. Plug-ins are slow to list, so built-ins are tried first."""
    wanted = name.strip().lower()
    if wanted in BUILT_IN_AGENTS:
        return wanted
    from importlib.metadata import entry_points

    added = {entry.lower(): entry for entry in entry_points(group=ENTRY_POINT_GROUP).names}
    if wanted in added:
        return added[wanted]
    raise InvalidInput(
        f"'{one_line(name, 60)}' is not a known agent.{hint(wanted, {*BUILT_IN_AGENTS, *added})}"
        " For any other program, give a lane a `command` in kanproof.toml, which `kanproof init`"
        " writes."
    )
