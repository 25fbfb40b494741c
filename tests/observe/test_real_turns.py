import pytest

from tests.support.agent_clis import Machine, answer
from tests.support.models import Say
from tests.support.models_wire import CACHED, INPUT


@pytest.mark.slow
def test_a_real_agents_turn_has_its_tool_calls_and_tokens():
    with Machine() as machine:
        machine.set_up("claude")
        machine.model.play(*answer(42), Say("Done."))
        (card,) = machine.work("claude")
        (trace,) = machine.kanproof("trace", card["id"])["traces"]

    (turn,) = [span for span in trace["spans"] if span["name"].startswith("invoke_agent")]
    within = [span for span in trace["spans"] if span["parent_id"] == turn["span_id"]]
    assert [span["name"].split()[0] for span in within] == [
        "kanban.complete",
        *["execute_tool"] * 2,
    ]
    assert within[-1]["name"].endswith("kanban_complete")
    assert all(
        turn["start_ns"] <= it["start_ns"] <= it["end_ns"] <= turn["end_ns"] for it in within
    )
    assert turn["attributes"]["gen_ai.usage.input_tokens"] == 3 * (INPUT + CACHED)
    assert turn["attributes"]["outcome"] == "completed"
