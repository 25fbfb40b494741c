"""Task Master's `tasks.json`: tasks and subtasks under a tag, ordered by their dependencies."""

from typing import Any

from msgspec import Struct

from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import CONFIG_BYTES
from kanproof.model.text import first_few, one_line
from kanproof.plans.source import Source, convert
from kanproof.plans.tasks import Task, paragraphs

NAME = "Task Master"


class _Subtask(Struct, rename="camel"):
    id: int | float | str
    title: str
    status: str
    description: str | None = None
    details: str | list[str] | None = None
    test_strategy: str | list[str] | None = None
    acceptance_criteria: str | list[str] | None = None
    priority: str | int | None = None
    dependencies: list[int | float | str] | None = None


class _Task(_Subtask):
    subtasks: list[_Subtask] | None = None


class _Tag(Struct):
    tasks: list[_Task]


def matches(source: Source) -> bool:
    return bool(_tags(source))


def read(source: Source) -> None:
    tags = _tags(source)
    tag = _current_tag(source, tags)
    for name in tags:
        if name != tag:
            complaint = f"only the tag '{one_line(tag, 40)}' is read, not '{one_line(name, 40)}'."
            source.warn(str(source.path), f"{complaint} `task-master use-tag` chooses another.")
    prefix = "" if tag == "master" else f"{tag}/"  # ids are unique only within a tag
    for written in convert(
        f"{source.path}: is not as Task Master writes it", tags[tag], _Tag
    ).tasks:
        task = _add(source, written, prefix, str(written.id))
        own = {str(each.id).rpartition(".")[2]: each for each in written.subtasks or ()}
        for each in written.subtasks or ():
            subtask = _add(source, each, prefix, f"{written.id}.{str(each.id).rpartition('.')[2]}")
            # A bare number is a sibling if there is one, and otherwise a task.
            subtask.depends_on = [
                f"{task.id}.{name}" if own.get(str(name), each) is not each else f"{prefix}{name}"
                for name in each.dependencies or ()
            ]
            subtask.join(task)
            subtask.rank(written.priority)
            task.is_card &= bool(subtask.skip or task.skip)  # what is left, once they are done
            subtask.skip = subtask.skip or task.skip


def _add(source: Source, written: _Subtask, prefix: str, number: str) -> Task:
    place = f"{source.path} (task {one_line(number, 40)})"
    task = Task(
        place=place,
        title=written.title,
        id=prefix + number,
        body=paragraphs(
            ("", written.description),
            ("Details", written.details),
            ("Acceptance criteria", written.acceptance_criteria),
            ("Test strategy", written.test_strategy),
        ),
        skip=source.status(place, written.status),
        depends_on=[f"{prefix}{name}" for name in written.dependencies or ()],
    )
    task.rank(written.priority)
    return source.add(task)


def _tags(source: Source) -> dict[str, Any]:
    """Return the task lists by tag. An old file has no tags, so its list is called `master`."""
    tags = {"master": source.json} if isinstance(source.json.get("tasks"), list) else source.json
    return {name: tag for name, tag in tags.items() if isinstance(tag, dict) and "tasks" in tag}


def _current_tag(source: Source, tags: dict[str, Any]) -> str:
    path = source.path.absolute().parent.parent / "state.json"
    state = Source(path, read_text(path, CONFIG_BYTES)).json if path.is_file() else {}
    for name in (str(state.get("currentTag")), "master", *(tags if len(tags) == 1 else ())):
        if name in tags:
            return name
    raise InvalidInput(
        f"{source.path}: has several tags, and none is `master`: "
        f"{one_line(first_few(list(tags), 5), 200)}. Choose one with `task-master use-tag`."
    )
