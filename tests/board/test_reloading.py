"""Loading a plan again, and what a worker is told of it."""

import re
from pathlib import Path

import pytest

from kanproof.api import Client
from kanproof.model.errors import Cycle, InvalidInput
from kanproof.model.limits import SPEC_BYTES, SPEC_FILES
from kanproof.store import memos
from tests.support.boards import do
from tests.support.repos import write


@pytest.fixture
def load(harness, tmp_path):
    def load(text, name="TODO.md", **options):
        write(tmp_path, {name: text})
        return Client(harness.person).load(tmp_path / name, **options)

    return load


def effects(loaded):
    return [(change["effect"], change["title"]) for change in loaded["changes"]]


def test_edits_reach_cards_that_have_not_started_and_keep_edits_made_on_the_board(harness, load):
    started, waiting = load("- [ ] Parse dates\n- [ ] Print dates\n")["created"]
    do(harness.person, "claim", task_id=started)
    do(harness.person, "edit", task_id=waiting, priority=7)
    again = load(
        "- [ ] Parse dates\n  In UTC.\n"
        "- [ ] Print the dates.\n  Check: `true`\n  After: Parse dates\n"
    )
    card = harness.card(waiting)
    assert (card.title, card.check, card.priority) == ("Print the dates.", "true", 7)
    assert (card.status, card.parents, again["created"]) == ("todo", [started], [])
    assert harness.card(started).body is None
    assert f"kanproof edit {started}" in again["warnings"][0]
    load("- [ ] Parse dates\n- [ ] Print the dates.\n")
    assert (harness.card(waiting).check, harness.card(waiting).status) == (None, "ready")


def test_ticked_and_deleted_tasks_are_not_run_and_come_back_with_their_order(harness, load):
    plan = "".join(f"## Phase {n}\n- [ ] Do {name}\n" for n, name in enumerate("abcd", 1))
    ids = load(plan)["created"]
    edited = plan.replace("[ ] Do a", "[x] Do a").replace("- [ ] Do b\n", "")
    dry = load(edited, dry_run=True)
    assert [harness.card(each).status for each in ids] == ["ready", "todo", "todo", "todo"]
    assert effects(dry) == effects(load(edited)) == [("cancelled", "Do a"), ("cancelled", "Do b")]
    assert [harness.card(each).status for each in ids] == ["cancelled"] * 2 + ["ready", "todo"]
    assert load(plan)["created"] == []
    assert [harness.card(each).parents for each in ids] == [[], *([each] for each in ids[:3])]
    assert [harness.card(each).status for each in ids] == ["ready", "todo", "todo", "todo"]
    assert len(effects(load(edited))) == 2


def test_a_card_that_a_person_cancelled_stays_so_and_a_running_one_is_reported(harness, load):
    dropped, running, _ = load("- [ ] One\n- [ ] Two\n- [ ] Three\n")["created"]
    do(harness.person, "cancel", task_id=dropped)
    do(harness.person, "claim", task_id=running)
    first, second = load("- [ ] One\n- [ ] Three\n")["warnings"]
    assert f"kanproof reopen {dropped}" in first
    assert f"kanproof cancel {running}" in second
    assert [harness.card(each).status for each in (dropped, running)] == ["cancelled", "running"]


def test_an_edit_to_a_finished_task_is_reported_and_reopening_runs_the_new_text(harness, load):
    (card_id,) = load("- [ ] Parse dates\n  - [ ] offsets\n")["created"]
    harness.work(card_id)
    assert load("- [x] Parse dates\n  - [x] offsets\n")["warnings"] == []
    edited = "- [x] Parse dates\n  - [x] offsets\n  Leap seconds too.\n"
    (warning,) = load(edited)["warnings"]
    assert f"`kanproof reopen {card_id}`" in warning
    assert "Leap" not in harness.card(card_id).body
    do(harness.person, "reopen", task_id=card_id)
    assert load(edited)["changes"] == []
    assert harness.card(card_id).status == "ready"
    assert "Leap" in harness.card(card_id).body


def test_the_same_title_in_another_section_or_plan_is_another_card(harness, load, tmp_path):
    (api,) = load("## API\n- [ ] Write tests\n")["created"]
    both = "## CLI\n- [ ] Write tests\n## API\n- [ ] Write tests\n"
    again = load(both)
    assert (len(again["created"]), again["ids"]["API / Write tests"]) == (1, api)
    assert len(load(both, "other/TODO.md")["created"]) == 2
    (tmp_path / "TODO.md").unlink()
    assert load(both, "docs/TODO.md")["ids"] == again["ids"]


def test_a_key_in_toml_holds_across_plans_unless_it_names_other_work(harness, load):
    card = '[[card]]\nkey = "tests"\ntitle = "{}"\n'
    first = load(card.format("Test the lexer"), "a.toml")["created"]
    assert load(card.format("Test the lexer"), "b.toml")["existing"] == first
    assert len(load(card.format("Measure printing"), "c.toml")["created"]) == 1
    assert load(card.format("Wholly new words"), "b.toml")["existing"] == first


def test_an_edit_that_makes_a_circle_with_a_link_on_the_board_changes_nothing(harness, load):
    one, two = load("- [ ] One\n- [ ] Two\n")["created"]
    do(harness.person, "link", parent_id=one, child_id=two)
    with pytest.raises(Cycle):
        load("- [ ] One\n  After: Two\n- [ ] Two\n- [ ] Three\n")
    assert (len(do(harness.person, "list")), harness.card(one).parents) == (2, [])


def test_cards_that_an_earlier_release_loaded_are_recognised(harness, load, tmp_path):
    """It kept the whole line as title and key, and only the plan's path."""
    titles = ["T001 Set up", "T002 [P] [US1] Add a model (depends on T001)", "T003 Polish it"]
    entries = [{"key": each, "place": "", "draft": {"title": each}} for each in titles]
    ids = do(harness.person, "load", entries=entries).created
    memos.PLAN_FILES.put(harness.person.db, [str(tmp_path / "tasks.md")])
    do(harness.person, "complete", task_id=ids[0])
    text = "".join(f"- [ ] {title}\n" for title in titles).replace("[ ] T003", "[x] T003")
    again = load(text, "tasks.md")
    assert (again["created"], again["existing"]) == ([], ids[:2])
    assert [harness.card(each).status for each in ids] == ["done", "ready", "cancelled"]
    assert not [warning for warning in again["warnings"] if "edited" in warning]


@pytest.mark.parametrize(
    ("title", "body", "text"),
    [
        ("1. Loans", "- [ ] 1.1 Add dates", "- [ ] 1. Loans\n  - [ ] 1.1 Add dates\n"),
        ("**Step 1: Test**", None, "### Task 1: Loans\n- [ ] **Step 1: Test**\n- [ ] Commit\n"),
    ],
)
def test_work_that_an_earlier_release_grouped_otherwise_is_not_repeated(
    harness, load, tmp_path, title, body, text
):
    entries = [{"key": title, "place": "", "draft": {"title": title, "body": body}}]
    (card_id,) = do(harness.person, "load", entries=entries).created
    memos.PLAN_FILES.put(harness.person.db, [str(tmp_path / "tasks.md")])
    do(harness.person, "complete", task_id=card_id)
    with pytest.raises(InvalidInput, match=f"would repeat: .*{card_id}, done"):
        load(text, "tasks.md")
    assert len(load(text.replace("[ ]", "[x]", 1), "tasks.md")["created"]) == (body is None)


def test_a_worker_is_told_of_its_plan_and_gets_copies_of_only_the_specs(harness, load, tmp_path):
    token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
    files = {"SPEC.md": "Dates are ISO.", "docs/api.md": "The API.", "specs/keys.md": token}
    write(tmp_path, files | {".env": "A=1", "diary.md": "Dear diary", "design.md": "Kitchen"})
    (tmp_path / "prd.md").symlink_to(tmp_path / "diary.md")
    loaded = load(
        "# Seeds\n\nSee docs/api.md, .env and ../x.md.\n\n## Dates\n- [ ] Parse\n- [ ] Print\n"
        "  Hidden check: `./secret.sh`\n"
    )
    assert loaded["specs"] == ["SPEC.md", "docs/api.md"]
    assert [Path(each.split()[0]).name for each in loaded["warnings"]] == ["prd.md", "keys.md"]
    (tmp_path / "SPEC.md").unlink()  # as on another machine
    first, second = loaded["created"]
    prompt = do(harness.person, "context", task_id=first).context
    assert f"{tmp_path}/TODO.md: Seeds > Dates" in prompt
    assert "> See docs/api.md" in prompt
    assert f"- {second} (ready) Print" in prompt
    assert "secret.sh" not in prompt
    copies = [Path(path) for path in re.findall(r"(?m)^- (/.*)", prompt)]
    assert [copy.read_text() for copy in copies] == ["Dates are ISO.", "The API."]
    assert all(copy.is_relative_to(harness.person.paths.attachments(first)) for copy in copies)


def test_specs_past_the_limits_are_left_out_with_a_warning(load, tmp_path):
    specs = {f"specs/{number:03}.md": "Small." for number in range(SPEC_FILES + 1)}
    write(tmp_path, specs | {"spec.md": "x" * (SPEC_BYTES + 1)})
    loaded = load("- [ ] Parse\n")
    assert loaded["specs"] == list(specs)[:-1]
    assert ["100 files or 4 MiB" in each for each in loaded["warnings"]] == [True, True]
