"""The Codex lane and goal mode, with the real Codex and Claude Code and a scripted model."""

import pytest

from tests.support.agent_clis import TITLE
from tests.support.models import Call, Say, Shell
from tests.support.models_wire import OUTPUT

pytestmark = pytest.mark.slow


def test_claude_hands_an_edit_to_codex_and_lands_it(machine):
    machine.set_up("claude")
    machine.set_up("codex")
    machine.configure('[lanes.builder]\nagent = "claude"')
    machine.kanproof("create", TITLE)
    order = {"prompt": "Set the answer.", "paths": ["answer.py"], "verify": ["grep 42 answer.py"]}
    machine.model.play(
        Call("codex_lane", action="start", mode="goal", **order),
        Call("codex_lane", action="status", wait_seconds=50),
        Call("codex_lane", action="status", wait_seconds=50),
        Call("codex_lane", action="accept"),
        Call("kanban_complete", summary="Codex set it, and I read the diff."),
        when="mcp__board__codex_lane",
    )
    machine.model.play(
        Shell("echo 'ANSWER = 41' > answer.py"),
        Say("It is 42 now."),
        Shell("echo 'ANSWER = 42' > answer.py"),
        when="Who owns what",
    )

    (card,) = machine.kanproof("run")["cards"]

    (run,) = machine.runs(card)
    record = run["metadata"]["codex_lane"]
    assert card["verified"]
    assert (record["mode"], record["result"]) == ("goal", "accepted")
    assert (
        machine.run("git", "show", f"{record['accepted_commits'][0]}:answer.py") == "ANSWER = 42\n"
    )
    to_codex = [request for request in machine.model.requests if "/responses" in request.path]
    assert not any("mcp__board" in request.text for request in to_codex)
    assert "It is 42 now." in to_codex[-1].text  # its conversation was resumed
    assert "`grep 42 answer.py` failed" in to_codex[-1].text
    assert run["usage"]["output_tokens"] == OUTPUT * len(machine.model.requests)


def test_a_goal_resumes_the_conversation_and_sums_its_usage(machine):
    machine.set_up("claude")
    machine.configure('[lanes.builder]\nagent = "claude"')
    machine.kanproof("create", TITLE, "--goal", "--check", "grep 42 answer.py")
    machine.model.play(
        Shell("echo 'ANSWER = 41' > answer.py"),
        Call("kanban_complete", summary="Too soon."),
        Say("That will do for now."),
        Shell("echo 'ANSWER = 42' > answer.py"),
        Call("kanban_complete", summary="It is 42."),
    )

    (card,) = machine.kanproof("run")["cards"]

    (run,) = machine.runs(card)
    requests = machine.model.requests
    assert card["verified"]
    assert "`grep 42 answer.py` failed" in requests[2].last_reply["error"]
    assert "That will do for now." in requests[3].text
    assert "Still unmet" in requests[3].text
    assert run["usage"]["output_tokens"] == OUTPUT * len(requests)
