"""What an agent is told: its guide, its skills, and a prompt of bounded size."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from kanproof import skills
from kanproof.board import operations
from kanproof.board.runs import task_prompt
from kanproof.board.tools import TOOLS, offered_to
from kanproof.cli import parsing, verbs
from kanproof.model.errors import Forbidden, InvalidInput, LimitExceeded
from kanproof.model.limits import GUIDE_CHARACTERS, KIB, PROMPT_BYTES, SKILL_BYTES
from kanproof.model.settings import Config, Lane
from kanproof.supervisor.system_prompt import CALLS, guide_for, rules_for
from tests.support.boards import do
from tests.support.project import ask, card, cli, create

DUTIES = [
    ("worker", "work"),
    ("orchestrator", "work"),
    ("reviewer", "review"),
    ("reviewer", "fidelity"),
]


def agent(**settings):
    return Lane(name="a", agent="claude", **settings)


def write(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return str(path)


@pytest.mark.parametrize(("role", "purpose"), DUTIES)
def test_a_guide_is_short_and_names_only_what_its_reader_has(role, purpose):
    tools = offered_to(role, purpose, has_codex=True)
    for_agent = rules_for(agent(role=role), tools)
    for_program = rules_for(Lane(name="p", command=("sh",), role=role), tools)

    assert max(len(for_agent), len(for_program)) <= GUIDE_CHARACTERS
    named = set(re.findall(r"`(\w+)\(", for_agent))
    assert {"kanban_show"} < named <= set(tools)
    assert "`kanproof " not in for_agent
    assert "kanban_" not in for_program
    assert "`kanproof show`" in for_program


def test_codex_is_spoken_of_only_where_it_is_offered():
    assert "codex_lane(" in rules_for(agent(), offered_to("worker", has_codex=True))
    assert "codex" not in rules_for(agent(), offered_to("worker")).lower()


def check_call(tool, arguments):
    fields = operations.find(TOOLS[tool]).request.__struct_fields__
    assert set(arguments) <= set(fields), tool


@pytest.mark.parametrize("word", sorted(set(CALLS) - {"scratch"}))
def test_each_call_in_a_guide_is_a_real_one(word):
    tool, command = CALLS[word]
    name, arguments = re.fullmatch(r"(\w+)\((.*)\)", tool).groups()
    check_call(name, re.findall(r"(\w+)(?:=\w+)?", arguments))
    values = {"JSON": "{}", "X": "1", "ACTION": "start", "RATING": "met"}
    verb, rest = parsing.split([values.get(word, word) for word in shlex.split(command)[1:]])
    parsing.parse(verbs.find(verb), rest)


@pytest.mark.parametrize("name", ["kanban-worker", "kanban-orchestrator", "kanban-codex-lane"])
def test_a_shipped_skill_has_front_matter_and_examples_that_would_work(name):
    text = cli("skills", name).out
    facts = yaml.safe_load(text.split("---\n")[1])

    assert (facts["name"], set(facts)) == (name, {"name", "description"})
    assert {"name": name, "path": str(skills.shipped()[name])} in ask("skills")
    calls = re.findall(r"(kanban_\w+|codex_lane|cronjob)\(([^()]*)\)", re.sub(r'".*?"', "", text))
    assert len(calls) > 3
    for tool, arguments in calls:
        check_call(tool, re.findall(r"(\w+)=", arguments))


def test_skills_come_from_files_folders_and_names_and_each_comes_once():
    one = write("style.md", "\ufeffUse tabs.\r\nAlways.\r\n")
    write("kit/deploy/SKILL.md", "Deploy on Fridays.")
    write("kit/deploy/hosts.txt", "")
    write("kit/notes.md", "Keep notes.")
    other = Lane(name="b", agent="claude", skills=(write("sql/skill.md", "Index it."),))
    lane = agent(skills=(one, str(Path("kit").absolute())))

    guide = guide_for(
        Config(lanes={"a": lane, "b": other}), lane, ["Style", "sql", "kanban-worker"]
    )

    names = re.findall(r"^# Skill: (.*)", guide.text, re.MULTILINE)
    assert names == ["style", "notes", "deploy", "sql", "kanban-worker"]
    assert "\n\nUse tabs.\nAlways.\n" in guide.text
    assert f"Its other files are in {Path('kit/deploy').absolute()}." in guide.text
    assert guide.warnings == []


def test_a_skill_that_cannot_be_used_names_the_cause():
    Path("empty").mkdir()
    big = [write(f"{name}.md", "x" * (SKILL_BYTES // 2)) for name in "ab"]
    with pytest.raises(InvalidInput, match=r"gone\.md: cannot be read"):
        guide_for(Config(), agent(skills=("/nowhere/gone.md",)))
    with pytest.raises(InvalidInput, match="holds no skill"):
        guide_for(Config(), agent(skills=("./empty",)))
    with pytest.raises(LimitExceeded, match=r"\(a, b\) come to more than the limit of 32 KiB"):
        guide_for(Config(), agent(skills=tuple(big)))


def test_a_link_in_the_repository_may_lead_only_to_its_own_markdown(tmp_path):
    write("docs/style.md", "Use tabs.")
    Path("skills").mkdir()
    config, lane = Config(repo=str(Path.cwd())), agent(skills=(str(Path("skills").absolute()),))
    link = Path("skills/style.md")
    link.symlink_to("../docs/style.md")
    assert "Use tabs." in guide_for(config, lane).text

    for target in (write(".env", "private"), write(tmp_path / "diary.md", "private")):
        link.unlink()
        link.symlink_to(target)
        with pytest.raises(InvalidInput, match="is a link, in your repository"):
            guide_for(config, lane)


@pytest.mark.parametrize("skill", ["/etc/hostname", "../notes.md", "~/notes", "NOTES.MD"])
def test_only_a_person_may_give_a_skill_as_a_file(harness, skill):
    worker = harness.worker(harness.create())
    job = {"action": "create", "schedule": "every 1h", "prompt": "x", "skills": [skill]}
    for board in (worker, harness.agent):
        refusals = [
            harness.refusal("create", board, title="x", skills=[skill]),
            harness.refusal("tool_create", board, title="x", skills=[skill]),
            harness.refusal("cronjob", board, **job),
        ]
        assert [type(refusal) for refusal in refusals] == [Forbidden] * 3

    made = do(harness.person, "create", title="x", skills=[skill])
    assert Path(made.skills[0]).is_absolute()


def test_skills_reach_the_worker_and_an_unknown_one_reaches_the_person(project):
    write("house/SKILL.md", "Follow the house style.")
    write("house/example.txt", "an example")
    project.repo()
    project.lane(
        "builder",
        f"cat > $NOTES/prompt; cat {project.folder}/house/example.txt > $NOTES/example\n"
        "kanproof complete --summary done",
        skills=["house"],
    )
    made = cli("create", "x", "--workspace", "scratch", "--skill", "kanban-wroker", "--json")
    assert "Did you mean 'kanban-worker'?" in made.err

    project.run()

    assert "Follow the house style." in project.note("prompt")
    assert "# Skill: kanban-wroker" in project.note("prompt")
    assert project.note("example") == "an example"
    (comment,) = ask("show", made.json["id"])["comments"]
    assert "There is no skill 'kanban-wroker'" in comment["body"]


def test_a_card_whose_skill_is_missing_is_stopped_with_the_cause(project):
    project.lane("builder", "touch $NOTES/started", max_retries=1)
    card_id = create("x", "--skill", "gone.md")

    project.run()

    assert "gone.md: cannot be read" in card(card_id)["reason"]
    assert not (project.notes / "started").exists()


def test_a_brief_keeps_to_its_room_whatever_the_history(harness):
    long = "é\n" * (20 * KIB)
    parents = [harness.create("p" * 2000) for _ in range(5)]
    for parent in parents:
        harness.work(parent, summary=long, metadata={"notes": long})
    options = {"check": "c" * 16000, "parents": parents, "require_qc": True}
    card_id = harness.create("t" * 2048, body=long, **options)
    for _ in range(2):
        harness.work(card_id, summary=long)
        do(harness.person, "review", task_id=card_id, approve=False, feedback=long)
    for number in range(100):
        do(harness.person, "comment", task_id=card_id, body="é" * 900)
        do(harness.person, "attach", task_id=card_id, filename=f"{number}", content_base64="eA==")

    for room in (PROMPT_BYTES, PROMPT_BYTES - SKILL_BYTES - 20 * KIB):
        brief = task_prompt.task_prompt(harness.person, harness.person.card(card_id), room)
        assert room * 0.6 < len(brief.encode()) <= room
        assert brief.count("\n## ") == 6


def test_the_whole_prompt_keeps_to_the_limit_with_the_most_skills(project):
    project.lane(
        "builder",
        "cat > $NOTES/prompt; kanproof complete --summary done",
        skills=[write("big.md", "s" * (SKILL_BYTES - 30) + "END")],
    )
    long = "é" * (20 * KIB)
    parent = create("parent")
    ask("complete", parent, "--summary", long)
    card_id = create("t" * 2048, "--body", long, "--parent", parent, "--goal")
    ask("block", card_id, long)
    ask("unblock", card_id, "--reason", long)

    project.run()

    assert PROMPT_BYTES * 0.75 < len(project.note("prompt").encode()) <= PROMPT_BYTES
    assert "sEND\n" in project.note("prompt")
    assert "## Goal mode" in project.note("prompt")
