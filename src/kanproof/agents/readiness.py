"""What can be told of a built-in agent's lane without starting it. No login is ever read."""

import os
from fnmatch import filter as matching
from pathlib import Path

from kanproof.agents import claude, codex, gemini, opencode
from kanproof.agents.launches import PROVIDER_VARIABLES
from kanproof.model.settings import Lane

_WAYS_IN = ("*_KEY", "*_TOKEN", "*_CREDENTIALS", "*_USE_*")  # the last chooses a cloud's login

# The variables that it is given, the one that moves its folder, that folder, and its logins there.
_LOGINS: dict[str | None, tuple[tuple[str, ...], str, str, tuple[str, ...]]] = {
    "claude": (claude.VARIABLES, "CLAUDE_CONFIG_DIR", ".claude", (".credentials.json",)),
    "codex": (codex.VARIABLES, "CODEX_HOME", ".codex", ("auth.json", ".env")),
    "gemini": (
        gemini.VARIABLES,
        "GEMINI_CLI_HOME",
        "",
        (".gemini/oauth_creds.json", ".gemini/gemini-credentials.json", ".gemini/.env"),
    ),
    "opencode": (opencode.VARIABLES, "XDG_DATA_HOME", ".local/share", ("opencode/auth.json",)),
    "hermes": (PROVIDER_VARIABLES, "HERMES_HOME", ".hermes", ("auth.json", ".env", "profiles")),
}


def check_tools(lane: Lane) -> None:
    """Raise `InvalidConfig` where the adapter would, at the start of a run."""
    if lane.agent == "codex":
        codex.tools_of(lane)


def missing_login(lane: Lane) -> Path | None:
    """Where its login would be, if it has neither that nor a key."""
    if lane.agent not in _LOGINS:
        return None
    variables, mover, default, files = _LOGINS[lane.agent]
    folder = Path(os.environ.get(mover) or Path.home() / default).expanduser()
    keys = [name for pattern in _WAYS_IN for name in matching(variables, pattern)]
    keys += [name for pattern in lane.env for name in matching(os.environ, pattern)]
    if lane.agent == "codex":
        keys.remove("OPENAI_API_KEY")  # unused, unless a provider names it
        keys += codex.provider_keys(codex.user_config(folder / "config.toml"))
    found = any(map(os.environ.get, keys)) or any(os.path.exists(folder / name) for name in files)
    return None if found else folder / files[0]
