"""Nous Research's Hermes Agent."""

import re
import secrets
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec.structs import replace

from kanproof.agents import launching, providers
from kanproof.agents.adapter import Assignment, Launch
from kanproof.agents.config_dirs import Login, TempConfigDir, fresh_folder
from kanproof.agents.events import Event, EventSession, sum_tokens
from kanproof.agents.hermes_plugin import HELD_PYTHONPATH, READ_ONLY_TOOLSET
from kanproof.agents.launching import PROVIDER_VARIABLES, option, own_tools
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import Usage

SETTINGS = (".env", "SOUL.md", "skills", "bin")
READ_ONLY = (READ_ONLY_TOOLSET, "web", "search")
DEFAULT_TOOLSETS = ("terminal", "file", "web", "todo", "skills")
PLUGIN = "kanproof"
NO_LOGIN = re.compile(
    r"no API keys or providers found|No inference provider|`hermes auth|re-authent"
)


class Hermes(launching.BuiltInAgent):
    program = "hermes"
    reports_cost = True
    variables = PROVIDER_VARIABLES
    home_variable = "HERMES_HOME"
    default_home = ".hermes"
    login_files = ("auth.json", ".env", "profiles")
    hosts = (*providers.COMMON, "inference-api.nousresearch.com", "portal.nousresearch.com")
    optional_hosts = ("models.dev", "hermes-agent.nousresearch.com")

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        profile = _profile(self.home(assignment.env), assignment.lane.name)
        return [profile / "config.yaml", profile / ".env"]

    def start(self, assignment: Assignment) -> "HermesSession":
        root = self.home(assignment.env)
        profile = _profile(root, assignment.lane.name)
        home = TempConfigDir(assignment, profile, fresh_folder(assignment) / "hermes")
        home.share(*SETTINGS)
        # As in Hermes, a profile with no login of its own uses the root's.
        login = Login((profile if (profile / "auth.json").exists() else root) / "auth.json")
        login.link_from(home.path / "auth.json")
        (home.path / "auth.lock").symlink_to(login.folder / "auth.lock")
        database = assignment.state / "hermes.db"
        (home.path / "state.db").symlink_to(database)
        home.write("config.yaml", yaml.safe_dump(_config(assignment, home.original)))
        key = _install_plugin(home)

        toolsets = own_tools(assignment.lane, READ_ONLY)
        toolsets = (*(DEFAULT_TOOLSETS if toolsets is None else toolsets), launching.NAME)
        options = [
            *("chat", "--quiet", "--yolo", f"--toolsets={','.join(toolsets)}"),
            *option("--model", assignment.model),
            *option(
                "--resume",
                launching.conversation_in_database(assignment.resume, database, "sessions"),
            ),
            *assignment.lane.args,
            f"--query={assignment.prompt}",
        ]
        env = {"HERMES_HOME": str(home.path), "HERMES_EPHEMERAL_SYSTEM_PROMPT": assignment.guide}
        env["TIRITH_ENABLED"] = "0"  # it would download this scanner, which --yolo then skips
        assignment = replace(assignment, env=_without_conflicts(assignment.env))
        readable = (*home.shared, root / "hermes-agent")  # where its installer puts its code
        launch = replace(self.launch(assignment, options, env, login, readable=readable), stdin="")
        return HermesSession(assignment, launch, login, key)


def _without_conflicts(env: dict[str, str]) -> dict[str, str]:
    # These would switch on Hermes's own board, beside ours.
    kept = {name: value for name, value in env.items() if not name.startswith("HERMES_KANBAN_")}
    # A project's utils.py or tools/ would shadow Hermes's. The plugin puts it back for commands.
    if "PYTHONPATH" in kept:
        kept[HELD_PYTHONPATH] = kept.pop("PYTHONPATH")
    return kept


def _profile(root: Path, lane_name: str) -> Path:
    """The home of the profile that has the lane's name, or else of the one `hermes` would use."""
    if (named := root / "profiles" / lane_name).is_dir():
        return named
    with suppress(OSError):
        name = (root / "active_profile").read_text().strip()
        if name and name != "default":
            return root / "profiles" / name
    return root


def _config(assignment: Assignment, original: Path) -> dict[str, Any]:
    path = original / "config.yaml"
    try:
        config = msgspec.yaml.decode(path.read_bytes(), type=dict[str, Any] | None) or {}
    except FileNotFoundError:
        config = {}
    except (OSError, msgspec.DecodeError) as error:
        raise InvalidConfig(f"Hermes's {path} cannot be read: {error}") from error
    waits = {"connect_timeout": launching.START_SECONDS, "timeout": launching.CALL_SECONDS}
    return config | {
        "mcp_servers": launching.server_settings(assignment, **waits),
        "mcp_discovery_timeout": launching.START_SECONDS,
        "plugins": {"enabled": [PLUGIN]},
    }


def _install_plugin(home: TempConfigDir) -> str:
    key = secrets.token_hex(16)
    source = files("kanproof.agents").joinpath("hermes_plugin.py").read_text(encoding="utf-8")
    home.write(f"plugins/{PLUGIN}/__init__.py", source)
    home.write(f"plugins/{PLUGIN}/plugin.yaml", f"name: {PLUGIN}\n")
    home.write(f"plugins/{PLUGIN}/key", key)
    return key


class HermesSession(EventSession):
    def __init__(self, assignment: Assignment, launch: Launch, login: Login, key: str) -> None:
        super().__init__(assignment, launch, login)
        self._key = key

    def on_text(self, line: str) -> None:
        if line.strip() in self.log.last_said:  # its last answer, which is no error
            self.log.printed(line)
            return
        super().on_text(line)
        if self.conversation_id is None and NO_LOGIN.search(line):  # the model has not spoken yet
            self.set_trouble("login", line, hopeless=True)

    def on_event(self, event: Event) -> None:
        match event:
            case {"key": self._key, "type": "request", "session": str(conversation)}:
                self.on_conversation(conversation)
            case {"key": self._key, "type": "answer", "cost": float() | None}:
                self._record_answer(event)
            case {"key": self._key, "type": "tool"}:
                self.log.called(event["tool"], event["arguments"])
                self.log.returned(event["result"], failed=bool(event["failed"]))
            case {"key": self._key, "type": "error", "message": str(message)}:
                status = 402 if event["reason"] == "billing" else event["status"]
                self.request_failed(status, message)
            case _:
                self.on_text(msgspec.json.encode(event).decode())

    def _record_answer(self, answer: Event) -> None:
        self.on_answer()
        tokens = answer["usage"]
        used = Usage(
            input_tokens=sum_tokens(tokens, "input_tokens", "cache_write_tokens"),
            cached_tokens=sum_tokens(tokens, "cache_read_tokens"),
            output_tokens=sum_tokens(tokens, "output_tokens"),
            cost_usd=answer["cost"],
        )
        self.add_usage(used)
        self.require_price(used, "Hermes's model")
        # Hermes prints its last answer itself.
        (self.log.remember if answer["last"] else self.log.said)(str(answer["text"] or ""))
        if answer["last"] and self.usage:
            self.log.used(self.usage)
