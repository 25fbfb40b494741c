"""Finding a plan, recognising its format, and what every plan must satisfy."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Protocol

from kanproof.config.values import decode_text, read_text
from kanproof.model.cards import PlanEntry
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_BYTES, PLAN_CARDS
from kanproof.model.plans import Plan
from kanproof.model.text import first_few, one_line
from kanproof.plans import (
    backlog,
    beads,
    jira,
    kiro,
    linear,
    markdown,
    openspec,
    order,
    ralph,
    speckit,
    task_sections,
    taskmaster,
    toml,
)
from kanproof.plans.source import Source


class PlanFormat(Protocol):
    """A module that reads one format."""

    NAME: str

    def matches(self, source: Source) -> bool:
        """Whether the plan is in this format, by its name or its content."""

    def read(self, source: Source) -> None:
        """Add every task, finished ones too. Warn about what looks like one but is left out."""


# The first that matches reads the plan, so the more specific come first.
FORMATS: tuple[PlanFormat, ...] = (toml, backlog, beads, ralph, taskmaster, jira, linear)
# Tried on a file that is neither JSON nor a table.
MARKDOWN_FORMATS: tuple[PlanFormat, ...] = (speckit, task_sections, kiro, openspec, markdown)

# Where tools keep their plans, from a project's folder or their own.
_USUAL_PLACES = (
    *("[Tt][Oo][Dd][Oo].md", "plan.toml", "IMPLEMENTATION_PLAN.md", "*fix_plan.md", "*.csv"),
    *("prd.json", "tasks.json", "issues.jsonl", ".beads/issues.jsonl", ".ralph/*fix_plan.md"),
    *(
        "ralph/prd.json",
        "scripts/ralph/prd.json",
        "tasks/tasks.json",
        ".taskmaster/tasks/tasks.json",
    ),
    *("*/tasks.md", "specs/*/tasks.md", ".kiro/specs/*/tasks.md", "changes/*/tasks.md"),
    *("openspec/changes/*/tasks.md", "plans/*.md", "docs/plans/*.md", "docs/*/plans/*.md"),
)
_SPECS = ("spec.md", "plan.md", "requirements.md", "design.md", "proposal.md", "research.md")
_OTHER_KINDS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "is a spreadsheet. Save it as CSV, in UTF-8"),
    **dict.fromkeys((".docx", ".pdf", ".html"), "is a document. Save it as Markdown"),
    **dict.fromkeys((".yaml", ".yml"), "is YAML, in which no plan is read. Use Markdown or TOML"),
}


def read_plan(path: Path, content: bytes | None = None) -> Plan:
    """Read the plan at `path`, or another version of it that has this `content`."""
    path = _find_plan(path) if path.is_dir() else path
    _refuse_other_files(path)
    if content is None:
        source = Source(path, "" if path.is_dir() else read_text(path, PLAN_BYTES))
    else:
        source = Source(path, decode_text(path, content))
    if not source.text.strip() and not path.is_dir():
        raise InvalidInput(f"{path}: has no tasks, as it is empty.")
    if conflict := re.search(r"(?m)^<{7} .*\n(?:(?!<{7} ).*\n)*?>{7} ", source.text):
        line = source.text.count("\n", 0, conflict.start())
        if source.is_json or line not in source.outline.quoted:
            raise InvalidInput(f"{path}:{line + 1}: has a merge conflict. Resolve it first.")
    plan_format = _recognise(source)
    plan_format.read(source)
    plan = source.plan
    plan.format = plan_format.NAME
    order.make_cards(source)
    if not (plan.entries or plan.skipped):
        advice = (
            " Write each on its own line, as `- [ ] What to do`, outside code fences, tables and "
            "quotations. A TOML plan's name must end in .toml."
        )
        raise InvalidInput(f"{path}: has no tasks.{advice if plan_format is markdown else ''}")
    _check(plan.entries, "Give one of them another `key`." if plan_format is toml else "")
    return plan


def _find_plan(folder: Path) -> Path:
    """The one plan in a folder."""
    if (folder / "tasks.md").is_file():
        return folder / "tasks.md"
    found = [path for place in _USUAL_PLACES for path in sorted(folder.glob(place))]
    found += filter(backlog.holds_tasks, (folder, folder / "tasks", folder / "backlog/tasks"))
    if len(found) == 1:
        return found[0]
    if found:
        raise InvalidInput(f"{folder}: holds several plans. Name one: {first_few(found, 10)}.")
    raise InvalidInput(f"{folder}: is a folder with no plan in a usual place. Name the file.")


def _refuse_other_files(path: Path) -> None:
    if complaint := _OTHER_KINDS.get(path.suffix.lower()):
        raise InvalidInput(f"{path}: {complaint}.")
    tasks = path.parent / "tasks.md"
    if path.name in _SPECS and {"specs", "changes"} & {*path.absolute().parts} and tasks.is_file():
        raise InvalidInput(f"{path}: says what to build. Its tasks are in {tasks}; name that.")


def _recognise(source: Source) -> PlanFormat:
    if found := next((each for each in FORMATS if each.matches(source)), None):
        return found
    if source.is_json:
        raise InvalidInput(
            f"{source.path}: is JSON, but has neither Ralph's `userStories` nor Task Master's "
            "`tasks`, and is not beads' issues, one on each line."
        )
    if source.path.suffix.lower() in (".csv", ".tsv"):
        raise InvalidInput(
            f"{source.path}: has neither Jira's columns (Summary, Issue key) nor Linear's (ID, "
            "Team, Title, Status). Export it with those, named in English."
        )
    return next(each for each in MARKDOWN_FORMATS if each.matches(source))


def _check(entries: list[PlanEntry], duplicate_advice: str) -> None:
    if len(entries) > PLAN_CARDS:
        place = entries[PLAN_CARDS].place
        raise InvalidInput(f"{place}: a plan holds at most {PLAN_CARDS:,} cards. Split the file.")
    by_key: dict[str, PlanEntry] = {}
    for entry in entries:
        if (first := by_key.setdefault(entry.key, entry)) is not entry:
            raise InvalidInput(
                f"{entry.place}: '{one_line(entry.key, 80)}' is already the key of the card at "
                f"{first.place}. {duplicate_advice or 'Reword or remove one.'}"
            )
    try:
        TopologicalSorter({entry.key: entry.draft.parents for entry in entries}).prepare()
    except CycleError as error:
        keys = error.args[1][::-1]
        raise order.cycle(by_key[keys[0]].place, keys) from None
