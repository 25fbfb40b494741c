"""What can be told of a built-in agent's lane without starting it. No login is ever read."""

import os
from fnmatch import filter as matching
from pathlib import Path

from msgspec import Struct

from kanproof.agents import claude, codex, gemini, opencode
from kanproof.agents.launching import PROVIDER_VARIABLES
from kanproof.model.settings import Lane
from kanproof.sandbox.environment import is_granted

_WAYS_IN = ("*_KEY", "*_TOKEN", "*_CREDENTIALS", "*_USE_*")  # the last chooses a cloud's login


class _Logins(Struct, frozen=True):
    variables: tuple[str, ...]  # all that the agent is given; some hold keys
    folder_variable: str
    usual_folder: str  # in the user's home, unless that variable is set
    files: tuple[str, ...]  # in the folder; the first is what logging in writes


_LOGINS: dict[str | None, _Logins] = {
    "claude": _Logins(claude.VARIABLES, "CLAUDE_CONFIG_DIR", ".claude", (".credentials.json",)),
    "codex": _Logins(codex.VARIABLES, "CODEX_HOME", ".codex", ("auth.json", ".env")),
    "gemini": _Logins(
        gemini.VARIABLES,
        "GEMINI_CLI_HOME",
        "",
        (".gemini/oauth_creds.json", ".gemini/gemini-credentials.json", ".gemini/.env"),
    ),
    "opencode": _Logins(
        opencode.VARIABLES, "XDG_DATA_HOME", ".local/share", ("opencode/auth.json",)
    ),
    "hermes": _Logins(
        PROVIDER_VARIABLES, "HERMES_HOME", ".hermes", ("auth.json", ".env", "profiles")
    ),
}


def check_tools(lane: Lane) -> None:
    """Raise `InvalidConfig` where the adapter would, at the start of a run."""
    if lane.agent == "codex":
        codex.tools_of(lane)


def missing_login(lane: Lane) -> Path | None:
    """Where its login would be, if it has neither that nor a key."""
    if (logins := _LOGINS.get(lane.agent)) is None:
        return None
    moved_to = os.environ.get(logins.folder_variable)
    folder = Path(moved_to or Path.home() / logins.usual_folder).expanduser()
    keys = [name for pattern in _WAYS_IN for name in matching(logins.variables, pattern)]
    keys += [name for name in os.environ if is_granted(name, lane.env)]
    if lane.agent == "codex":
        keys.remove("OPENAI_API_KEY")  # unused, unless a provider names it
        keys += codex.provider_keys(codex.user_config(folder / "config.toml"))
    files = [folder / name for name in logins.files]
    found = any(map(os.environ.get, keys)) or any(map(os.path.exists, files))
    return None if found else files[0]
