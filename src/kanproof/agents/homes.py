"""A stand-in for an agent's settings folder, made afresh for each start.

The agent may write all it likes there. The user's settings appear in it as links, which the
sandbox keeps read-only, so a worker cannot leave a hook behind for the user's next session.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from kanproof.agents.adapter import Assignment
from kanproof.agents.logins import Login


def user_folder(assignment: Assignment, variable: str, default: str) -> Path:
    """Where the user's own agent keeps its files."""
    named = os.environ.get(variable)
    return Path(named).expanduser().absolute() if named else user_home(assignment) / default


def user_home(assignment: Assignment) -> Path:
    return Path(assignment.env.get("HOME") or Path.home())


def fresh_folder(assignment: Assignment) -> Path:
    """A new one each time: an earlier start may have left links where we are about to write."""
    return Path(tempfile.mkdtemp(prefix="agent-", dir=assignment.private))


class StandIn:
    def __init__(self, assignment: Assignment, original: Path, path: Path) -> None:
        self.original = original
        self.path = path
        self._state = assignment.state
        path.mkdir(parents=True, exist_ok=True)

    def share(self, *names: str) -> None:
        for name in names:
            if (self.original / name).exists():
                (self.path / name).symlink_to(self.original / name)

    def keep(self, name: str) -> Path:
        """A folder that lasts from one run of the card to the next."""
        kept = self._state / f"{self.path.name.lstrip('.')}-{name}"
        with suppress(FileExistsError):
            kept.mkdir()
        (self.path / name).symlink_to(kept, target_is_directory=True)
        return kept

    def lend(self, name: str) -> Login:
        login = Login(self.original / name)
        login.link_from(self.path / name)
        return login

    def write(self, name: str, content: str) -> Path:
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8")
        return file
