"""opencode."""

import json
import re
import time
from pathlib import Path

from kanproof.agents import launching, providers
from kanproof.agents.adapter import Assignment
from kanproof.agents.config_dirs import TempConfigDir, fresh_folder, user_folder
from kanproof.agents.events import Event, EventSession, sum_tokens
from kanproof.agents.launching import PROVIDER_VARIABLES, may_edit, option, own_tools
from kanproof.model.runs import Usage

FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}
READ_ONLY = ("read", "grep", "glob", "list", "webfetch", "websearch")
REFRESH_REFUSED = "Token refresh failed: 40"  # then the last digit of the status

# Only its error log tells of a request that it retries, or of a limit that it sleeps through.
_LOGGED = r"timestamp=\S+ level=ERROR \S+ message="
FAILURE_LOGGED = re.compile(_LOGGED + r'"stream error" .*? small=false .*?"AI_APICallError: (.*)"')
LIMIT = re.compile(r"(?i)rate.limit|usage.limit|quota|too many requests")
NO_CATALOGUE = re.compile(_LOGGED + '"Failed to fetch models')  # it works without
PATIENCE_SECONDS = 120
# If its own prompt overflows the model's context, it sums the conversation up and retries for ever.
MOST_ERRORS = 3  # with no tool call between them


class Opencode(launching.BuiltInAgent):
    program = "opencode"
    reports_cost = True
    variables = (
        *PROVIDER_VARIABLES,
        *("OPENCODE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY", "OPENCODE_DISABLE_MODELS_FETCH"),
        *("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", *FOLDERS),
    )
    home_variable = "XDG_DATA_HOME"
    default_home = ".local/share"
    login_files = ("opencode/auth.json",)
    hosts = (*providers.COMMON, "opencode.ai", "api.githubcopilot.com")
    optional_hosts = ("models.opencode.ai", "models.dev")

    def provider_settings(self, assignment: Assignment) -> list[Path]:
        folder = user_folder(assignment.env, "XDG_CONFIG_HOME", ".config") / "opencode"
        folders = (folder, user_folder(assignment.env, "OPENCODE_CONFIG_DIR", str(folder)))
        named = user_folder(assignment.env, "OPENCODE_CONFIG", str(folder / "config.json"))
        return [named, *(file for each in folders for file in each.glob("opencode.json*"))]

    def start(self, assignment: Assignment) -> "OpencodeSession":
        folder = fresh_folder(assignment)
        database = assignment.state / "opencode.db"
        env = {
            "OPENCODE_CONFIG_CONTENT": json.dumps(_config(assignment, folder)),
            "OPENCODE_DB": str(database),
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "PWD": str(assignment.workspace),
        }
        if not may_edit(assignment.lane):  # a project's config can load plugins
            env["OPENCODE_DISABLE_PROJECT_CONFIG"] = "1"
        login, readable = None, []
        if assignment.contained:
            settings = _temp_config(assignment, "XDG_CONFIG_HOME", folder)
            settings.share(*(entry.name for entry in settings.original.glob("[!.]*")))
            login = _temp_config(assignment, "XDG_DATA_HOME", folder).lend("auth.json")
            state = _temp_config(assignment, "XDG_STATE_HOME", folder)
            state.share("model.json")
            readable = [*settings.shared, *state.shared]
            env |= {variable: str(folder / variable) for variable in FOLDERS}
        options = [
            *("run", "--format=json", "--auto", "--title=Kanproof"),
            *("--print-logs", "--log-level=ERROR"),
            *option("--model", assignment.model),
            *option(
                "--session",
                launching.conversation_in_database(assignment.resume, database, "session"),
            ),
            *assignment.lane.args,
        ]
        launch = self.launch(assignment, options, env, login, readable=readable)
        return OpencodeSession(assignment, launch, login)


def _config(assignment: Assignment, folder: Path) -> dict[str, object]:
    guide = folder / "guide.md"
    guide.write_text(assignment.guide, encoding="utf-8")
    config: dict[str, object] = {"instructions": [str(guide)], "snapshot": False}
    if assignment.board_server:
        server = {
            "type": "local",
            "command": assignment.board_server,
            "environment": launching.server_environment(assignment),
            "timeout": launching.CALL_SECONDS * 1000,
        }
        config["mcp"] = {launching.NAME: server}
    tools = own_tools(assignment.lane, READ_ONLY)
    if tools is not None:
        allowed = dict.fromkeys((*tools, f"{launching.NAME}_*"), "allow")
        if assignment.lane.role == "reviewer":  # which starts outside the work
            allowed["external_directory"] = "allow"
        # On an agent, since its rules come after the user's, and the last match wins.
        lane = {"mode": "primary", "permission": {"*": "deny", **allowed}}
        config |= {"agent": {"kanproof": lane}, "default_agent": "kanproof"}
    return config


def _temp_config(assignment: Assignment, variable: str, folder: Path) -> TempConfigDir:
    """The variable moves every program's files, so the others' are linked in, but not opened."""
    original = user_folder(assignment.env, variable, FOLDERS[variable])
    others = (entry.name for entry in original.glob("*") if entry.name != "opencode")
    TempConfigDir(assignment, original, folder / variable).share(*others)
    return TempConfigDir(assignment, original / "opencode", folder / variable / "opencode")


class OpencodeSession(EventSession):
    _give_up_at: float | None = None
    _errors = 0

    def hopeless(self) -> bool:
        return super().hopeless() or time.monotonic() > (self._give_up_at or float("inf"))

    def on_text(self, line: str) -> None:
        failure = FAILURE_LOGGED.match(line[:2000])
        if failure and LIMIT.search(failure[1]):
            self.set_trouble("usage_limit", failure[1])
            self._give_up_at = self._give_up_at or time.monotonic() + PATIENCE_SECONDS
        elif failure:
            self.set_error(failure[1])
        elif NO_CATALOGUE.match(line):
            self.log.printed(line)
        else:
            super().on_text(line)

    def on_event(self, event: Event) -> None:
        self._give_up_at = None
        match event:
            case {"sessionID": str(conversation)}:
                self.on_conversation(conversation)
        match event:
            case {"type": "step_start"}:
                self.on_answer()
            case {"type": "text", "part": {"text": str(text)}}:
                self.log.said(text)
            case {"type": "tool_use", "part": {"tool": tool, "state": dict(state)}}:
                self._errors = 0
                self.log.called(tool, state.get("input"))
                self.log.returned(
                    state.get("output") or state.get("error"), failed="error" in state
                )
            case {"type": "step_finish", "part": {"tokens": dict(tokens)} as step}:
                self._on_step(tokens, step.get("cost"), last=step.get("reason") != "tool-calls")
            case {"type": "error", "error": {"name": name, "data": dict(error)}}:
                message = str(error.get("message") or name)
                no_login = name == "ProviderAuthError" or message.startswith(REFRESH_REFUSED)
                self.request_failed(401 if no_login else error.get("statusCode"), message)
                self._errors += 1
                if self._errors >= MOST_ERRORS:
                    self.stuck = f"as it kept retrying after this error: {message.rstrip('.')}"

    def _on_step(self, tokens: Event, cost: object, *, last: bool) -> None:
        self.add_usage(
            Usage(
                input_tokens=sum_tokens(tokens, "input") + sum_tokens(tokens.get("cache"), "write"),
                cached_tokens=sum_tokens(tokens.get("cache"), "read"),
                output_tokens=sum_tokens(tokens, "output", "reasoning"),
                cost_usd=cost if isinstance(cost, int | float) else None,
            )
        )
        if last and self.usage:
            self.log.used(self.usage)
