"""Starting an adapter without its CLI, and feeding it events."""

import json
from pathlib import Path

from kanproof.agents import launching
from kanproof.agents.adapter import Assignment
from kanproof.agents.registry import adapter_for
from kanproof.model.settings import Lane


def start(agent, lane=None, **changes):
    """A session in the working folder, whose board server has connected."""
    folders = {name: Path(name).absolute() for name in ("workspace", "private", "state")}
    for folder in folders.values():
        folder.mkdir(exist_ok=True)
    fields = {
        "lane": Lane(name="builder", agent=agent, **(lane or {})),
        "model": None,
        "prompt": "- Do the card",
        "guide": "The rules",
        "env": {"HOME": str(Path.home())},
        "board_server": ("python", "-m", "server"),
        "board_tools": ("kanban_show",),
        "contained": True,
    }
    assignment = Assignment(**folders | fields | changes)
    session = adapter_for(assignment.lane).start(assignment)
    Path(launching.server_environment(assignment)[launching.MARK_VARIABLE]).touch()
    return session


def feed(session, *events):
    """Give the log. A string is a line that is no event."""
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return session.read("".join(f"{line}\n" for line in lines).encode()).decode()
