"""Real agents that have no adapter but ACP. Only the model is scripted."""

import pytest

from tests.support.agent_clis import KEY, TITLE, answer
from tests.support.models import Call, Fail, Say, Shell

pytestmark = pytest.mark.slow
AGENTS = ("qwen", "copilot")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_rework_resumes_the_conversation_and_ends_verified(machine, agent):
    machine.set_up(agent)
    before = files_in(machine.home)
    first = [*answer(-1), Say(f"Handed in. My key is {KEY}.")]
    machine.model.play(*first, *answer(42), Say("Mended."))

    (card,) = machine.work(agent)

    assert card["verified"]
    assert machine.run("git", "show", "main:answer.py") == "ANSWER = 42\n"
    assert not machine.run("git", "diff", "--name-only", "--diff-filter=A", ":/Start", "main")
    assert files_in(machine.home) == before
    requests = machine.model.requests
    assert TITLE in requests[0].text
    assert "the answer must be positive" in requests[len(first)].text
    assert "Handed in. My key is" in requests[len(first)].text
    runs = machine.runs(card)
    assert runs[0]["conversation_id"] == runs[1]["conversation_id"] is not None
    log = machine.logs()
    assert log.count("Handed in. My key is") == 1
    assert "echo 'ANSWER = 42'" in log
    assert KEY not in log


@pytest.mark.extra
@pytest.mark.parametrize("agent", AGENTS)
def test_a_reviewer_may_give_its_verdict_but_not_write(machine, agent):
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
    assert "-- Refused, as this lane has no `execute` tools" in machine.logs()
    assert not proof.exists()


@pytest.mark.extra
@pytest.mark.parametrize(
    ("agent", "before", "status"),
    [("qwen", [], 401), ("copilot", [], 401), ("copilot", [Shell("ls")], 402)],
)
def test_a_providers_refusal_pauses_the_lane(machine, agent, before, status):
    machine.set_up(agent)
    machine.model.play(*before, Fail(status))

    (card,) = machine.work(agent, "--no-wait", expect=3)

    assert card["status"] == "ready", machine.logs()
    assert str(status) in card["reason"]
    assert len(machine.runs(card)) == 1
