"""The ACP adapter, against an agent that misbehaves on request."""

import asyncio
import shutil
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from kanproof.agents.acp import Turn
from kanproof.agents.acp_agents import PROFILES
from kanproof.agents.registry import adapter_for, check_reports_cost
from kanproof.config.values import known_agent
from kanproof.model.errors import InvalidConfig
from kanproof.model.runs import Usage
from kanproof.model.settings import ACP_AGENTS, Lane
from tests.support.agent_clis_offline import feed, start
from tests.support.project import Project, ask, cli, create

AGENT = (sys.executable, "-IS", str(Path(__file__).parents[1] / "support/acp_agent.py"))


@pytest.fixture
def turn(capfdbinary, monkeypatch):
    """Takes a turn with the client in this process, and gives the log and the account."""
    from kanproof.agents import acp_client

    processes, spawn = [], asyncio.create_subprocess_exec

    async def note_process(*argv, **options):
        processes.append(await spawn(*argv, **options))
        return processes[-1]

    async def run(session):
        try:
            return await acp_client.run(msgspec.json.decode(session.launch.stdin, type=Turn))
        finally:
            for process in processes:  # as the keeper would
                process._transport.close()
                await process.wait()

    def take(script, lane=None, limits=None, **changes):
        for name, value in (limits or {}).items():
            monkeypatch.setattr(acp_client, name, value)
        session = start(None, {"acp": (*AGENT, script)} | (lane or {}), **changes)
        status = asyncio.run(run(session))
        processes.clear()
        log = session.read(capfdbinary.readouterr().out).decode()
        account = session.close(status)
        assert bool(status) == bool(account.last_error or account.trouble)
        return log, account

    monkeypatch.setattr(asyncio, "create_subprocess_exec", note_process)
    return take


@pytest.mark.slow
def test_a_turn_is_logged_and_counted_from_where_it_resumed(turn):
    script = """
print("A banner"); print('{"error": "not ours"}', file=sys.stderr)
say("Using "); say(model); update("a_new_kind"); update("tool_call", toolCallId=[])
update("tool_call", toolCallId="1", title="Shell")
update("tool_call_update", toolCallId="1", rawInput={"command": "ls"})
text = {"type": "content", "content": {"type": "text", "text": "no such file"}}
update("tool_call_update", toolCallId="1", status="failed", content=[text])
cost(1.5); cost(90, "credits"); cost(-1); say("Half \\ud83d")
end(usage={"totalTokens": 9, "inputTokens": 7, "outputTokens": 2})
"""
    log, account = turn(script, model="Large", resume="s1", spent=Usage(cost_usd=1))
    assert "-- Resumed conversation s1\n" in log
    assert 'Using b\n> Shell {"command":"ls"}\n  ! no such file\n' in log
    assert "Replayed" not in log
    assert account.usage == Usage(input_tokens=7, output_tokens=2, cost_usd=0.5)
    assert [(call.name, call.failed) for call in account.tool_calls] == [("Shell", True)]
    assert account.last_message == "Half ?"

    log, account = turn("cost(1.5); end()", resume="s0", spent=Usage(cost_usd=1))
    assert "New conversation s1; s0 is gone" in log
    assert account.usage.cost_usd == 1.5


@pytest.mark.parametrize(
    ("lane", "allowed"),
    [
        ({}, range(7)),
        ({"tools": ("edit",)}, [1, 4, 5]),
        ({"role": "reviewer"}, [0, 4, 5]),
        ({"role": "orchestrator", "tools": ("edit",)}, [4, 5]),
    ],
)
@pytest.mark.slow
def test_permission_goes_by_the_lanes_role_and_tools(turn, lane, allowed):
    calls = [
        *(("Read", "read"), ("Write", "edit"), ("kanban_show; rm x", "execute")),
        *(("mcp__mail__kanban_show", None), ("mcp__board__kanban_show", None)),
        *(("kanban_show (board MCP Server)", "other"), ("Leave plan mode", "switch_mode")),
    ]
    log, _ = turn(f"[ask(*call) for call in {calls}]; end()", lane)
    for place, (title, _) in enumerate(calls):
        assert f"{title}: <{'allow' if place in allowed else 'reject'}_once>" in log


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("sys.exit('No disk')", "exited with status 1 before it answered `session/prompt`. No d"),
        ("""print('{"jsonrpc": "2.0", "id"', flush=True)""", "sent a malformed message"),
        ("send(id=request['id'], error='no')", "sent a malformed message"),
        ("send(id=request['id'], result={})", "reply to `session/prompt` is malformed"),
        ("end('refusal')", "The model refused"),
        ("fail(-32603, 'Line 401 is wrong')", "Line 401 is wrong"),
        ("fail(-1, 'No', data={'authMethods': [1], 'why': 2})", 'No: {"why": 2}'),
        ("while True: print('y')", "over 1,000 lines that are not ACP"),
        ("while True: say('y')", "over 2,000 lines"),
        ("while True: print('y', file=sys.stderr)", "over 2,000 lines"),
        ("while True: send(id=1, method='fs/none')", "over 50 requests"),
        ("say('y' * 10**6)", "a line of over 100,000 bytes"),
    ],
)
def test_a_fault_ends_the_turn_with_its_reason(turn, script, reason):
    limits = {"MAX_LINES": 2000, "MAX_LINE_BYTES": 10**5, "MAX_REQUESTS": 50}
    _, account = turn(script, limits=limits)
    assert reason in account.last_error
    assert account.trouble is None


def test_an_agent_that_cannot_start_says_why(turn):
    _, silent = turn("", {"acp": ("sh", "-c", "cat > /dev/null")}, {"START_LIMIT": 0.1})
    assert "did not answer `initialize`" in silent.last_error
    assert "could not be started" in turn("", {"acp": ("/no/agent",)})[1].last_error


def test_an_unknown_model_is_refused_with_the_choices(turn):
    assert "refused the model c. It offers: a, b." in turn("", model="c")[1].last_error


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (-32000, "Authentication required", "login"),
        (-32603, "Internal error: 401 Incorrect API key", "login"),
        (-32003, "Quota exceeded", "usage_limit"),
        (429, "Slow down", "usage_limit"),
    ],
)
def test_a_login_or_a_limit_is_the_lanes_trouble(code, message, kind):
    session = start("qwen")
    feed(session, {"error": message, "code": code})
    assert session.close(1).trouble.kind == kind


def test_copilots_errors_are_told_from_its_models_words_by_its_journal(turn, monkeypatch):
    monkeypatch.setitem(PROFILES, "copilot", replace(PROFILES["copilot"], server_option=""))
    monkeypatch.setitem(ACP_AGENTS, "copilot", (Path(sys.executable).name,))
    asked, error = {"type": "user.message"}, {"message": "Down", "statusCode": 503}
    failed = {"type": "session.error", "data": error}
    said = {"type": "assistant.message", "data": {"content": "Error: 503 Down"}}
    for entries, kind, last_message in [
        ([asked, said, asked, failed], "outage", ""),
        ([asked, said, failed], "outage", "Error: 503 Down"),
        ([asked, failed, asked, said], None, "Error: 503 Down"),
    ]:
        script = f"""
os.makedirs(folder := {str(Path("state/acp-session-state/s1"))!r}, exist_ok=True)
with open(folder + "/events.jsonl", "w") as file:
    for entry in {entries}: print(json.dumps(entry), file=file)
say("Error: 503 Down"); end()
"""
        _, account = turn(script)
        assert (account.trouble and account.trouble.kind) == kind
        assert account.last_message == last_message


def test_a_budget_stops_the_turn_or_is_known_to_be_useless():
    spending, silent = (start(None, {"acp": ("any",)}, budget_usd=1) for _ in range(2))
    for amount in (0.9, 1.1):
        assert not spending.hopeless()
        cost = {"amount": amount, "currency": "USD"}
        feed(spending, {"sessionUpdate": "usage_update", "cost": cost})
    assert spending.hopeless()
    assert spending.close(1).out_of_budget
    feed(silent, {"ended": "end_turn"})
    assert silent.close(0).trouble.kind == "unpriced"
    with pytest.raises(InvalidConfig, match="reports no cost"):
        check_reports_cost(Lane(name="a", agent="qwen"), None)


@pytest.mark.parametrize("name", ACP_AGENTS)
def test_a_known_agent_gets_its_own_settings_keys_and_hosts(name, monkeypatch):
    profile = PROFILES[name]
    settings = Path.home() / profile.default_home / profile.key_files[0]
    settings.parent.mkdir(parents=True)
    settings.write_text(
        'base_url = "https://llm.example.com/v1"\napi_key = "in-toml"\nmax_tokens = 200000\n'
        '{"env": {"A_KEY": "in-json", "envKey": "A_VARIABLE"}}\nB_KEY: in-yaml\n'
    )
    monkeypatch.setenv(profile.variables[0], "made-up-value")
    monkeypatch.setenv("GITHUB_TOKEN", "made-up-value")
    for session in (start(known_agent(name.upper())), start(None, {"acp": ACP_AGENTS[name]})):
        launch = session.launch
        folder = Path(launch.env[profile.home_variable], profile.settings_in)
        assert (folder / settings.name).readlink() == settings
        assert settings in launch.readable
        assert {"llm.example.com", *profile.hosts} == {host.name for host in launch.hosts}
        assert profile.variables[0] in launch.env
        assert "GITHUB_TOKEN" not in launch.env
        assert set(launch.secrets) - {"made-up-value"} == {"in-toml", "in-json", "in-yaml"}
        assert session.assignment.lane.asks_for_tests


def test_init_and_doctor_know_an_agent_by_its_program(tmp_path, monkeypatch):
    (programs := tmp_path / "bin").mkdir()
    for name in ("goose", "cursor-agent"):
        (programs / name).touch(0o755)
    (programs / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("CURSOR_API_KEY", raising=False)
    assert cli("init").status == 0
    config = Path("kanproof.toml")
    assert 'agent = "cursor"' in config.read_text()
    assert "No key for cursor-agent is set" in cli("doctor").out

    config.write_text('[lanes.a]\nacp = "cursor-agent acp"\n')
    assert "No key for cursor-agent is set" in cli("doctor").out
    config.write_text('[lanes.a]\nacp = "cursor-agent \'acp"\n')
    assert "no closing quotation" in cli("lanes").err
    config.write_text('[lanes.a]\nagent = "qwen"\nacp = ["qwen", "--acp"]\n')
    assert "cannot stand beside `agent`" in cli("lanes").err


def test_tools_are_kinds():
    lane = Lane(name="a", agent="goose", tools=("Bash",))
    with pytest.raises(InvalidConfig, match="are kinds: read"):
        adapter_for(lane).check_tools(lane)


@pytest.mark.slow
def test_an_acp_lane_works_a_card_and_a_hung_agent_is_cancelled(tmp_path):
    project = Project(tmp_path)
    done = "subprocess.run(['kanproof', 'complete', '--summary', 'Done'], stdout=2); cost(2); end()"
    project.table("lanes.good", acp=[*AGENT, done])
    project.table("lanes.dear", acp=[*AGENT, "cost(2); hang()"])
    project.table("lanes.deaf", acp=[*AGENT, "cost(2); time.sleep(600)"])
    deaf = create("deaf", "--assignee", "deaf", "--budget-usd", "1")
    good = create("good", "--assignee", "good")
    dear = create("dear", "--assignee", "dear", "--budget-usd", "1")

    _, cards = project.run("--no-wait")

    assert (cards["good"]["status"], cards["good"]["cost_usd"]) == ("done", 2), cli("log", good).out
    for card_id in (dear, deaf):
        assert [run["outcome"] for run in ask("runs", card_id)] == ["out_of_budget"]
    assert "Then came session/cancel." in cli("log", dear).out
