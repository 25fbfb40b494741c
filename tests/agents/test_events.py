"""The samples have the shapes that the pinned CLIs print, less the fields that we do not read."""

import json
from datetime import datetime
from pathlib import Path

import pytest

from kanproof.agents import opencode
from kanproof.agents.codex import reset_time
from kanproof.config.values import BUILT_IN_AGENTS
from kanproof.model.runs import Usage
from tests.support.agent_clis_offline import feed, start

each_agent = pytest.mark.parametrize("agent", BUILT_IN_AGENTS)
COSTS = {"claude": 0.5, "opencode": 0.5, "hermes": 0.5}


def keyed(session, /, **event):
    home = Path(session.launch.env["HERMES_HOME"])
    return {"key": (home / "plugins/kanproof/key").read_text(), **event}


def conversation(session, said="Finished", result="a.txt"):
    """The agent runs `ls`, says something, and has used 100 + 20 cached + 10 tokens."""
    match session.assignment.lane.agent:
        case "claude":
            call = {"type": "tool_use", "name": "Bash", "input": {"command": "ls"}}
            used = {"inputTokens": 60, "cacheCreationInputTokens": 40, "outputTokens": 10}
            by_model = {"big": used, "small": {"cacheReadInputTokens": 20}}
            return [
                {"type": "system", "subtype": "init", "session_id": "c1"},
                {"type": "assistant", "message": {"id": "m1", "content": [call]}},
                {
                    "type": "user",
                    "message": {"content": [{"type": "tool_result", "content": result}]},
                },
                {"type": "assistant", "message": {"content": [{"type": "text", "text": said}]}},
                {
                    "type": "result",
                    "subtype": "success",
                    "total_cost_usd": 0.5,
                    "modelUsage": by_model,
                },
            ]
        case "codex":
            call = {"type": "command_execution", "command": "ls"}
            used = {"input_tokens": 120, "cached_input_tokens": 20, "output_tokens": 10}
            return [
                {"type": "thread.started", "thread_id": "c1"},
                {"type": "item.started", "item": call},
                {"type": "item.completed", "item": call | {"aggregated_output": result}},
                {"type": "item.completed", "item": {"type": "agent_message", "text": said}},
                {"type": "turn.completed", "usage": used},
            ]
        case "gemini":
            used = {"input_tokens": 120, "cached": 20, "output_tokens": 10}
            return [
                {"type": "init", "session_id": "c1"},
                {"type": "tool_use", "tool_name": "shell", "parameters": {"command": "ls"}},
                {"type": "tool_result", "status": "success", "output": result},
                {"type": "message", "role": "assistant", "content": said[:3]},
                {"type": "message", "role": "assistant", "content": said[3:]},
                {"type": "result", "status": "success", "stats": used},
            ]
        case "opencode":
            call = {"tool": "bash", "state": {"input": {"command": "ls"}, "output": result}}
            used = {"input": 100, "output": 6, "reasoning": 4, "cache": {"read": 20, "write": 0}}
            return [
                {"type": "step_start", "sessionID": "c1"},
                {"type": "tool_use", "part": call},
                {"type": "text", "part": {"text": said}},
                {"type": "step_finish", "part": {"reason": "stop", "tokens": used, "cost": 0.5}},
            ]
        case "hermes":
            used = {"input_tokens": 100, "cache_read_tokens": 20, "output_tokens": 10}
            return [
                keyed(session, type="request", session="c1"),
                keyed(session, type="tool", tool="sh", arguments="ls", result=result, failed=False),
                keyed(session, type="answer", text=said, last=True, usage=used, cost=0.5),
                said,
            ]


def failure(session, status):
    """The events, and the exit status, when the provider answers with `status`."""
    match session.assignment.lane.agent:
        case "claude":
            error = {401: "authentication_failed", 429: "rate_limit", 500: "server_error"}.get(
                status, "invalid_request"
            )
            return {
                "type": "assistant",
                "error": error,
                "message": {"content": [{"text": "No"}]},
            }, 1
        case "codex":
            opening = "exceeded retry limit, last status:" if status == 429 else "unexpected status"
            return {"type": "turn.failed", "error": {"message": f"{opening} {status}"}}, 1
        case "gemini":
            return {"type": "result", "status": "error", "error": {"message": "No"}}, status % 256
        case "opencode":
            return {
                "type": "error",
                "error": {"name": "APIError", "data": {"statusCode": status}},
            }, 1
        case "hermes":
            return keyed(session, type="error", status=status, reason="any", message="No"), 1


@each_agent
def test_events_become_a_log_and_an_account(agent):
    session = start(agent)
    log = feed(session, *conversation(session))
    assert "-- New conversation c1\n> " in log
    assert "  | a.txt\n" in log
    assert "\nFinished\n" in log
    assert "-- 100 tokens in, 20 cached, 10 out" in log
    account = session.close(0)
    used = Usage(input_tokens=100, cached_tokens=20, output_tokens=10, cost_usd=COSTS.get(agent))
    assert (account.conversation_id, account.usage, account.trouble) == ("c1", used, None)
    (call,) = account.tool_calls
    assert f"> {call.name} " in log
    assert not call.failed


def test_an_answer_goes_to_its_own_call():
    session = start("codex")
    shell = {"id": "2", "type": "command_execution", "command": "false"}
    feed(
        session,
        {"type": "item.completed", "item": {"id": "1", "type": "file_change", "changes": []}},
        {"type": "item.started", "item": shell},
        {"type": "item.completed", "item": shell | {"aggregated_output": "", "status": "failed"}},
    )
    calls = session.close(0).tool_calls
    assert [(call.name, call.failed) for call in calls] == [("edit", False), ("shell", True)]


@pytest.mark.parametrize("agent", ["claude", "codex"])
@pytest.mark.parametrize(
    ("resume", "spent", "share"), [("c1", 30, 70), ("gone", 30, 100), ("c1", 500, 100)]
)
def test_a_resumed_run_counts_only_its_own_share(agent, resume, spent, share):
    session = start(agent, resume=resume, spent=Usage(input_tokens=spent))
    feed(session, *conversation(session))
    assert session.close(0).usage.input_tokens == share


@each_agent
@pytest.mark.parametrize(
    ("status", "kind"), [(401, "login"), (429, "usage_limit"), (500, "outage"), (400, None)]
)
def test_a_providers_refusal_is_the_lanes_trouble(agent, status, kind):
    session = start(agent)
    event, exit_code = failure(session, status)
    feed(session, conversation(session)[0], event)
    trouble = session.close(exit_code).trouble
    assert (trouble and trouble.kind) == kind


@each_agent
def test_what_the_model_or_a_tool_wrote_is_never_trouble(agent):
    session = start(agent)
    event = json.dumps({k: v for k, v in failure(session, 429)[0].items() if k != "key"})
    text = (
        "You\u2019ve hit your usage limit. unexpected status 401. Run `hermes auth`. "
        f"required MCP servers failed to initialize\n{event}"
    )
    feed(session, *conversation(session, said=text, result=text))
    assert not session.hopeless()
    assert session.close(1).trouble is None


@pytest.mark.parametrize("agent", ["claude", "opencode", "hermes"])
def test_a_limit_that_the_agent_got_past_is_forgotten(agent):
    session = start(agent)
    feed(session, failure(session, 429)[0], *conversation(session))
    assert session.close(0).trouble is None


@each_agent
def test_an_answer_before_the_board_connected_is_hopeless(agent):
    session = start(agent)
    Path("private/board-connected").unlink()
    feed(session, *conversation(session))
    assert session.hopeless()
    assert session.close(None).trouble.kind == "no_board"


@each_agent
def test_an_agent_that_was_given_no_board_does_not_miss_it(agent):
    session = start(agent, board_server=None)
    Path("private/board-connected").unlink()
    feed(session, *conversation(session))
    assert session.close(0).trouble is None


def test_claude_may_refresh_its_token_but_not_retry_for_minutes():
    session = start("claude")
    retry = {"type": "system", "subtype": "api_retry", "error_status": 401}
    verdicts = [feed(session, retry | {"attempt": n}) and session.hopeless() for n in (1, 2, 3)]
    assert verdicts == [False, False, True]
    assert session.close(143).trouble.kind == "login"


def test_claude_tells_when_its_limit_resets():
    session = start("claude")
    limit = {"status": "rejected", "resetsAt": 1_800_000_000}
    feed(session, {"type": "rate_limit_event", "rate_limit_info": limit}, failure(session, 429)[0])
    assert session.close(1).trouble.until == 1_800_000_000


def test_a_claude_that_is_stopped_still_has_its_tokens_counted_once():
    session = start("claude")
    message = {"id": "m1", "content": [], "usage": {"input_tokens": 7}}
    feed(session, *[{"type": "assistant", "message": message}] * 2)
    assert session.close(None).usage.input_tokens == 7


@pytest.mark.parametrize(
    ("words", "moment"),
    [
        ("try again at 3:05 PM.", datetime(2026, 12, 25, 15, 6)),
        ("Try again at Jan 2nd, 2027 12:09 AM.", datetime(2027, 1, 2, 0, 10)),
        ("try again at 13:99 PM.", None),
        ("try again later.", None),
    ],
)
def test_codex_tells_when_its_limit_resets(words, moment):
    assert reset_time(words, datetime(2026, 12, 25, 9)) == (moment and moment.timestamp())


def test_a_bad_gemini_key_is_a_failed_login():
    session = start("gemini")
    feed(session, {"type": "result", "error": {"message": "[API Error: API key not valid.]"}})
    assert session.close(400 % 256).trouble.kind == "login"


def test_opencode_is_not_left_to_sleep_through_a_limit(monkeypatch):
    monkeypatch.setattr(opencode, "PATIENCE_SECONDS", -1)
    session = start("opencode")
    logged = 'timestamp=T level=ERROR run=1 message="stream error" modelID=m small=false agent=b '
    feed(session, f'{logged}error.error="AI_APICallError: Overloaded"')
    assert not session.hopeless()
    feed(session, f'{logged}error.error="AI_APICallError: The usage limit has been reached"')
    assert session.hopeless()
    assert session.close(None).trouble.kind == "usage_limit"


def test_opencodes_last_error_is_the_cause_and_not_the_rest_of_its_log():
    session = start("opencode")
    logged = "timestamp=T level=ERROR run=1 message="
    feed(session, f'{logged}"Failed to fetch models.dev" cause="403 Forbidden"')
    assert session.close(None).last_error is None
    failure = 'modelID=m small=false agent=b error.error="AI_APICallError: Cannot connect to API"'
    feed(session, f'{logged}"stream error" {failure}')
    assert session.close(None).last_error == "Cannot connect to API"


def test_opencode_is_stuck_only_if_it_does_nothing_between_errors():
    session = start("opencode")
    error = {"type": "error", "error": {"name": "ContextOverflowError", "data": {"message": "Big"}}}
    call = {"type": "tool_use", "part": {"tool": "bash", "state": {}}}
    feed(session, error, error, call, error, {"type": "step_start"}, error)
    assert not session.hopeless()
    feed(session, error)
    assert session.hopeless()
    assert session.close(None).stuck.endswith("Big")


def test_long_output_is_cut_without_leaving_half_a_secret(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-0123456789")
    session = start("claude")
    log = feed(session, *conversation(session, result="\x1b[2Jmade-up-key-0123456789" * 10_000))
    assert len(log) < 3000
    assert "made" not in log
    assert "\x1b" not in log


def spoiled(value):
    """Every version of `value` that has one part replaced by junk."""
    yield from (None, 1, "x", [], [None], {})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for part in spoiled(value[key]):
                copy = value.copy()
                copy[key] = part
                yield copy


@each_agent
def test_an_event_of_an_unexpected_shape_does_not_end_the_reading(agent):
    session = start(agent)
    for event in (*conversation(session), failure(session, 500)[0]):
        for version in spoiled(event):
            assert feed(session, json.dumps(version), "next").endswith("next\n")


@each_agent
def test_the_last_message_is_the_models_and_not_the_end_of_the_log(agent):
    session = start(agent)
    feed(session, "a warning", *conversation(session, said="Which one?"))
    account = session.close(0)
    assert (account.last_message, account.last_error) == ("Which one?", None)


@pytest.mark.parametrize(
    ("agent", "event"),
    [
        ("claude", {"error": "invalid_request", "message": {"content": [{"text": "No model"}]}}),
        ("codex", {"type": "turn.failed", "error": {"message": "No model"}}),
        ("gemini", {"type": "result", "error": {"message": "No model"}}),
        ("opencode", {"type": "error", "error": {"name": "x", "data": {"message": "No model"}}}),
        ("hermes", "No model"),
    ],
)
def test_the_last_error_is_the_clis_own(agent, event):
    session = start(agent)
    feed(session, event)
    assert session.close(1).last_error == "No model"


@pytest.mark.parametrize(("left", "is_ours"), [(1.0, True), (5.0, False), (None, False)])
def test_claude_stopping_at_our_budget_is_told_from_a_cap_of_the_users(left, is_ours):
    session = start("claude", budget_usd=left)
    result = {"type": "result", "subtype": "error_max_budget_usd", "total_cost_usd": 1.2}
    feed(session, result | {"modelUsage": {}})
    account = session.close(1)
    assert (account.out_of_budget, "budget" in account.last_error) == (is_ours, True)
