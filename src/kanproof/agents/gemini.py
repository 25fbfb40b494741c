"""Google's Gemini CLI."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.agents import launching, providers
from kanproof.agents.adapter import Account, Assignment
from kanproof.agents.config_dirs import TempConfigDir, fresh_folder
from kanproof.agents.events import SPEECH_BYTES, TROUBLE_BY_STATUS, Event, EventSession, sum_tokens
from kanproof.agents.launching import option, own_tools
from kanproof.agents.prices import priced
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import Usage
from kanproof.model.settings import Lane
from kanproof.model.text import as_toml
from kanproof.util.untrusted_folders import is_inside

SETTINGS = (
    *("settings.json", ".env", "GEMINI.md", "agents", "policies", "skills"),
    *("google_accounts.json", "gemini-credentials.json", "installation_id"),
)
READ_ONLY = ("read_file", "list_directory", "glob", "grep_search", "google_web_search", "web_fetch")
EXTENSION = "kanproof"
_PROJECT = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID")

# It exits with the HTTP status modulo 256, or with 41 when it has no login to try.
STATUS_BY_EXIT = {41: 401} | {each % 256: each for each in TROUBLE_BY_STATUS}
BAD_KEY = ("[API Error: API key not valid", "[API Error: API key expired")  # these come as 400
# Some versions print the error's class, and others only Google's words.
NOT_SERVED = re.compile(r"IneligibleTierError|(no longer supported|not eligible) for Gemini Code")
# The choice in its settings outranks any key.
_WAYS_IN = (
    "Set GOOGLE_CLOUD_PROJECT for a Code Assist licence, or choose a paid key or Vertex AI with "
    "`/auth` in `gemini`."
)
NOT_SERVED_ADVICE = (
    "Gemini CLI does not serve this login: free, AI Pro and Ultra accounts have moved to "
    f"Antigravity. {_WAYS_IN}"
)
SYSTEM_POLICIES = Path(
    "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli",
    "policies",
)


class Gemini(launching.BuiltInAgent):
    program = "gemini"
    reports_cost = True
    variables = (
        *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"),
        *("GEMINI_MODEL", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_GCA"),
        *(*_PROJECT, "GOOGLE_CLOUD_LOCATION", "GOOGLE_APPLICATION_CREDENTIALS"),
    )
    home_variable = "GEMINI_CLI_HOME"
    default_home = ""
    login_files = (".gemini/oauth_creds.json", ".gemini/gemini-credentials.json", ".gemini/.env")
    hosts = (*providers.GOOGLE, "www.googleapis.com")
    optional_hosts = ("play.googleapis.com",)

    def check_tools(self, lane: Lane) -> None:
        is_limited = lane.tools is not None or lane.role in ("reviewer", "orchestrator")
        if is_limited and any(SYSTEM_POLICIES.glob("*.toml")):  # it would ignore ours
            raise InvalidConfig(
                f"Gemini CLI cannot limit the tools of lane '{lane.name}' on a machine "
                f"with policies in {SYSTEM_POLICIES}. Give that lane another agent."
            )

    def login_warning(self) -> str | None:
        """Only Google knows an account's tier, but one with a licence names a project."""
        home, settings = self.home(os.environ) / ".gemini", ""
        for name in ("settings.json", ".env"):
            with suppress(OSError):
                settings += (home / name).read_text(errors="replace")
        if chosen := re.search(r'"selectedType"\s*:\s*"([^"]+)', settings):
            uses_account = chosen[1] == "oauth-personal"
        else:
            has_key = any(os.environ.get(it) or it in settings for it in self.key_variables(home))
            uses_account = not has_key or os.environ.get("GOOGLE_GENAI_USE_GCA") == "true"
        if not uses_account or any(os.environ.get(it) or it in settings for it in _PROJECT):
            return None
        return (
            "Gemini CLI signs in with a Google account and no project, but it no longer serves "
            f"free, AI Pro or Ultra accounts. {_WAYS_IN}"
        )

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        return [self.home(assignment.env) / ".gemini" / ".env"]

    def start(self, assignment: Assignment) -> "GeminiSession":
        self.check_tools(assignment.lane)
        folder = fresh_folder(assignment)
        original = self.home(assignment.env) / ".gemini"
        home = TempConfigDir(assignment, original, folder / ".gemini")
        home.share(*SETTINGS)
        chats = home.keep("tmp")
        login = home.lend("oauth_creds.json")
        _write_extension(assignment, home)
        resume = launching.conversation_in_files(assignment.resume, chats, "*/chats/*-{:.8}.json*")
        is_reviewer = assignment.lane.role == "reviewer"  # which starts outside the work
        hidden = _withhold_rules(assignment) if is_reviewer else ()
        options = [
            *("--output-format=stream-json", "--approval-mode=yolo", "--skip-trust"),
            *(f"--extensions={EXTENSION}", f"--allowed-mcp-server-names={launching.NAME}"),
            *option("--admin-policy", _write_policy(assignment, home)),
            *option("--include-directories", assignment.workspace if is_reviewer else None),
            *option("--model", assignment.model),
            *option("--resume", resume),
            *assignment.lane.args,
        ]
        env = {"GEMINI_CLI_HOME": str(folder), "GEMINI_CLI_NO_RELAUNCH": "1", "NO_BROWSER": "1"}
        if assignment.contained:
            env["GEMINI_SANDBOX"] = "false"
        launch = self.launch(assignment, options, env, login, readable=home.shared)
        return GeminiSession(assignment, replace(launch, hidden=hidden), login)


def _withhold_rules(assignment: Assignment) -> tuple[Path, ...]:
    """It obeys these in any folder that it may read, and no setting stops that.

    A copy's are renamed, so that they can still be reviewed. Returns those to hide instead.
    """
    work = assignment.workspace
    files = ((folder, name) for folder, _, names in os.walk(work) for name in names)
    rules = [Path(up, name) for up, name in files if name.lower() in ("gemini.md", "agents.md")]
    for file in rules if assignment.is_review_copy else ():
        file.rename(f"{file}.renamed-for-review")
    return tuple(it for it in rules if os.path.isfile(it) and is_inside(work, str(it)))


def _write_extension(assignment: Assignment, home: TempConfigDir) -> None:
    """An extension adds a server and guidance, and leaves settings.json as the user wrote it."""
    servers = launching.server_settings(assignment, timeout=launching.CALL_SECONDS * 1000)
    manifest = {"name": EXTENSION, "version": "1.0.0", "mcpServers": servers}
    home.write(f"extensions/{EXTENSION}/gemini-extension.json", json.dumps(manifest))
    home.write(f"extensions/{EXTENSION}/GEMINI.md", assignment.guide)


def _write_policy(assignment: Assignment, home: TempConfigDir) -> Path | None:
    tools = own_tools(assignment.lane, READ_ONLY)
    if tools is None:
        return None
    rules = [
        ('toolName = "*"', "deny", 900),
        (f'toolName = "*"\nmcpName = "{launching.NAME}"', "allow", 901),
        *((f"toolName = {as_toml(tool)}", "allow", 901) for tool in tools),
    ]
    text = "".join(
        f'[[rule]]\n{subject}\ndecision = "{decision}"\npriority = {priority}\n'
        for subject, decision, priority in rules
    )
    return home.write("lane.toml", text)


class GeminiSession(EventSession):
    _speech = ""  # arrives a few words at a time
    _error = ""

    def on_text(self, line: str) -> None:
        super().on_text(line)
        # Before there is a conversation, no model or tool has had a chance to write.
        if self.conversation_id is None and NOT_SERVED.search(line):
            self.set_trouble("login", NOT_SERVED_ADVICE, hopeless=True)

    def on_event(self, event: Event) -> None:
        match event:
            case {"type": "message", "role": "assistant", "content": str(words)}:
                self.on_answer()
                self._speech += words
                if len(self._speech) < SPEECH_BYTES:
                    return
        self.log.said(self._speech)
        self._speech = ""
        match event:
            case {"type": "init", "session_id": str(conversation)}:
                self.on_conversation(conversation)
            case {"type": "tool_use", "tool_name": tool}:
                self.on_answer()
                self.log.called(tool, event.get("parameters"), call_id=event.get("tool_id"))
            case {"type": "tool_result", "status": status}:
                result = event.get("output") or event.get("error")
                self.log.returned(result, failed=status != "success", call_id=event.get("tool_id"))
            case {"type": "error", "message": str(message)}:
                self.set_error(message)
            case {"type": "result"}:
                self._on_result(event)

    def _on_result(self, result: Event) -> None:
        match result:
            case {"error": {"message": str(message)}}:
                self._error = message
                self.set_error(message)
        stats = result.get("stats")
        by_model = stats.get("models") if isinstance(stats, dict) else None
        parts = []
        for model, tokens in (by_model or {None: stats}).items():
            cached, prompt = sum_tokens(tokens, "cached"), sum_tokens(tokens, "input_tokens")
            # Thinking is billed as output, but shows only in the total.
            output = max(
                sum_tokens(tokens, "output_tokens"), sum_tokens(tokens, "total_tokens") - prompt
            )
            used = Usage(input_tokens=prompt - cached, cached_tokens=cached, output_tokens=output)
            parts.append(priced(used, model))
            self.require_price(parts[-1], model)
        self.usage = Usage.total(parts) or Usage()
        self.log.used(self.usage)

    def close(self, exit_code: int | None) -> Account:
        if status := 401 if self._error.startswith(BAD_KEY) else STATUS_BY_EXIT.get(exit_code or 0):
            self.request_failed(status, self._error or f"Gemini CLI failed with status {status}.")
        return super().close(exit_code)
