"""`edit` takes whatever `create` does."""

import pytest

from kanproof import api
from kanproof.board import operations
from kanproof.cli import verbs
from kanproof.model.cards import Draft
from kanproof.model.errors import Forbidden
from kanproof.model.lifecycle import Actor
from kanproof.store import evidence
from tests.support.project import ask, card, cli, create


def options_of(name):
    return {each for argument in verbs.find(name).arguments for each in argument.names}


def test_edit_has_every_option_of_create():
    assert options_of("create") - options_of("edit") == {"title"}
    assert {*Draft.__struct_fields__} <= {*operations.find("edit").request.__struct_fields__}


def test_an_edited_card_is_the_card_that_create_would_have_made(project):
    project.repo()
    project.git("branch", "other")
    parent = create("parent")
    words = (
        f"--body b --assignee x --parent {parent} --branch work --base other --project p "
        "--tenant t --priority 3 --triage --created-by me --session s --max-runtime 5m "
        "--max-retries 4 --budget-usd 2 --model m --skill kanban-worker --goal-max-turns 3 "
        "--check true --hidden-check false --may-edit a --may-edit b --qc-threshold 0.9 "
        "--reviewer r --examiner e --require-approval"
    ).split()
    made, edited = create("same", *words), create("other", "--workspace", "scratch")
    ask("edit", edited, "--workspace", "worktree")
    ask("edit", edited, "--title", "same", *words)
    differing = {key for key, value in card(made).items() if card(edited)[key] != value}
    assert differing <= {"id", "created_at", "updated_at", "reason", "version"}

    ask("edit", edited, "--qc-threshold", "0.5", "--no-triage", "--may-edit", "", "--parent", "")
    now = card(edited)
    assert (now["reviewer"], now["status"], now["may_edit"]) == ("r", "ready", [])
    ask("edit", edited, "--no-require-qc", "--no-goal", "--hidden-check", "")
    now = card(edited)
    assert not any(now[key] for key in ("require_qc", "reviewer", "goal_mode", "has_hidden_check"))
    assert now["require_approval"]
    with api.open_board(api.read_config(None)) as board:
        assert evidence.sealer_of_rules(board.card(edited))
        agent = board.acting_as(Actor("agent", "orchestrator"))
        with pytest.raises(Forbidden):
            operations.call(agent, "edit", {"task_id": edited, "require_approval": False})


def test_an_edit_writes_only_the_field_that_it_names(project):
    project.repo()
    words = (
        "--body b --assignee x --priority 3 --triage --max-runtime 5m --model m --goal-max-turns 3 "
        "--check true --hidden-check false --may-edit a --qc-threshold 0.9 --reviewer r "
        "--require-approval --require-proof --budget-usd 2 --tenant t"
    )
    card_id = create("old", "--parent", create("parent"), *words.split())
    for field in ("title", "body", "priority", "reviewer", "may_edit", "budget_usd", "assignee"):
        before = card(card_id)
        ask("edit", card_id, f"--{field.replace('_', '-')}", "7")
        changed = {key for key, value in card(card_id).items() if before[key] != value}
        assert changed - {"updated_at", "version"} == {field}


def test_gates_stay_once_work_is_handed_in_and_several_are_approved_at_once(project):
    held = [create(title, "--require-approval") for title in "ab"]
    ask("complete", *held)
    for words in (["--no-require-approval"], ["--check", "true"], ["--triage"]):
        assert "Cannot change the" in cli("edit", held[0], "--title", "new", *words).err
    assert card(held[0])["title"] == "a"
    assert "one card at a time" in cli("approve", *held, "--commit", "abc").err
    assert [reply["status"] for reply in ask("approve", *held)] == ["done", "done"]
