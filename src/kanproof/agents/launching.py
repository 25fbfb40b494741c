"""What the built-in agents share: their base class, and the common parts of a launch.

To add an agent, subclass `BuiltInAgent` in a module here, name both after the agent, and add that
name to `config.values.BUILT_IN_AGENTS`.
"""

import fnmatch
import glob
import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from pathlib import Path

import apsw

from kanproof.agents import providers
from kanproof.agents.adapter import Adapter, Assignment, Launch
from kanproof.agents.config_dirs import Login, user_folder, user_home
from kanproof.model.limits import KIB, check_size
from kanproof.model.settings import Lane
from kanproof.sandbox.environment import is_granted
from kanproof.util.secrets import secrets_in

ARGUMENT_BYTES = 127 * KIB  # Linux refuses a longer argument or variable

# For the agents that can use any provider. Others go in the lane's `env`.
PROVIDER_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    *("OPENROUTER_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "DEEPSEEK_API_KEY", "XAI_API_KEY"),
)

NAME = "board"  # of the MCP server
START_SECONDS = 120  # a busy machine is slow to start it, and agents give up early by default
CALL_SECONDS = 900  # completing a card pins and scans the hand-in

# The server touches this file when it is asked for its tools. Most agents carry on in silence
# without a server that failed, and their events do not show it.
MARK_VARIABLE = "KANPROOF_MCP_MARK"

_NAME_FILES = (
    "GOOGLE_APPLICATION_CREDENTIALS",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
    "CODEX_CA_CERTIFICATE",
)
_KEY_PATTERNS = ("*_KEY", "*_TOKEN", "*_CREDENTIALS", "*_USE_*")  # the last chooses a cloud's login


class BuiltInAgent(Adapter):
    """An `Adapter` that can also tell `doctor` about a lane without starting it."""

    variables: tuple[str, ...]  # passed on from our environment; some hold keys
    home_variable: str  # moves the folder where it keeps its login
    default_home: str  # that folder otherwise, inside the user's home
    login_files: tuple[str, ...]  # in that folder; the first is what logging in writes
    hosts: tuple[str, ...]  # of its model, and for renewing its login
    optional_hosts: tuple[str, ...] = ()

    def check_tools(self, lane: Lane) -> None:
        """Raise `InvalidConfig` for a tool that it is known not to have."""

    def why_unpriced(self, lane: Lane, model: str | None) -> str | None:
        """Why its runs would have no cost, if that can be told before one starts."""
        return None

    def missing_login(self, lane: Lane) -> Path | None:
        """Where its login would be, if it has neither that nor a key. No login is read."""
        home = self.home(os.environ)
        keys = [*self.key_variables(home), *(n for n in os.environ if is_granted(n, lane.env))]
        files = [home / name for name in self.login_files]
        found = any(map(os.environ.get, keys)) or any(map(os.path.exists, files))
        return None if found else files[0]

    def login_warning(self) -> str | None:
        """Why the login that it has may not work, and then what to do."""
        return None

    def key_variables(self, home: Path) -> list[str]:
        return [name for key in _KEY_PATTERNS for name in fnmatch.filter(self.variables, key)]

    def home(self, env: Mapping[str, str]) -> Path:
        return user_folder(env, self.home_variable, self.default_home)

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        """The user's files in which a base URL may stand."""
        return []

    def launch(
        self,
        assignment: Assignment,
        arguments: Iterable[str],
        env: dict[str, str],
        login: Login | None,
        more_variables: Iterable[str] = (),
        *,
        readable: Iterable[Path],
    ) -> Launch:
        names = (*self.variables, *more_variables)
        passed_on = {name: os.environ[name] for name in names if os.environ.get(name)}
        argv = (self.program, *arguments)
        for text in (*argv, *env.values()):
            check_size("The prompt or guide, with its skills,", len(text.encode()), ARGUMENT_BYTES)
        base_urls = providers.base_urls(self.provider_settings(assignment), assignment.lane.args)
        named = (Path(passed_on[name]) for name in _NAME_FILES if name in passed_on)
        settings = [*readable, *named, *user_home(assignment.env).glob(".agents/skills")]
        entries = (entry for folder in settings for entry in folder.glob("*"))  # skills are linked
        return Launch(
            argv=argv,
            env=passed_on | assignment.env | env,
            stdin=assignment.prompt,
            readable=(*settings, *(link for link in entries if link.is_symlink())),
            writable=(login.folder,) if login else (),
            secrets=(*secrets_in(passed_on), *(login.secrets() if login else ())),
            hosts=(*map(providers.provider, self.hosts), *base_urls),
            optional_hosts=self.optional_hosts,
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


def server_environment(assignment: Assignment) -> dict[str, str]:
    mark = _mark(assignment)
    mark.unlink(missing_ok=True)  # from an earlier start in the same run
    return {MARK_VARIABLE: str(mark), "KANPROOF_BOARD": assignment.env.get("KANPROOF_BOARD", "")}


def server_settings(assignment: Assignment, **more: object) -> dict[str, dict[str, object]]:
    """The table of servers in the shape that most agents read."""
    if assignment.board_server is None:
        return {}
    command, *args = assignment.board_server
    return {NAME: {"command": command, "args": args, "env": server_environment(assignment), **more}}


def has_connected(assignment: Assignment) -> bool:
    return assignment.board_server is None or _mark(assignment).exists()


def _mark(assignment: Assignment) -> Path:
    return assignment.private / "board-connected"


def conversation_in_files(conversation: str | None, folder: Path, pattern: str) -> str | None:
    """The conversation if it is still there: asked to resume one that is gone, an agent fails.

    `pattern` is a glob in which {} stands for the id.
    """
    found = conversation and any(folder.glob(pattern.format(glob.escape(conversation))))
    return conversation if found else None


def conversation_in_database(conversation: str | None, path: Path, table: str) -> str | None:
    if conversation and path.is_file():
        with (
            suppress(apsw.Error),
            closing(apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY)) as database,
        ):
            if database.execute(f"SELECT 1 FROM {table} WHERE id = ?", (conversation,)).fetchone():
                return conversation
    return None
