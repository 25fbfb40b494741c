"""Each format's samples, the ways in which people save them, and what is refused."""

import csv
import io
import json
import shutil
from pathlib import Path

import pytest

from kanproof.model.errors import InvalidInput
from kanproof.plans.formats import read_plan
from tests.plans.reading import ancestors, parents, read, skipped

SAMPLES = Path(__file__).parent / "samples"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def drafts(plan):
    return [(entry.key, entry.draft) for entry in plan.entries]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_sample_gives_its_cards_in_their_order(name):
    plan, expected = read_plan(SAMPLES / EXPECTED[name]["path"]), EXPECTED[name]["cards"]
    assert (len(plan.entries), plan.warnings) == (len(expected), [])
    keys, before = [entry.key for entry in plan.entries], ancestors(plan)
    for entry, card in zip(plan.entries, expected, strict=True):
        assert card["title_has"] in entry.draft.title
        assert all(text in entry.draft.body for text in card["body_has"])
        assert before[entry.key] >= {keys[at] for at in card["after"]}
        assert not before[entry.key] & {keys[at] for at in card["not_after"]}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_projects_folder_saved_on_windows_gives_the_same_plan(name, tmp_path):
    shutil.copytree(SAMPLES / name, tmp_path / name)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    plan = read_plan(tmp_path / name)
    assert plan.path == str(tmp_path / EXPECTED[name]["path"])
    assert drafts(plan) == drafts(read_plan(SAMPLES / EXPECTED[name]["path"]))


@pytest.mark.parametrize(
    ("name", "order", "left_out", "warnings"),
    [
        (
            "kiro-waves",
            {"1.2": [], "2": ["1.2"], "3.1": ["2"], "3.2": ["2"]},
            {"1.1": "done", "1.3": "optional"},
            0,
        ),
        (
            "kiro-flush",
            {"1.2": [], "2.1": ["1.2"], "3": ["2.1"], "4": ["3"], "5": ["4"]},
            {"1.1": "done", "1.3": "optional"},
            0,
        ),
        ("speckit-finished", {}, {"T001": "done", "T002": "done"}, 2),
        (
            "taskmaster-tags-subtasks",
            {"1.2": [], "1.3": ["1.2"]},
            {"1.1": "done", "2": "deferred", "3": "deferred"},
            1,
        ),
        (
            "beads-epic",
            {"seed-a1": [], "seed-m5.1": ["seed-a1"], "seed-m5.2": ["seed-a1", "seed-m5.1"]},
            {},
            0,
        ),
        (
            "ralph-fix-plan-optional",
            {"Reject a negative packet count": []},
            {"Animate the seedling logo": "optional", "Read barcodes with a camera": "optional"},
            0,
        ),
        (
            "todo-numbered",
            {"Move the data to the new laptop": [], "Check that backups restore": []},
            {"~~Renew the domain~~": "done", "A phone app": "deferred"},
            0,
        ),
    ],
)
def test_the_other_samples(name, order, left_out, warnings):
    plan = read_plan(SAMPLES / name)
    assert (parents(plan), skipped(plan), len(plan.warnings)) == (order, left_out, warnings)


def test_a_dependency_that_is_no_task_is_warned_of():
    plan = read_plan(SAMPLES / "ralph-implementation-plan")
    first, second, _ = parents(plan)
    assert list(parents(plan).values()) == [[], [first], [first, second]]
    (warning,) = plan.warnings
    assert "'Q-1' is no task" in warning


@pytest.mark.parametrize(
    ("name", "priorities"),
    [
        ("ralph-fix-plan", [1, 0, -1]),
        ("taskmaster", [0, 1, -1, 0]),
        ("beads", [0, 2, -1, 1]),
        ("backlog-md", [1, -1, 0]),
        ("jira-csv", [0, -1, 1]),
        ("linear-csv", [1, 2]),
    ],
)
def test_priorities(name, priorities):
    assert [entry.draft.priority for entry in read_plan(SAMPLES / name).entries] == priorities


def test_a_task_knows_its_place_in_the_plan():
    plan = read_plan(SAMPLES / "superpowers")
    first = plan.entries[0]
    assert (plan.format, plan.title) == ("task sections", "Sowing Calendar Implementation Plan")
    assert "Tell a member when to sow" in plan.preamble
    assert "Frost table" not in plan.preamble
    assert (first.id, first.headings, first.boxes) == ("2", ["Chunk 1: Dates"], [34, 41, 45])
    keys = list(parents(read_plan(SAMPLES / "todo-same-titles")))
    assert keys[1::2] == ["Loans / Add tests", "Donations / Add tests"]


@pytest.mark.parametrize("name", ["jira-csv", "linear-csv"])
@pytest.mark.parametrize(
    ("top", "separator"), [("sep=;\n", ";"), ("Our work,,\n\n", ","), ("", "\t")]
)
def test_an_export_that_a_spreadsheet_saved(name, top, separator, tmp_path):
    clean = SAMPLES / EXPECTED[name]["path"]
    header, *rows = csv.reader(io.StringIO(clean.read_text()))
    saved = io.StringIO()
    rows = [[f" {each.upper()}" for each in header], [""] * len(header), *rows]
    csv.writer(saved, delimiter=separator).writerows([*row, ""] for row in rows)
    assert drafts(read(tmp_path, top + saved.getvalue(), "a.txt")) == drafts(read_plan(clean))


def test_jira_epics_group_and_a_story_follows_its_subtasks(tmp_path):
    plan = read(
        tmp_path,
        "Issue key,Issue id,Issue Type,Summary,Status,Parent,Outward issue link (Blocks)\n"
        "A-1,1,Task,Choose,To Do,,A-2\nA-2,2,Epic,Map,To Do,,\nA-3,3,Story,Draw,To Do,2,\n"
        "A-4,4,Sub-task,Dots,To Do,3,\nA-5,5,Task,Legend,Erledigt,,\nA-6,6,Task,Key,In Review,,\n",
        "Jira.csv",
    )
    assert parents(plan) == {"A-1": [], "A-3": ["A-1", "A-4"], "A-4": ["A-1"]}
    assert skipped(plan) == {"A-5": "deferred", "A-6": "deferred"}
    assert "Jira.csv:6: skipped, as the status 'Erledigt' is not known" in plan.warnings[0]


def test_linear_links(tmp_path):
    rows = (
        'ID,Team,Title,Status,Blocked by\nA-1,T,\'=x,Todo,"A-2, A-3"\nA-2,T,b,Todo,\nA-3,T,c,Done,'
    )
    plan = read(tmp_path, rows, "a.csv")
    assert (parents(plan), plan.entries[0].draft.title) == ({"A-1": ["A-2"], "A-2": []}, "=x")


def test_task_masters_current_tag_is_read(tmp_path):
    shutil.copytree(SAMPLES / "taskmaster-tags-subtasks", tmp_path / "project")
    (tmp_path / "project/.taskmaster/state.json").write_text('{"currentTag": "events"}')
    assert parents(read_plan(tmp_path / "project")) == {"events/1": [], "events/2": ["events/1"]}


def test_one_backlog_task_is_one_card():
    (entry,) = read_plan(next(SAMPLES.glob("backlog-md/*/tasks/task-4*"))).entries
    assert (entry.key, entry.draft.title) == ("TASK-4", "Print opening hours")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("prd.json", '{"userStories": [\n{"title": "a",}]}', "prd.json:2: is not valid JSON"),
        ("prd.json", '{"userStories": [{"id": 1}]}', "missing required field `title`"),
        ("prd.json", '{"userStories": []}', "has no tasks"),
        ("prd.json", "[" * 100_000, "nested too deeply"),
        ("package.json", '{"readme": "- [ ] a"}', "is JSON, but has neither"),
        ("tasks.json", '{"tasks": [{"label": "build"}]}', "is not as Task Master writes it"),
        ("tasks.json", '{"a": {"tasks": []}, "b": {"tasks": []}}', "has several tags"),
        ("log.jsonl", '{"level": "info"}', "log.jsonl:1: is not a beads issue"),
        ("a.csv", "Resumen,Estado\n- [ ] a,b", "has neither Jira's columns"),
        ("a.csv", 'Summary,Issue key\na,A-1\n"b,A-2\n', "a.csv:3: is not valid CSV"),
        ("a.csv", "Summary,Issue key\na, b,A-1\n", "a.csv:2: .* more cells than the header"),
        ("a.xlsx", "PK", "is a spreadsheet. Save it as CSV"),
        ("README.md", "# Seedbank\n\n- Lends seeds\n", "has no tasks"),
        (
            "TODO.md",
            "<<<<<<< a\n- [ ] A\n=======\n- [x] A\n>>>>>>> b\n",
            ":1: has a merge conflict",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(name, text, cause, tmp_path):
    with pytest.raises(InvalidInput, match=cause):
        read(tmp_path, text, name)


def test_a_spec_and_an_unclear_folder_are_refused(tmp_path):
    with pytest.raises(InvalidInput, match=r"Its tasks are in .*tasks\.md"):
        read_plan(SAMPLES / "speckit/specs/003-seed-loans/plan.md")
    with pytest.raises(InvalidInput, match="a folder with no plan"):
        read_plan(tmp_path)
    for name in ("TODO.md", "prd.json"):
        (tmp_path / name).touch()
    with pytest.raises(InvalidInput, match=r"several plans.*TODO\.md.*prd\.json"):
        read_plan(tmp_path)
