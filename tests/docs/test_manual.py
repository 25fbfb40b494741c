"""The manual agrees with the code."""

import re
import shlex
from pathlib import Path

import pytest

from kanproof.cli import parsing, verbs
from kanproof.model import limits
from kanproof.model.cards import STATUSES
from kanproof.model.lifecycle import MOVES

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
ROLES = {
    "person": "person",
    "orchestrator": "agent",
    "worker": "worker",
    "reviewer": "reviewer",
    "system": "Kanproof",
}


def page(name):
    return (ROOT / "docs" / name).read_text()


def spell(statuses):
    others = [status for status in STATUSES if status not in statuses]
    if len(others) > 3:
        return ", ".join(status for status in STATUSES if status in statuses)
    return f"any but {', '.join(others)}" if others else "any"


def moves_table():
    rows = [
        (name, spell(move.sources), spell(move.targets), spell_roles(move.roles))
        for name, move in MOVES.items()
    ]
    lines = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join(("| Move | From | To | By |", "|---|---|---|---|", *lines))


def spell_roles(roles):
    if roles == set(ROLES):
        return "a change to its parents"
    return ", ".join(word for role, word in ROLES.items() if role in roles)


def test_the_table_of_moves_is_the_lifecycle_table():
    assert moves_table() in page("board.md")


def test_every_command_is_listed():
    listed = set(re.findall(r"`([a-z-]+)", page("commands.md")))
    assert {name.split()[0] for name in verbs.MODULES} <= listed


def test_every_size_limit_is_listed():
    for name, size in vars(limits).items():
        if name.endswith("_BYTES"):
            assert limits.spell_size(size) in page("limits.md"), name


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [path.name for path in PAGES[2:] if f"docs/{path.name}" not in readme] == []


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_commands_in_examples_parse(path):
    for block in re.findall(r"(?s)```sh\n(.*?)```", path.read_text()):
        for line in re.findall(r"(?m)^kanproof ([^|>&\n]*)", block.replace("\\\n", " ")):
            name, words = parsing.split(shlex.split(line, comments=True))
            if name is not None:
                parsing.parse(verbs.find(name), words)
