"""Any agent that speaks the Agent Client Protocol.

The protocol needs answers, so `acp_client` runs in the sandbox as the agent's parent. It takes a
`Turn` on stdin and prints an event per line, as the other agents' CLIs do.
"""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kanproof.agents import launching
from kanproof.agents.acp_agents import PROFILES, UNKNOWN
from kanproof.agents.adapter import Account, Assignment
from kanproof.agents.config_dirs import Login, TempConfigDir, fresh_folder, user_home
from kanproof.agents.events import SPEECH_BYTES, Event, EventSession, sum_tokens, usage_since
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import Usage
from kanproof.model.settings import ACP_AGENTS, Lane
from kanproof.process.process_tree import own_command
from kanproof.sandbox.environment import likely_secrets

READ_ONLY = ("read", "search", "fetch", "think")
TOOL_KINDS = (*READ_ONLY, "edit", "delete", "move", "execute", "switch_mode", "other")

EXIT_SECONDS = 2  # for the agent to answer `session/cancel`, and again to exit

STATUS_BY_CODE: dict[object, int] = {-32000: 401, -32003: 429, -32004: 529}
# Most agents pass a provider's error on as an internal one, with the status only in its text.
_STATUS = re.compile(r"(?i)(?:^|: |status\W{0,3}|code\W{0,3}|HTTP )([45]\d\d)\b")
# In JSON, TOML, YAML or an .env.
_SETTING = re.compile(r"""\b(\w+)["']? *[:=] *["']?([^\s"',{\[]+)""")


class Turn(msgspec.Struct, frozen=True, kw_only=True):
    argv: tuple[str, ...]
    prompt: str
    model: str | None = None
    resume: str | None = None
    server: tuple[str, ...] | None = None
    server_env: dict[str, str] = {}
    board_tools: tuple[str, ...] = ()
    allowed_kinds: tuple[str, ...] | None = None  # None allows every tool
    journal: str | None = None  # as in `Profile`, but absolute


class Acp(launching.BuiltInAgent):
    def __init__(self, lane: Lane) -> None:
        self.argv = lane.acp_command or ()
        self.program = lane.program
        by_program = {argv[0]: PROFILES[name] for name, argv in ACP_AGENTS.items()}
        self.profile = profile = by_program.get(Path(self.program).name, UNKNOWN)
        self.reports_cost, self.variables = profile.reports_cost, profile.variables
        self.home_variable, self.default_home = profile.home_variable, profile.default_home
        self.hosts, self.optional_hosts = profile.hosts, profile.optional_hosts
        self.login_files = tuple(filter(None, (profile.login, *profile.key_files)))

    def check_tools(self, lane: Lane) -> None:
        if unknown := [tool for tool in lane.tools or () if tool not in TOOL_KINDS]:
            raise InvalidConfig(
                f"Lane '{lane.name}' lists the tool '{unknown[0]}', but an ACP agent's `tools` "
                f"are kinds: {', '.join(TOOL_KINDS)}."
            )

    def why_unpriced(self, lane: Lane, model: str | None) -> str | None:
        return None if self.reports_cost else "it reports no cost, so bound it with `max_runtime`"

    def missing_login(self, lane: Lane) -> Path | None:
        return super().missing_login(lane) if self.login_files else None

    def home(self, env: Mapping[str, str]) -> Path:
        is_moved = os.environ.get(self.home_variable)
        return super().home(env) / (self.profile.settings_in if is_moved else "")

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        names = (*self.profile.key_files, *self.profile.settings)
        return [self.home(assignment.env) / name for name in names if not name.endswith(".md")]

    def start(self, assignment: Assignment) -> "AcpSession":
        self.check_tools(assignment.lane)
        env, login, readable = self._stand_in_folder(assignment)
        journal = self.profile.journal and f"{env[self.home_variable]}/{self.profile.journal}"
        turn = Turn(
            argv=(*self.argv, *self._server_option(assignment), *assignment.lane.args),
            prompt=f"{assignment.guide}\n{assignment.prompt}",
            model=assignment.model,
            resume=assignment.resume,
            server=None if self.profile.server_option else assignment.board_server,
            server_env=launching.server_environment(assignment),
            board_tools=assignment.board_tools,
            allowed_kinds=launching.own_tools(assignment.lane, READ_ONLY),
            journal=journal or None,
        )
        launch = self.launch(assignment, (), env | {"NO_BROWSER": "1"}, login, readable=readable)
        launch = replace(
            launch,
            secrets=(*launch.secrets, *self._keys_in_settings(assignment)),
            argv=own_command("kanproof.agents.acp_client"),
            stdin=msgspec.json.encode(turn).decode(),
            stop_notice=2 * EXIT_SECONDS + 1,
        )
        return AcpSession(assignment, launch, login)

    def _keys_in_settings(self, assignment: Assignment) -> Iterator[str]:
        for name in self.profile.key_files:
            with suppress(OSError):
                text = (self.home(assignment.env) / name).read_text(errors="replace")
                for setting, value in _SETTING.findall(text):
                    if not re.fullmatch(r"[A-Z_]+|\d+", value):  # a variable's name, or a count
                        yield from likely_secrets({setting: value})

    def _server_option(self, assignment: Assignment) -> list[str]:
        if not self.profile.server_option:
            return []
        more = {"timeout": launching.CALL_SECONDS * 1000, **self.profile.server_settings}
        servers = launching.server_settings(assignment, **more)
        file = fresh_folder(assignment) / "servers.json"
        file.write_bytes(msgspec.json.encode({"mcpServers": servers}))
        return [f"{self.profile.server_option}{file}"]

    def _stand_in_folder(
        self, assignment: Assignment
    ) -> tuple[dict[str, str], Login | None, list[Path]]:
        profile, login = self.profile, None
        if profile is UNKNOWN:
            return {}, None, []
        folder, original = fresh_folder(assignment) / "acp", self.home(assignment.env)
        settings = TempConfigDir(assignment, original, folder / profile.settings_in)
        settings.share(*profile.settings, *profile.key_files)
        for name in profile.conversations:
            TempConfigDir(assignment, original, folder).keep(name)
        if profile.login:
            (settings.path / profile.login).parent.mkdir(exist_ok=True)
            login = settings.lend(profile.login)
        others = (user_home(assignment.env) / name for name in profile.readable)
        readable = [*settings.shared, *filter(Path.exists, others)]
        return profile.env | {profile.home_variable: str(folder)}, login, readable


class AcpSession(EventSession):
    _speech = ""  # arrives a few words at a time
    _call: Event | None = None  # not logged yet, as its input may follow

    def hopeless(self) -> bool:
        return super().hopeless() or self.out_of_budget

    def on_event(self, event: Event) -> None:
        match event:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(words)}}:
                self._speech += words
                if len(self._speech) >= SPEECH_BYTES:
                    self._flush()
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str()}:
                self._on_tool(event)
            case {"sessionUpdate": "usage_update", "cost": {"currency": "USD", "amount": amount}}:
                self._on_cost(amount)
            case {"sessionUpdate": _}:
                pass
            case {"printed": str(line)}:
                self.on_text(line)
            case {"note": str(note)}:
                self._flush()
                self.log.note(note)
            case {"conversation": str(conversation)}:
                self.on_conversation(conversation)
            case {"ended": _}:
                self._flush()
                self._on_end(event.get("usage"))
            case {"error": str(message)}:
                self._flush()
                if "last_said" in event:  # the rest of its speech was the agent's own
                    self.log.last_said = ""
                    self.log.remember(event["last_said"])
                self._on_error(message, event.get("code"))

    def close(self, exit_code: int | None) -> Account:
        self._flush()
        return super().close(exit_code)

    def _flush(self) -> None:
        if call := self._call:
            name = call.get("name") or call.get("title") or call.get("kind") or "tool"
            self.log.called(name, call.get("rawInput"), call_id=call["toolCallId"])
        self.log.said(self._speech)
        self._speech, self._call = "", None

    def _on_tool(self, update: Event) -> None:
        call_id, status = update["toolCallId"], update.get("status")
        if self._call and self._call["toolCallId"] == call_id:
            self._call["rawInput"] = update.get("rawInput")
        elif update["sessionUpdate"] == "tool_call":
            self._flush()
            self.on_answer()
            self._call = update
        has_ended = status in ("completed", "failed")
        if has_ended or update.get("rawInput"):
            self._flush()
        if has_ended:
            result = _texts(update.get("content")) or update.get("rawOutput")
            self.log.returned(result, failed=status == "failed", call_id=call_id)

    def _on_cost(self, total: object) -> None:
        """The total runs from the start of the conversation, across resumes."""
        if not isinstance(total, int | float) or not 0 <= total < 1e9:
            return
        spent = self.assignment.spent if self.conversation_id == self.assignment.resume else None
        self.usage = usage_since(Usage(cost_usd=total), spent and Usage(cost_usd=spent.cost_usd))
        budget = self.assignment.budget_usd
        self.out_of_budget = budget is not None and (self.usage.cost_usd or 0) >= budget

    def _on_end(self, tokens: object) -> None:
        self.on_answer()
        if tokens:
            # Agents differ on whether `inputTokens` holds the cached ones.
            cached, out = sum_tokens(tokens, "cachedReadTokens"), sum_tokens(tokens, "outputTokens")
            self.usage = Usage(
                input_tokens=max(sum_tokens(tokens, "totalTokens") - cached - out, 0),
                cached_tokens=cached,
                output_tokens=out,
                cost_usd=self.usage.cost_usd if self.usage else None,
            )
        if self.usage:
            self.log.used(self.usage)
        if self.assignment.budget_usd is not None and (self.usage or Usage()).cost_usd is None:
            why = "The agent reports no cost, so `budget_usd` cannot be enforced. Take it away."
            self.set_trouble("unpriced", why, hopeless=True)

    def _on_error(self, message: str, code: object) -> None:
        """Only the agent's own errors have a code."""
        if not isinstance(code, int):
            return self.set_error(message)
        named = _STATUS.search(message[:500])
        status = code if 400 <= code < 600 else int(named[1]) if named else STATUS_BY_CODE.get(code)
        return self.request_failed(status, message)


def _texts(content: object) -> list[object]:
    blocks = content if isinstance(content, list) else []
    return [block.get("content", block) if isinstance(block, dict) else block for block in blocks]
