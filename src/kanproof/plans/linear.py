"""Linear's CSV export."""

from kanproof.plans import table
from kanproof.plans.source import Source
from kanproof.plans.tasks import STATUSES, Task, words

NAME = "Linear"


def matches(source: Source) -> bool:
    return bool(table.find_header(source, _is_header))


def read(source: Source) -> None:
    parents: dict[Task, str] = {}
    for row in table.rows(source, _is_header):
        task = Task(
            place=row.place,
            title=row.get("title"),
            id=row.get("id") or None,
            body=row.get("description"),
            depends_on=row.all("blocked by"),
        )
        # Each team names its own statuses, but every one that ends an issue sets a date.
        if row.get("completed", "canceled", "archived"):
            task.skip = "done"
        elif words(row.get("status")) in STATUSES or "completed" not in row.columns:
            task.skip = source.status(row.place, row.get("status"))
        task.rank(row.get("priority"))
        parents[source.add(task)] = row.get("parent issue")
    by_id = {task.id: task for task in parents}
    for task, name in parents.items():
        if name in by_id:
            task.join(by_id[name])


def _is_header(columns: set[str]) -> bool:
    is_linear = not columns.isdisjoint(("team", "cycle name", "parent issue", "canceled"))
    return is_linear and {"id", "title", "status"} <= columns
