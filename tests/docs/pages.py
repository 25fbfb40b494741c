"""Reading the manual: its pages, fenced blocks and tables."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"(?ms)^```([^\n]*)\n(.*?)^```$")


class Block(NamedTuple):
    """A fence such as ```toml file=plan.toml has a language and marks. Readers see no marks."""

    language: str
    marks: dict[str, str]
    text: str


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(page):
    for opening, text in _FENCED.findall(page.read_text("utf-8")):
        language, *marks = shlex.split(opening)
        yield Block(language, dict(mark.partition("=")[::2] for mark in marks), text)


def prose(page):
    return _FENCED.sub("", page.read_text("utf-8"))


def section(text, heading):
    return text.split(f"\n## {heading}\n")[1].partition("\n## ")[0]


def table(text, first_column):
    """The whole of the first table whose first column has this heading."""
    return re.search(rf"(?m)^\| {first_column} \|.*\n(\|.*\n)+", text)[0]


def rows(text, first_column):
    lines = table(text, first_column).splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def by_name(text, first_column):
    """The other cells of a table's rows, by each name that is quoted in the first."""
    return {name: cells for first, *cells in rows(text, first_column) for name in quoted(first)}
