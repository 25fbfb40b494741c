import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kanproof.board import registry
from kanproof.mcp.toolbox import RESULT_BYTES, OwnAgent, Toolbox, bounded
from tests.support.boards import do, open_board


@pytest.fixture
def toolbox(tmp_path):
    config = tmp_path / "kanproof.toml"
    config.write_text('[lanes.builder]\ncommand = ["true"]\n')
    return Toolbox(OwnAgent(config=config))


@pytest.fixture
def call(toolbox):
    def call(tool, **arguments):
        answer = toolbox.call(tool, arguments)
        result = json.loads(answer.text)
        assert answer.failed is not result["ok"]
        return result

    return call


def test_schemas_are_plain_and_take_hermes_arguments(toolbox):
    for tool in toolbox.tools.values():
        assert tool.description
        assert all("type" in field for field in tool.schema["properties"].values())
        assert not [word for word in ("$ref", "anyOf", '"null"') if word in json.dumps(tool.schema)]
    comment = toolbox.tools["kanban_comment"].schema
    assert set(comment["properties"]) == {"task_id", "body", "board"}
    assert comment["required"] == ["body"]


def test_arguments_spelled_as_strings_are_understood(call):
    parent = call("kanban_create", title="Parent", triage="Yes", board="default", body=None)
    assert parent["status"] == "triage"
    for parents in (parent["task_id"], json.dumps([parent["task_id"]])):
        child = call("kanban_create", title="7", parents=parents, priority="3", triage="false")
        card = call("kanban_show", task_id=child["task_id"], wait_for_previous=True)["task"]
        assert (card["title"], card["priority"], card["status"]) == ("7", 3, "todo")
        assert card["parents"] == [parent["task_id"]]


@pytest.mark.parametrize(
    ("tool", "arguments", "code", "words"),
    [
        ("kanban_create", {"title": "A", "asignee": "x"}, "invalid_input", "mean 'assignee'"),
        ("kanban_create", {"title": "A", "nope": None}, "invalid_input", "for kanban_create:"),
        ("kanban_create", {"title": "A", "triage": "maybe"}, "invalid_input", "triage"),
        ("kanban_create", {"title": "A", "assignee": "invented"}, "invalid_input", "builder"),
        ("kanban_create", {}, "invalid_input", "title"),
        ("kanban_show", {}, "invalid_input", "Name a card"),
        ("kanban_show", {"task_id": "t_ffffffff"}, "not_found", "No card"),
        ("kanban_list", {"board": "elsewhere"}, "not_found", "No board"),
        ("kanban_list", {"board": 1}, "invalid_input", "name of a board"),
        ("kanban_shwo", {}, "not_found", "mean 'kanban_show'"),
    ],
)
def test_a_refusal_has_a_code_and_says_why(call, tool, arguments, code, words):
    result = call(tool, **arguments)
    assert (result["ok"], result["code"]) == (False, code)
    assert words in result["error"]
    assert call("kanban_list")["count"] == 0


def test_cronjob_answers_with_success_as_in_hermes(call):
    assert call("cronjob", action="create", schedule="every 1h", prompt="Tidy")["success"] is True
    assert call("cronjob", action="remove", job_id="none")["success"] is False


def test_another_board_can_be_named(call):
    registry.update_metadata(registry.named("other"))
    call("kanban_create", title="There", board="other")
    assert (call("kanban_list")["count"], call("kanban_list", board="other")["count"]) == (0, 1)


def test_a_huge_card_is_cut_to_fit_and_says_so(toolbox):
    with open_board() as board:
        card = do(board, "create", title="Big", body="é" * 1_000_000)
        for number in range(12):
            do(board, "comment", task_id=card.id, body=f"{number} " + "x" * 100_000)
    answer = toolbox.call("kanban_show", {"task_id": card.id})
    shown = json.loads(answer.text)
    assert len(answer.text.encode()) <= RESULT_BYTES
    assert "cut" in shown
    assert shown["comments"][-1]["body"].startswith("11 x")


@settings(max_examples=12)
@given(st.integers(0, 4), st.integers(1, 12), st.sampled_from([1, 300]), st.booleans())
def test_any_result_fits(depth, width, size, as_list):
    value = "\0" * size
    for _ in range(depth):
        value = [value] * width if as_list else {str(key): value for key in range(width)}
    text = bounded({"ok": True, "value": value})
    assert len(text.encode()) <= RESULT_BYTES
    assert "cut" in json.loads(text) or json.loads(text) == {"ok": True, "value": value}
