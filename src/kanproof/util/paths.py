"""Where state lives: always under $KANPROOF_HOME, never in the user's repository."""

import os
import sys
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.util.files import atomic_write


def kanproof_home() -> Path:
    named = os.path.expanduser(os.environ.get("KANPROOF_HOME") or _usual_home())
    return _resolved(named) if os.path.isabs(named) else Path(named).resolve()


def make_private(folder: Path) -> Path:
    """Make a folder that only this user can enter, unless it is there already."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@lru_cache(maxsize=1)  # each seal asks, and following links takes longer than signing
def _resolved(path: str) -> Path:
    return Path(path).resolve()


def _usual_home() -> str:
    # platformdirs would add a fifth to the start-up of every command.
    if sys.platform == "darwin":
        data = "~/Library/Application Support"
    else:
        data = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return os.path.join(data, "kanproof")


@lru_cache(maxsize=16)  # for the few that every write or claim asks for
def _inside(folder: str, name: str) -> Path:
    return Path(folder, name)


class BoardPaths(Struct, frozen=True):
    """One board's files. The fields are strings so that it can be sent to a supervisor."""

    name: str
    home: str
    database: str  # a file, or a URL without its password
    state: str
    password: str | None = None

    def __repr__(self) -> str:
        return f"BoardPaths({self.name!r}, {self.home!r}, {self.database!r}, {self.state!r})"

    def without_password(self) -> "BoardPaths":
        """As they may cross Ray, which encrypts nothing. A node logs in by its own settings."""
        return replace(self, password=None)

    @property
    def is_shared(self) -> bool:
        """Whether the board is on a server, where other machines may use it too."""
        return "://" in self.database

    @property
    def wake(self) -> Path:
        return _inside(self.state, "wake")

    @property
    def locks(self) -> Path:
        return Path(self.state, "locks")

    @property
    def checkouts(self) -> Path:
        """Throw-away checkouts, in which checks run."""
        return Path(self.state, "checkouts")

    @property
    def workspaces(self) -> Path:
        return _inside(self.state, "workspaces")

    @property
    def warm(self) -> Path:
        """Snapshots of package and build caches, from which set-up starts."""
        return Path(self.state, "warm")

    def caches(self, card_id: str) -> Path:
        """The package and build caches of one card's workspace."""
        return Path(self.state, "caches", card_id)

    @property
    def runs(self) -> Path:
        return Path(self.state, "runs")

    @property
    def supervisors_log(self) -> Path:
        """Where supervisors' own errors go."""
        return Path(self.state, "supervisors.log")

    def run(self, run_id: int) -> Path:
        """A live run's lock, socket and private files. It goes when the run does."""
        return self.runs / str(run_id)

    def run_lock(self, run_id: int) -> Path:
        return self.run(run_id) / "lock"

    def run_wake(self, run_id: int) -> Path:
        return self.run(run_id) / "wake"

    def agent_state(self, card_id: str) -> Path:
        """What an agent needs from one run of a card to the next, such as its conversation."""
        return Path(self.state, "agents", card_id)

    def logs(self, card_id: str) -> Path:
        return Path(self.state, "logs", card_id)

    def run_log(self, card_id: str, run_id: int) -> Path:
        return self.logs(card_id) / f"run-{run_id}.log"

    def attachments(self, card_id: str) -> Path:
        return Path(self.state, "attachments", card_id)


@cache
def machine_id(home: str) -> str:
    """A host and a home folder, since containers share names, and hosts may share a home folder."""
    path = Path(home, "machine")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):  # another process came first
            atomic_write(path, os.urandom(4).hex().encode(), overwrite=False)
    return f"{os.uname().nodename}/{path.read_text().strip()}"


def own_paths(theirs: BoardPaths) -> BoardPaths:
    """Where this machine keeps its files for the board that another keeps at `theirs`."""
    home = kanproof_home()
    state = home / Path(theirs.state).relative_to(theirs.home)
    return replace(theirs, home=str(make_private(home)), state=str(make_private(state)))
