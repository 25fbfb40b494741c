"""beads' `issues.jsonl`: one issue on each line, ordered by what blocks it."""

import re

from msgspec import Struct

from kanproof.plans.source import Source, convert
from kanproof.plans.tasks import Task, paragraphs

NAME = "beads"

_USUAL_PRIORITY = 2  # 0 is the highest
_NOT_WORK = ("message", "gate", "agent", "role", "event")  # kept as issues, for coordination


class _Dependency(Struct):
    depends_on_id: str
    type: str = "blocks"


class _Issue(Struct):
    id: str
    title: str
    status: str = "open"
    issue_type: str = "task"
    priority: int = 0  # some versions leave out a zero
    description: str | None = None
    design: str | None = None
    acceptance_criteria: str | None = None
    notes: str | None = None
    dependencies: list[_Dependency] | None = None


def matches(source: Source) -> bool:
    first_line = source.text.lstrip().partition("\n")[0]
    is_issue = re.match(r'\{.*"issue_type"', first_line) and '"userStories"' not in first_line
    return source.path.suffix.lower() == ".jsonl" or bool(source.is_json and is_issue)


def read(source: Source) -> None:
    issues: dict[Task, _Issue] = {}
    for number, line in enumerate(source.text.split("\n"), 1):
        if not line.strip():
            continue
        place, record = f"{source.path}:{number}", source.parse_json(line, number)
        if isinstance(record, dict) and record.get("_type", "issue") != "issue":
            continue
        issue = convert(f"{place}: is not a beads issue", record, _Issue)
        skip = source.status(place, issue.status)
        task = Task(
            place=place,
            title=issue.title,
            id=issue.id,
            body=paragraphs(
                ("", issue.description),
                ("Design", issue.design),
                ("Acceptance criteria", issue.acceptance_criteria),
                ("Notes", issue.notes),
            ),
            options={"priority": _USUAL_PRIORITY - issue.priority},
            skip=skip or ("deferred" if issue.issue_type in _NOT_WORK else None),
        )
        issues[source.add(task)] = issue
    by_id = {task.id: task for task in issues}
    for task, issue in issues.items():
        for link in issue.dependencies or ():
            if link.type == "blocks":
                task.depends_on.append(link.depends_on_id)
            elif link.type == "parent-child" and (parent := by_id.get(link.depends_on_id)):
                task.join(parent)
                parent.is_card = issues[parent].issue_type != "epic"
