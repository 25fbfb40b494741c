import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.config.values import BUILT_IN_AGENTS
from kanproof.model.errors import InvalidConfig, LimitExceeded
from tests.support.agent_clis_offline import start

KEYS = {"codex": "CODEX_API_KEY", "gemini": "GEMINI_API_KEY"}
each_agent = pytest.mark.parametrize("agent", BUILT_IN_AGENTS)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def codex_settings(session):
    flags = [word for word in session.launch.argv if word.startswith("--config=")]
    return tomllib.loads("\n".join(flag.removeprefix("--config=") for flag in flags))


@each_agent
def test_the_usual_key_is_passed_on_and_masked_but_no_other(agent, monkeypatch):
    name = KEYS.get(agent, "ANTHROPIC_API_KEY")
    monkeypatch.setenv(name, "made-up-key")
    monkeypatch.setenv("DEPLOY_TOKEN", "not-for-agents")
    launch = start(agent).launch
    assert launch.env[name] == "made-up-key"
    assert "made-up-key" in launch.secrets
    assert "DEPLOY_TOKEN" not in launch.env


@each_agent
def test_model_and_arguments_reach_the_command_line(agent):
    argv = start(agent, {"args": ("--extra",)}, model="big").launch.argv
    assert {"--model=big", "--extra"} <= set(argv)


@each_agent
def test_only_the_lent_login_is_writable_and_the_workspace_stays_clean(agent, scratch_home):
    (writable,) = start(agent).launch.writable
    assert writable.parent == scratch_home / "state/logins"
    assert {entry.name for entry in scratch_home.iterdir()} == {".gitconfig", "state"}
    assert not any(Path("workspace").iterdir())


@each_agent
def test_a_conversation_that_is_gone_is_not_asked_for(agent):
    for name in ("opencode.db", "hermes.db"):
        write(Path("state", name), "not a database")
    assert not [word for word in start(agent, resume="gone-1234").launch.argv if "gone-1" in word]


@pytest.mark.parametrize("role", ["orchestrator", "reviewer"])
def test_only_a_worker_can_be_given_tools_that_write(role):
    lane = {"role": role, "tools": ("Read", "Edit", "Bash(git *)")}
    assert "--tools=Read" in start("claude", lane).launch.argv
    assert "--sandbox=read-only" in start("codex", {"role": role}).launch.argv
    assert "--toolsets=board" in start("hermes", {"role": role, "tools": ("file",)}).launch.argv


def test_claude_takes_tool_patterns_and_a_budget():
    argv = start("claude", {"tools": ("Read", "Bash(git *)")}, budget_usd=1.5).launch.argv
    allowed = "--allowedTools=Read,Bash(git *),mcp__board"
    assert {"--tools=Read,Bash", allowed, "--max-budget-usd=1.5"} <= set(argv)


def test_without_our_sandbox_codex_uses_its_own_and_the_users_real_folder():
    launch = start("codex", contained=False).launch
    assert "--sandbox=workspace-write" in launch.argv
    assert "CODEX_HOME" not in launch.env


def test_codex_refuses_a_tool_that_it_does_not_have():
    with pytest.raises(InvalidConfig, match="shell, edit, web_search"):
        start("codex", {"tools": ("Bash",)})


@settings(max_examples=20)
@given(st.text(st.sampled_from('a"\\\n\t\x1b\x7f\u2028é😀')))
def test_any_guide_reaches_codex_unchanged(text):
    guide = f"<{text}>"
    assert codex_settings(start("codex", guide=guide))["developer_instructions"] == guide


def test_codex_keeps_the_users_instructions_and_provider_key(scratch_home, monkeypatch):
    config = '\ufeffdeveloper_instructions = "Mine"\r\n[model_providers.x]\r\nenv_key = "X_KEY"\r\n'
    write(scratch_home / ".codex/config.toml", config)
    monkeypatch.setenv("X_KEY", "made-up-key")
    session = start("codex")
    assert codex_settings(session)["developer_instructions"] == "Mine\n\nThe rules"
    assert session.launch.env["X_KEY"] in session.launch.secrets


def test_codex_gets_the_board_but_not_the_users_own_servers(scratch_home):
    write(scratch_home / ".codex/config.toml", '[mcp_servers."my.mail"]\ncommand = "mail-server"\n')
    servers = codex_settings(start("codex"))["mcp_servers"]
    assert {name: server["enabled"] for name, server in servers.items()} == {
        "my.mail": False,
        "board": True,
    }


def test_a_guide_too_long_for_a_command_line_is_refused():
    with pytest.raises(LimitExceeded, match="127 KiB"):
        start("codex", guide="x" * 200_000)


def test_hermes_sees_neither_its_own_board_nor_the_projects_modules(scratch_home):
    env = {"HOME": str(scratch_home), "HERMES_KANBAN_TASK": "t_1", "PYTHONPATH": "/workspace"}
    assert not {"HERMES_KANBAN_TASK", "PYTHONPATH"} & set(start("hermes", env=env).launch.env)


def test_hermes_uses_the_active_profile(scratch_home):
    write(scratch_home / ".hermes/active_profile", "work\n")
    write(scratch_home / ".hermes/profiles/work/config.yaml", "model: {default: theirs}\n")
    config = Path(start("hermes").launch.env["HERMES_HOME"], "config.yaml").read_text()
    assert yaml.safe_load(config)["model"] == {"default": "theirs"}


@pytest.mark.parametrize("login", [".hermes", ".hermes/profiles/builder"])
def test_a_hermes_lane_uses_the_profile_of_its_name(scratch_home, login):
    write(scratch_home / ".hermes/active_profile", "work\n")
    write(scratch_home / ".hermes/profiles/builder/SOUL.md", "Be terse.")
    write(scratch_home / ".hermes/auth.json", '{"from": ".hermes"}')
    write(scratch_home / login / "auth.json", f'{{"from": "{login}"}}')
    home = Path(start("hermes").launch.env["HERMES_HOME"])
    assert (home / "SOUL.md").read_text() == "Be terse."
    assert yaml.safe_load((home / "auth.json").read_text()) == {"from": login}


def test_a_broken_hermes_config_is_named(scratch_home):
    write(scratch_home / ".hermes/config.yaml", "model: [")
    with pytest.raises(InvalidConfig, match=r"config\.yaml cannot be read"):
        start("hermes")
