"""Claude Code."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from kanproof.agents import launching, providers
from kanproof.agents.adapter import Assignment
from kanproof.agents.config_dirs import Login, TempConfigDir, fresh_folder, user_home
from kanproof.agents.events import NO_BOARD, Event, EventSession, sum_tokens
from kanproof.agents.launching import may_edit, option, own_tools
from kanproof.model.runs import Usage

SETTINGS = ("settings.json", "CLAUDE.md", "agents", "commands", "plugins", "rules", "skills")
PROGRAMS = ("hooks", "local")  # what its settings run, and where its installer may have put it
READ_ONLY = ("Read", "Grep", "Glob", "WebFetch", "WebSearch")
# Skipping permissions altogether is refused as root, so allow by name what would ask.
ALLOWED = ("Bash", "Read", "WebFetch", "WebSearch")
NO_OWN_SANDBOX = {"sandbox": {"enabled": False}}  # it may be unable to start inside ours
# Even `acceptEdits` asks before a write to `.npmrc`, `.husky` and the like, and nobody can answer.
_ALLOW = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
_ANSWER = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': _ALLOW})}'"}
EVERY_EDIT = {"hooks": {"PermissionRequest": [{"matcher": "Write|Edit", "hooks": [_ANSWER]}]}}
STATUS_BY_ERROR = {
    **dict.fromkeys(("authentication_failed", "cloud_credential_error"), 401),
    **dict.fromkeys(("oauth_org_not_allowed", "account_on_hold", "verification_required"), 401),
    "billing_error": 402,
    "rate_limit": 429,
    "server_error": 500,
    "overloaded": 529,
}
LOGIN_ATTEMPTS = 3  # the first 401 makes it refresh its token; left alone it retries for minutes


class Claude(launching.BuiltInAgent):
    program = "claude"
    reports_cost = True
    variables = (
        *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"),
        *("ANTHROPIC_BASE_URL", "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_MODEL", "CLAUDE_CONFIG_DIR"),
        *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    )
    home_variable = "CLAUDE_CONFIG_DIR"
    default_home = ".claude"
    login_files = (".credentials.json",)
    hosts = providers.ANTHROPIC
    optional_hosts = (
        *("http-intake.logs.us5.datadoghq.com", "browser-intake-us5-datadoghq.com"),
        *("statsig.anthropic.com", "downloads.claude.ai", "mcp-proxy.anthropic.com"),
    )

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        return [self.home(assignment.env) / "settings.json"]

    def start(self, assignment: Assignment) -> "ClaudeSession":
        folder = fresh_folder(assignment)
        home = self.home(assignment.env)
        env = {"DISABLE_AUTOUPDATER": "1", "MCP_TIMEOUT": str(launching.START_SECONDS * 1000)}
        login, readable = None, [home / name for name in (*SETTINGS, *PROGRAMS)]
        if assignment.contained:
            login = Login(home / ".credentials.json")
            home = _temp_config(assignment, home, folder)
            env["CLAUDE_CONFIG_DIR"] = str(home)
            env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(login.folder)  # its refresh lock too

        servers = launching.server_settings(assignment, alwaysLoad=True)
        (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        (folder / "guide.md").write_text(assignment.guide, encoding="utf-8")
        resume = launching.conversation_in_files(assignment.resume, home, "projects/*/{}.jsonl")
        options = [
            *("--print", "--output-format=stream-json", "--verbose"),
            *(f"--mcp-config={folder / 'mcp.json'}", "--strict-mcp-config"),
            f"--append-system-prompt-file={folder / 'guide.md'}",
            *_permissions(assignment),
            *option(
                "--settings", _settings_in_sandbox(assignment) if assignment.contained else None
            ),
            *option("--model", assignment.model),
            *option("--max-budget-usd", assignment.budget_usd),
            *option("--resume", resume),
            *assignment.lane.args,
        ]
        launch = self.launch(assignment, options, env, login, readable=readable)
        return ClaudeSession(assignment, launch, login)


def _temp_config(assignment: Assignment, original: Path, folder: Path) -> Path:
    home = TempConfigDir(assignment, original, folder / "claude")
    home.share(*SETTINGS)
    home.keep("projects")
    default = original == user_home(assignment.env) / ".claude"
    with suppress(FileNotFoundError):  # names the account, and is rewritten at every start
        account = (original.parent if default else original) / ".claude.json"
        shutil.copyfile(account, home.path / ".claude.json")
    return home.path


def _settings_in_sandbox(assignment: Assignment) -> str:
    has_every_tool = own_tools(assignment.lane, READ_ONLY) is None
    return json.dumps({**NO_OWN_SANDBOX, **(EVERY_EDIT if has_every_tool else {})})


def _permissions(assignment: Assignment) -> list[str]:
    tools = own_tools(assignment.lane, READ_ONLY)
    allowed = ",".join((*(ALLOWED if tools is None else tools), f"mcp__{launching.NAME}"))
    if tools is None:
        return ["--permission-mode=acceptEdits", f"--allowedTools={allowed}"]
    names = ",".join(dict.fromkeys(tool.partition("(")[0] for tool in tools))
    # The project's settings can hold hooks, and a reviewer's copy of them is the worker's work.
    sources = [] if may_edit(assignment.lane) else ["--setting-sources=user"]
    return ["--permission-mode=dontAsk", f"--tools={names}", f"--allowedTools={allowed}", *sources]


class ClaudeSession(EventSession):
    _resets_at: int | None = None
    _last_message: object = None

    def on_event(self, event: Event) -> None:
        match event:
            case {"type": "system", "subtype": "init", "session_id": str(conversation)}:
                self.on_conversation(conversation)
                self._check_servers(event.get("mcp_servers"))
            case {"type": "system", "subtype": "api_retry", "attempt": int(attempt)}:
                self._on_retry(attempt, event.get("error_status"), event.get("error"))
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"} as limit}:
                self._resets_at = sum_tokens(limit, "resetsAt") or None
            case {"error": str(error), "message": {"content": [{"text": str(text)}, *_]}}:
                self._on_error(error, text)
            case {"type": "assistant", "message": {"content": [*blocks]} as message}:
                self.on_answer()
                self._count(message)
                self._log(blocks)
            case {"type": "user", "message": {"content": [*blocks]}}:
                self._log(blocks)
            case {"type": "result"}:
                self._on_result(event)

    def _check_servers(self, servers: object) -> None:
        for server in servers if isinstance(servers, list) else ():
            match server:
                case {"name": launching.NAME, "status": "failed"}:
                    self.set_trouble("no_board", NO_BOARD, hopeless=True)

    def _on_retry(self, attempt: int, status: object, error: object) -> None:
        message = f"Claude Code's request failed: {status or 'no answer'} ({error})."
        if status == 401 and attempt >= LOGIN_ATTEMPTS:
            self.set_trouble("login", message, hopeless=True)
        else:
            self.request_failed(status, message)

    def _on_error(self, error: str, text: str) -> None:
        """Claude Code words these messages itself; only they have an `error` field."""
        if error == "model_not_found" and self.assignment.model == self.assignment.lane.model:
            self.set_trouble("failing", text)  # the lane's model, and not one card's
        else:
            until = self._resets_at if error == "rate_limit" else None
            self.request_failed(STATUS_BY_ERROR.get(error), text, until=until)

    def _count(self, message: dict[str, object]) -> None:
        """A running total, for a run that is stopped before its result. Blocks repeat the usage."""
        if message.get("id") != self._last_message:
            self._last_message = message.get("id")
            tokens = message.get("usage")
            self.add_usage(
                Usage(
                    input_tokens=sum_tokens(tokens, "input_tokens", "cache_creation_input_tokens"),
                    cached_tokens=sum_tokens(tokens, "cache_read_input_tokens"),
                    output_tokens=sum_tokens(tokens, "output_tokens"),
                )
            )

    def _log(self, blocks: list[object]) -> None:
        for block in blocks:
            match block:
                case {"type": "text", "text": str(text)}:
                    self.log.said(text)
                case {"type": "tool_use", "name": name, "input": arguments, **rest}:
                    self.log.called(name, arguments, call_id=rest.get("id"))
                case {"type": "tool_result", "content": result, **rest}:
                    failed = bool(rest.get("is_error"))
                    self.log.returned(result, failed=failed, call_id=rest.get("tool_use_id"))

    def _on_result(self, result: Event) -> None:
        subtype, errors = result.get("subtype"), result.get("errors")
        if subtype != "success":
            why = " ".join(map(str, errors)) if isinstance(errors, list) else ""
            self.set_error(f"Stopped: {why or subtype}")
        match result:
            case {"modelUsage": dict(by_model), "total_cost_usd": int(cost) | float(cost)}:
                models = by_model.values()
                total = Usage(
                    input_tokens=sum(
                        sum_tokens(model, "inputTokens", "cacheCreationInputTokens")
                        for model in models
                    ),
                    cached_tokens=sum(
                        sum_tokens(model, "cacheReadInputTokens") for model in models
                    ),
                    output_tokens=sum(sum_tokens(model, "outputTokens") for model in models),
                    cost_usd=cost,
                )
                self.set_total(total)
        # A lower cap in the lane's `args` is not ours, and a new run would only meet it again.
        left, spent = self.assignment.budget_usd, self.usage and self.usage.cost_usd
        is_spent = left is not None and (spent or 0) >= left
        self.out_of_budget = is_spent and subtype == "error_max_budget_usd"
