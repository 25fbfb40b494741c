"""Where each well-known ACP agent keeps its settings, and which keys and hosts it uses.

Their commands are in `model.settings.ACP_AGENTS`.
"""

from msgspec import Struct

from kanproof.agents import providers
from kanproof.agents.launching import CALL_SECONDS, PROVIDER_VARIABLES, START_SECONDS


class Profile(Struct, frozen=True, kw_only=True):
    home_variable: str = ""  # moves its folder
    default_home: str = ""
    settings_in: str = ""  # where the settings go inside a folder that was moved
    settings: tuple[str, ...] = ()  # shown read-only
    conversations: tuple[str, ...] = ()  # folders that last between the runs of a card
    login: str | None = None  # a JSON file, whose tokens it renews
    key_files: tuple[str, ...] = ()  # settings that may hold a key
    readable: tuple[str, ...] = ()  # elsewhere in the user's home
    variables: tuple[str, ...] = ()
    env: dict[str, str] = {}
    hosts: tuple[str, ...] = ()
    optional_hosts: tuple[str, ...] = ()
    server_option: str = ""  # takes a file of MCP servers, where naming ours over ACP falls short
    server_settings: dict[str, object] = {}
    reports_cost: bool = False
    # In its folder, with {} for the session: Copilot's record, the only one that tells its errors
    # from the model's words.
    journal: str = ""


UNKNOWN = Profile(reports_cost=True)  # until a turn shows otherwise

PROFILES = {
    "qwen": Profile(
        home_variable="QWEN_HOME",
        default_home=".qwen",
        settings=("QWEN.md", "agents", "skills", "installation_id"),
        conversations=("projects",),
        login="oauth_creds.json",
        key_files=("settings.json", ".env"),
        variables=(
            *PROVIDER_VARIABLES,
            *("OPENAI_MODEL", "QWEN_MODEL", "DASHSCOPE_API_KEY"),
            *("BAILIAN_CODING_PLAN_API_KEY", "BAILIAN_TOKEN_PLAN_API_KEY"),
        ),
        # The second has it wait for the board's server before it asks the model.
        env={"QWEN_CODE_NO_RELAUNCH": "1", "QWEN_CODE_LEGACY_MCP_BLOCKING": "1"},
        hosts=(
            *("chat.qwen.ai", "portal.qwen.ai", "*.dashscope.aliyuncs.com"),
            *(f"dashscope{region}.aliyuncs.com" for region in ("", "-intl", "-us")),
        ),
        optional_hosts=("*.rum.aliyuncs.com",),
        server_option="--mcp-config=",
        server_settings={"alwaysLoadTools": True},  # or the model would have to search for them
    ),
    "kimi": Profile(
        home_variable="KIMI_CODE_HOME",
        default_home=".kimi-code",
        settings=("AGENTS.md", "agents", "skills", "device_id", "region"),
        conversations=("sessions",),
        login="credentials/kimi-code.json",
        key_files=("config.toml",),
        variables=(
            *("KIMI_API_KEY", "KIMI_BASE_URL", "KIMI_MODEL_NAME", "KIMI_MODEL_API_KEY"),
            *("KIMI_MODEL_BASE_URL", "KIMI_MODEL_PROVIDER_TYPE", "KIMI_MODEL_MAX_CONTEXT_SIZE"),
        ),
        env={
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            "KIMI_MCP_STARTUP_TIMEOUT_MS": str(START_SECONDS * 1000),
            "KIMI_MCP_TOOL_TIMEOUT_MS": str(CALL_SECONDS * 1000),
        },
        hosts=(
            *("api.kimi.com", "auth.kimi.com", "api.kimi.ai", "auth.kimi.ai"),
            *("api.moonshot.ai", "api.moonshot.cn"),
        ),
        optional_hosts=("telemetry-logs.kimi.com", "telemetry-logs.kimi.ai"),
    ),
    "copilot": Profile(
        home_variable="COPILOT_HOME",
        default_home=".copilot",
        settings=("settings.json", "copilot-instructions.md", "agents", "skills"),
        conversations=("session-state",),
        key_files=("config.json",),
        # Not GH_TOKEN or GITHUB_TOKEN, which it also takes: those can usually push.
        variables=(
            *("COPILOT_GITHUB_TOKEN", "COPILOT_MODEL", "COPILOT_OFFLINE"),
            *("COPILOT_PROVIDER_BASE_URL", "COPILOT_PROVIDER_TYPE", "COPILOT_PROVIDER_API_KEY"),
        ),
        env={"COPILOT_AUTO_UPDATE": "false"},
        hosts=("api.github.com", "*.githubcopilot.com"),
        server_option="--additional-mcp-config=@",  # it starts no stdio server that ACP names
        server_settings={"tools": ["*"]},
        journal="session-state/{}/events.jsonl",
    ),
    "goose": Profile(
        home_variable="GOOSE_PATH_ROOT",
        default_home=".config/goose",
        settings_in="config",
        settings=("config.yaml", ".goosehints", "custom_providers", "skills"),
        conversations=("data",),
        key_files=("secrets.yaml",),
        variables=(*PROVIDER_VARIABLES, "GOOSE_PROVIDER", "GOOSE_MODEL", "OPENAI_HOST"),
        env={"GOOSE_MODE": "approve"},  # or it would not ask, even as a reviewer
        hosts=providers.COMMON,
        reports_cost=True,
    ),
    "cursor": Profile(
        home_variable="CURSOR_CONFIG_DIR",
        default_home=".cursor",
        settings=("rules", "skills"),
        conversations=("acp-sessions", "chats"),
        key_files=("cli-config.json",),
        readable=(".config/cursor/auth.json", ".local/share/cursor-agent"),
        variables=("CURSOR_API_KEY", "CURSOR_API_ENDPOINT"),
        hosts=("*.cursor.sh",),
    ),
    "vibe": Profile(
        home_variable="VIBE_HOME",
        default_home=".vibe",
        settings=("config.toml", "AGENTS.md", "agents", "prompts", "skills"),
        conversations=("logs",),
        key_files=(".env",),
        variables=("MISTRAL_API_KEY",),
        hosts=("api.mistral.ai",),
        reports_cost=True,
    ),
}
