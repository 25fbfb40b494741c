"""OpenAI's Codex CLI."""

import os
import re
import tomllib
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from kanproof.agents import launching, providers
from kanproof.agents.adapter import Assignment
from kanproof.agents.config_dirs import TempConfigDir, fresh_folder
from kanproof.agents.events import NO_BOARD, Event, EventSession, sum_tokens
from kanproof.agents.launching import may_edit, option
from kanproof.agents.prices import priced
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import Usage
from kanproof.model.settings import Lane
from kanproof.model.text import as_toml

SETTINGS = ("config.toml", ".env", "AGENTS.md", "AGENTS.override.md", "hooks.json", "rules")
TOOLS = ("shell", "edit", "web_search")

# Codex gives a failure as text alone. These are its own openings, before any server's words.
LOGIN_FAILED = re.compile(
    r"unexpected status 401|Missing environment variable|To use Codex with your ChatGPT plan"
    r"|Your (access token|authentication session) could not be refreshed"
)
LIMIT_REACHED = re.compile(
    r"exceeded retry limit, last status: 429|unexpected status 402|Quota exceeded"
    r"|You(.ve)? hit your (usage limit|spend cap)|Your workspace is out of credits"
    r"|rate limit exceeded: "
)
OUTAGE = re.compile(
    r"(unexpected status|exceeded retry limit, last status:) 5\d\d|Selected model is at capacity"
    r"|We.re currently experiencing high demand"
)


class Codex(launching.BuiltInAgent):
    program = "codex"
    reports_cost = True
    variables = (
        "CODEX_API_KEY",
        "CODEX_ACCESS_TOKEN",
        "CODEX_HOME",
        "OPENAI_API_KEY",
        "CODEX_CA_CERTIFICATE",
    )
    home_variable = "CODEX_HOME"
    default_home = ".codex"
    login_files = ("auth.json", ".env")
    hosts = providers.OPENAI
    optional_hosts = ("ab.chatgpt.com",)

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        return [*self.home(assignment.env).glob("*config.toml")]

    def start(self, assignment: Assignment) -> "CodexSession":
        self.check_tools(assignment.lane)
        home = self.home(assignment.env)
        config = _user_config(home / "config.toml")
        env, login, shared = {}, None, []
        if assignment.contained:
            temporary = TempConfigDir(assignment, home, fresh_folder(assignment) / "codex")
            temporary.share(*SETTINGS, *(file.name for file in home.glob("*.config.toml")))
            temporary.keep("sessions")
            home, login, shared = temporary.path, temporary.lend("auth.json"), temporary.shared
            env["CODEX_HOME"] = str(home)

        guide = f"{config.get('developer_instructions', '')}\n\n{assignment.guide}".strip()
        settings: dict[str, object] = {"approval_policy": "never", "developer_instructions": guide}
        # The user's servers could edit in any role. One table, as Codex splits keys at each dot.
        theirs = {name: {"enabled": False} for name in _table(config, "mcp_servers")}
        if servers := {**theirs, **_servers(assignment)}:
            settings["mcp_servers"] = servers
        resume = launching.conversation_in_files(
            assignment.resume, home, "sessions/*/*/*/*-{}.jsonl"
        )
        options = [
            *("exec", "--json", "--skip-git-repo-check"),
            *("--disable=plugins", "--disable=apps"),  # they reach the user's other accounts
            *(f"--config={key}={as_toml(value)}" for key, value in settings.items()),
            *_permissions(assignment),
            *option("--model", assignment.model),
            *assignment.lane.args,
            *(("resume", resume) if resume else ()),
            "-",
        ]
        launch = self.launch(
            assignment, options, env, login, _provider_keys(config), readable=shared
        )
        session = CodexSession(assignment, launch, login)
        session.model = _model(assignment.lane, assignment.model, config)
        return session

    def why_unpriced(self, lane: Lane, model: str | None) -> str | None:
        model = _model(lane, model, _user_config(self.home(os.environ) / "config.toml"))
        if model is None:
            return "Codex does not say which model it uses, so set the lane's `model`"
        is_known = priced(Usage(), model).cost_usd is not None
        return None if is_known else f"no price is known for {model}, so set another `model`"

    def check_tools(self, lane: Lane) -> None:
        if unknown := [tool for tool in lane.tools or () if tool not in TOOLS]:
            raise InvalidConfig(
                f"Lane '{lane.name}' lists the tool '{unknown[0]}', but Codex has only "
                f"{', '.join(TOOLS)}."
            )

    def key_variables(self, home: Path) -> list[str]:
        """It ignores OPENAI_API_KEY, unless a provider names that."""
        named = _provider_keys(_user_config(home / "config.toml"))
        return ["CODEX_API_KEY", "CODEX_ACCESS_TOKEN", *named]


def _model(lane: Lane, chosen: str | None, config: dict[str, Any]) -> str | None:
    """The model that it will use, unless that is Codex's own default or `args` may change it."""
    if any(re.match(r"-[mp]|--model|--profile|(-c|--config=)?model *=", arg) for arg in lane.args):
        return None
    return chosen or (config["model"] if isinstance(config.get("model"), str) else None)


def _provider_keys(config: dict[str, Any]) -> list[str]:
    providers = _table(config, "model_providers")
    keys = (_table(providers, name).get("env_key") for name in providers)
    return [key for key in keys if isinstance(key, str)]


def _user_config(path: Path) -> dict[str, Any]:
    """Codex itself reports a file that is broken."""
    with suppress(OSError, ValueError):
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    return {}


def _table(config: dict[str, Any], key: str) -> dict[str, Any]:
    """Empty where the user wrote something else there, which Codex also reports itself."""
    found = config.get(key)
    return found if isinstance(found, dict) else {}


def _servers(assignment: Assignment) -> dict[str, dict[str, object]]:
    return launching.server_settings(
        assignment,
        enabled=True,
        required=True,
        default_tools_approval_mode="approve",
        startup_timeout_sec=launching.START_SECONDS,
        tool_timeout_sec=launching.CALL_SECONDS,
    )


def _permissions(assignment: Assignment) -> list[str]:
    tools = TOOLS if assignment.lane.tools is None else assignment.lane.tools
    flags = [] if "shell" in tools else ["--disable=shell_tool"]
    flags += [] if "web_search" in tools else ['--config=web_search="disabled"']
    if not may_edit(assignment.lane) or "edit" not in tools:
        return [*flags, "--sandbox=read-only"]
    if assignment.contained:
        return [*flags, "--sandbox=danger-full-access"]
    writable = (assignment.workspace / ".git", *map(Path, assignment.lane.writable))
    return [
        *flags,
        "--sandbox=workspace-write",
        "--config=sandbox_workspace_write.network_access=true",
        *(f"--add-dir={path}" for path in writable if path.exists()),
    ]


class CodexSession(EventSession):
    model: str | None = None

    def on_text(self, line: str) -> None:
        super().on_text(line)
        # Before there is a thread, no model or tool has had a chance to write.
        if self.conversation_id is None and "required MCP servers failed to initialize" in line:
            self.set_trouble("no_board", NO_BOARD)

    def on_event(self, event: Event) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread)}:
                self.on_conversation(thread)
            case {"type": "item.started", "item": {"type": "command_execution", "command": line}}:
                self.on_answer()
                self.log.called("shell", line, call_id=event["item"].get("id"))
            case {"type": "item.completed", "item": {"type": "error", "message": str(message)}}:
                self.log.note(message)
            case {"type": "item.completed", "item": dict(item)}:
                self.on_answer()
                self._log(item)
            case {"type": "error", "message": str(message)}:
                self.set_error(message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                self._on_failure(message)
            case {"type": "turn.completed", "usage": tokens}:
                cached = sum_tokens(tokens, "cached_input_tokens")
                total = Usage(
                    input_tokens=sum_tokens(tokens, "input_tokens") - cached,
                    cached_tokens=cached,
                    output_tokens=sum_tokens(tokens, "output_tokens"),
                )
                self.set_total(total, price_as=self.model)

    def _log(self, item: Event) -> None:
        failed, call_id = item.get("status") == "failed", item.get("id")
        match item:
            case {"type": "agent_message", "text": str(text)}:
                self.log.said(text)
            case {"type": "command_execution", "aggregated_output": output}:
                self.log.returned(output, failed=failed, call_id=call_id)
            case {"type": "file_change", "changes": changes}:
                self.log.called("edit", changes, call_id=call_id)
            case {"type": "web_search", "query": query}:
                self.log.called("web_search", query, call_id=call_id)
            case {"type": "mcp_tool_call", "tool": tool, "result": {"content": content}}:
                self.log.called(tool, item.get("arguments"), call_id=call_id)
                self.log.returned(content, failed=failed, call_id=call_id)
            case {"type": "mcp_tool_call", "tool": tool}:
                self.log.called(tool, item.get("arguments"), call_id=call_id)
                self.log.returned(item.get("error"), failed=True, call_id=call_id)

    def _on_failure(self, message: str) -> None:
        self.last_error = message
        if LOGIN_FAILED.match(message):
            self.set_trouble("login", message)
        elif OUTAGE.match(message):
            self.set_trouble("outage", message)
        elif LIMIT_REACHED.match(message):
            self.set_trouble("usage_limit", message, until=reset_time(message, datetime.now()))


def reset_time(message: str, now: datetime) -> int | None:
    """From "try again at 3:05 PM" or "at Dec 27th, 2026 3:05 PM", which are local and cut short."""
    found = re.search(r"again at (?:(\w+ \d+)\w\w, (\d{4}) )?(\d+:\d\d [AP]M)", message)
    if found is None:
        return None
    day = f"{found[1]} {found[2]}" if found[1] else f"{now:%b %d %Y}"
    try:
        moment = datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p")
    except ValueError:
        return None
    return int((moment + timedelta(minutes=1)).timestamp())
