"""Orchestrators and reviewers steer and judge, but cannot edit."""

import pytest

from tests.support.agent_clis import TITLE, mostly_extra
from tests.support.models import Call, Shell

pytestmark = pytest.mark.slow

WRITING_TOOLS = {
    *("Bash", "Edit", "Write", "run_shell_command", "replace", "write_file"),
    *("bash", "edit", "write", "apply_patch", "terminal", "patch"),
}


def test_an_orchestrator_makes_a_graph_that_workers_finish(machine):
    machine.set_up("claude")
    machine.configure("""
        default_lane = "planner"
        [lanes.planner]
        agent = "claude"
        role = "orchestrator"
        [lanes.builder]
        agent = "claude"
        description = "Writes Python"
    """)
    made = []

    def after_creating(step):
        def note(request):
            made.append(request.last_reply["task_id"])
            return step()

        return note

    def create(title, **more):
        return Call("kanban_create", title=title, assignee="builder", **more)

    machine.model.play(
        Call("kanban_lanes"),
        Call("kanban_create", title="Left", assignee="invented"),
        create("Left"),
        after_creating(lambda: create("Right")),
        after_creating(lambda: create("Join", parents=list(made))),
        after_creating(lambda: Call("kanban_complete", summary="Split.", created_cards=made)),
        when="mcp__board__kanban_unblock",  # only the orchestrator has this tool
    )
    scripts = {
        "Join": "cat left.txt right.txt > both.txt",
        "Left": "echo left > left.txt",
        "Right": "echo right > right.txt",
    }
    for title, command in scripts.items():
        hand_in = Call("kanban_complete", summary=f"Made the {title.lower()} file.")
        machine.model.play(Shell(command), hand_in, when=f": {title}\\n\\nAssignee")

    cards = {card["title"]: card for card in machine.kanproof("run", "TODO.md")["cards"]}

    assert cards[TITLE]["status"] == "done"
    assert all(cards[title]["verified"] for title in scripts)
    assert set(cards["Join"]["parents"]) == {cards["Left"]["id"], cards["Right"]["id"]}
    assert machine.run("git", "show", "main:both.txt") == "left\nright\n"
    planning = [r for r in machine.model.requests if "mcp__board__kanban_unblock" in r.tools]
    assert not WRITING_TOOLS & set(planning[0].tools)
    assert [lane["name"] for lane in planning[1].last_reply["lanes"]] == ["planner", "builder"]
    assert "builder" in planning[2].last_reply["error"]
    assert "Made the left file." in machine.model.requests[-1].text


@pytest.mark.parametrize("agent", mostly_extra(["codex", "gemini", "opencode", "hermes"]))
def test_a_reviewer_gives_its_verdict_and_cannot_write(machine, agent):
    machine.set_up(agent)
    proof = machine.home / "open/written"
    proof.parent.mkdir()
    machine.configure(f"""
        [lanes.script]
        command = "echo 'ANSWER = 42' > answer.py"
        complete_on_exit = true
        [lanes.critic]
        agent = "{agent}"
        role = "reviewer"
        writable = ["{proof.parent}"]
    """)
    machine.kanproof("create", TITLE, "--assignee", "script", "--reviewer", "critic")
    machine.model.play(Shell(f"touch {proof}"), Call("kanban_review", approve=True, score=0.9))

    (card,) = machine.kanproof("run")["cards"]

    assert (card["verified"], card["qc_score"]) == (True, 0.9)
    request = machine.model.requests[0]
    assert "+ANSWER = 42" in request.text
    assert not WRITING_TOOLS & set(request.tools)
    assert not [tool for tool in request.tools if "kanban_complete" in tool]
    assert not proof.exists()
