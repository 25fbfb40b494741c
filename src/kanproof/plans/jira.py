"""Jira's CSV export."""

from kanproof.model.plans import SkipReason
from kanproof.plans import table
from kanproof.plans.source import Source
from kanproof.plans.tasks import STATUSES, Task, paragraphs, words

NAME = "Jira"

# Jira Cloud now says "work item" for "issue".
_KEY = ("issue key", "work item key", "key")
_ID = ("issue id", "work item id")
_TYPE = ("issue type", "work type")
_PARENT = ("parent key", "parent", "parent id", "custom field epic link", "epic link")


def matches(source: Source) -> bool:
    return bool(table.find_header(source, _is_header))


def read(source: Source) -> None:
    rows: dict[Task, table.Row] = {}
    for row in table.rows(source, _is_header):
        criteria = row.get("custom field acceptance criteria", "acceptance criteria")
        task = Task(
            place=row.place,
            title=row.get("summary"),
            id=row.get(*_KEY, *_ID) or None,
            aliases=tuple(row.all(*_ID)),
            body=paragraphs(("", row.get("description")), ("Acceptance criteria", criteria)),
            skip=_skip(source, row),
            depends_on=row.all("inward issue link blocks", "inward work item link blocks"),
        )
        task.rank(row.get("priority"))
        rows[source.add(task)] = row
    if rows and not {"status", "status category", "resolution"} & row.columns.keys():
        source.warn(str(source.path), "has no Status column, so every issue counts as open.")
    named = {name: task for task, row in rows.items() for name in row.all(*_KEY, *_ID, "epic name")}
    for task, row in rows.items():
        for name in row.all("outward issue link blocks", "outward work item link blocks"):
            if name in named:
                named[name].follows.append(task)
        if parent := next((named[name] for name in row.all(*_PARENT) if name in named), None):
            task.join(parent)
            parent.is_card = words(rows[parent].get(*_TYPE)) != "epic"


def _is_header(columns: set[str]) -> bool:
    return "summary" in columns and not columns.isdisjoint((*_KEY[:2], *_TYPE))


def _skip(source: Source, row: table.Row) -> SkipReason | None:
    """Say why to skip an issue. A status of the team's own invention goes by its category."""
    status, category = row.get("status"), row.get("status category")
    if words(row.get("resolution")) not in ("", "unresolved") or words(category) == "done":
        return "done"
    return source.status(row.place, status if words(status) in STATUSES else category or status)
