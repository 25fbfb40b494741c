"""A usage limit, a failed login or a missing board pauses the lane, and spends no retry."""

import time

import pytest

from tests.support.agent_clis import KEY, answer
from tests.support.models import Call, Fail

pytestmark = pytest.mark.slow


def give_lane(machine, agent, *, cards, more=""):
    machine.set_up(agent)
    limits = "max_parallel = 1\nmax_retries = 1"  # so one retry spent would block a card
    machine.configure(f'[lanes.{agent}]\nagent = "{agent}"\n{limits}\n{more}')
    machine.write("TODO.md", "".join(f"- [ ] Card {number}\n" for number in range(cards)))


def paused_lane(machine, cards):
    """Checks that one run met the trouble, and that no card has paid for it."""
    assert {card["status"] for card in cards} == {"ready"}
    assert all("paused" in card["reason"] for card in cards)
    assert machine.logs().count("-- New conversation") <= 1
    (lane,) = machine.kanproof("lanes")
    assert lane["paused"]
    return lane


@pytest.mark.parametrize("agent", ["claude", pytest.param("codex", marks=pytest.mark.extra)])
def test_a_usage_limit_pauses_the_lane_until_it_resets(machine, agent):
    give_lane(machine, agent, cards=10)
    resets = int(time.time()) + 7200
    if agent == "claude":  # a subscription, whose limits come as headers
        del machine.env["ANTHROPIC_API_KEY"]
        machine.env["CLAUDE_CODE_OAUTH_TOKEN"] = KEY
    headers = {"status": "rejected", "reset": resets, "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in headers.items()}
    machine.model.play(Fail(429, {"type": "usage_limit_reached", "resets_at": resets}, headers))

    first, *others = cards = machine.work(agent, "--no-wait", expect=3)

    assert resets <= paused_lane(machine, cards)["paused_until"] <= resets + 60
    machine.kanproof("archive", *(card["id"] for card in others))
    machine.kanproof("lanes", "resume", agent)
    machine.model.play(*answer(42))
    assert [card["verified"] for card in machine.kanproof("run")["cards"]] == [True]
    assert [run["outcome"] for run in machine.runs(first)] == ["rate_limited", "completed"]


@pytest.mark.parametrize("agent", [pytest.param("claude", marks=pytest.mark.extra), "codex"])
def test_a_failed_login_pauses_the_lane_for_a_person(machine, agent):
    give_lane(machine, agent, cards=2)
    machine.model.play(Fail(401))

    cards = machine.work(agent, expect=3)

    assert paused_lane(machine, cards)["paused_until"] is None
    assert len(machine.model.requests) <= 6  # left alone, Claude Code makes 11 over three minutes
    events = [event for card in cards for event in machine.kanproof("show", card["id"])["events"]]
    assert [e["payload"]["cause"] for e in events if e["kind"] == "lane_paused"] == ["login"]


@pytest.mark.parametrize("agent", ["claude", pytest.param("codex", marks=pytest.mark.extra)])
def test_an_agent_without_the_boards_tools_is_noticed(machine, agent):
    broken = """args = ['--config=mcp_servers.board.command="false"']"""
    give_lane(machine, agent, cards=2, more=broken if agent == "codex" else "")
    denied = {"deniedMcpServers": [{"serverName": "board"}]}
    machine.write(machine.home / ".claude/settings.json", denied)

    cards = machine.work(agent, expect=3)

    assert "without the board's tools" in paused_lane(machine, cards)["reason"]


def test_an_unknown_model_costs_no_card(machine):
    give_lane(machine, "claude", cards=2)
    machine.model.play(Fail(404, {"type": "not_found_error", "message": "model: none"}))
    assert paused_lane(machine, machine.work("claude", "--no-wait", expect=3))["paused_until"]


def test_a_context_too_small_for_opencodes_own_prompt_costs_no_card(machine):
    """The error is llama.cpp's. Left alone, opencode retries until `max_runtime`."""
    give_lane(machine, "opencode", cards=2)
    too_long = "request (3441 tokens) exceeds the available context size (2048 tokens)"
    machine.model.play(Fail(400, {"type": "exceed_context_size_error", "message": too_long}))
    lane = paused_lane(machine, machine.work("opencode", "--no-wait", expect=3))
    assert too_long in lane["reason"]


def test_claude_needs_nobody_to_approve_an_edit_of_a_tools_settings(machine):
    give_lane(machine, "claude", cards=1)
    write = Call("Write", file_path=".pre-commit-config.yaml", content="repos: []\n")
    machine.model.play(write, Call("kanban_block", reason="Written"))
    machine.work("claude", expect=3)
    assert list(machine.root.glob("state/**/.pre-commit-config.yaml")), machine.logs()
