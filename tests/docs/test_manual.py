"""What can be checked of each page without running it."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from kanproof.cli import parsing, verbs
from kanproof.config.loading import load_config
from kanproof.model.errors import InvalidInput
from kanproof.plans.formats import read_plan
from tests.docs import pages
from tests.docs.pages import PAGES, README, ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
MOST_BLOCKS_NOT_RUN = 3


def test_the_readme_lists_every_page():
    readme = README.read_text("utf-8")
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", pages.prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", pages.prose(linked))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/*")]
    named = {name for file in files for name in re.findall(r"docs/\w+\.md", file.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@each_page
def test_commands_parse(page):
    """Prose may name a command without its arguments."""
    for block in pages.blocks(page):
        for line in re.findall(r"(?m)^[ $]*kanproof ([^|>&\n]*)", block.text.replace("\\\n", " ")):
            assert refusal(line) is None, line
    for span in pages.quoted(pages.prose(page)):
        for line in re.findall(r"^kanproof (?!VERB|COMMAND|--help)([^|]*)", span):
            assert "arguments are required" in (refusal(line) or "arguments are required"), line


def refusal(line):
    try:
        name, words = parsing.split(shlex.split(line, comments=True))
        parsing.parse(verbs.find(name), words)
    except InvalidInput as error:
        return str(error)
    return None


@each_page
def test_make_targets_exist(page):
    named = re.findall(r"(?m)(?:^|`)make ([a-z-]+)(?:`|  | ARGS)", page.read_text("utf-8"))
    assert set(named) <= set(re.findall(r"(?m)^([a-z-]+):", (ROOT / "Makefile").read_text()))


@each_page
def test_no_command_escapes_being_run(page):
    assert re.findall(r"(?m)^    (?:kanproof|make|pip|git) .*", pages.prose(page)) == []
    for block in pages.blocks(page):
        assert block.language in ("sh", "python", "toml", "markdown", "text")
        assert set(block.marks) <= {"file", "not-run", "in-a-run", "in-background"}


def test_few_blocks_are_not_run_and_each_says_why():
    marks = [block.marks for page in PAGES for block in pages.blocks(page)]
    reasons = [mark["not-run"] for mark in marks if "not-run" in mark]
    assert all(reasons)
    assert len(reasons) <= MOST_BLOCKS_NOT_RUN


@each_page
def test_toml_is_a_config_unless_it_names_its_file(page):
    for block in (block for block in pages.blocks(page) if block.language == "toml"):
        if "file" in block.marks:
            tomllib.loads(block.text)
        else:
            Path("kanproof.toml").write_text(block.text)
            assert load_config(Path("kanproof.toml")).warnings == ()


def test_the_plans_read_as_the_manual_says():
    for block in pages.blocks(ROOT / "docs/plans.md"):
        if "file" in block.marks:
            Path(block.marks["file"]).write_text(block.text)
    Path("specs").mkdir()
    Path("specs/lexer.md").write_text("Tokens.")

    tasks = read_plan(Path("TODO.md")).entries
    dates, parse, show = tasks
    assert (parse.draft.parents, show.draft.parents) == ([dates.key], [dates.key, parse.key])
    assert (dates.key, show.draft.check) == ("Parse ISO dates", "pytest -q")
    lexer, parser = read_plan(Path("plan.toml")).entries
    assert (lexer.draft.body, parser.draft.parents) == ("Tokens.", [lexer.key])
