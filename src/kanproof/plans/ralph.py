"""Ralph's `prd.json`: user stories, one at a time by rising priority."""

from math import inf

from msgspec import Struct

from kanproof.plans.source import Source, convert
from kanproof.plans.tasks import PRIORITIES, Task, in_turn, paragraphs, words

NAME = "Ralph"


class _Story(Struct, rename="camel"):
    title: str
    id: str | int | None = None
    description: str | None = None
    acceptance_criteria: list[str] | str | None = None
    notes: list[str] | str | None = None
    priority: float | str | None = None
    passes: bool | None = False
    depends_on: list[str | int] | None = None


class _Prd(Struct, rename="camel"):
    user_stories: list[_Story]
    project: str | None = None
    description: str | None = None


def matches(source: Source) -> bool:
    return "userStories" in source.json


def read(source: Source) -> None:
    prd = convert(source.path, source.json, _Prd)
    source.plan.title, source.plan.preamble = prd.project, prd.description or ""
    turns = {}
    for number, story in enumerate(prd.user_stories, 1):
        task = Task(
            place=f"{source.path} (story {number})",
            title=story.title,
            id=None if story.id is None else str(story.id),
            body=paragraphs(
                ("", story.description),
                ("Acceptance criteria", story.acceptance_criteria),
                ("Notes", story.notes),
            ),
            skip="done" if story.passes else None,
            depends_on=[str(name) for name in story.depends_on or ()],
        )
        turns[source.add(task)] = _turn(story.priority)
    in_turn([task] for task in sorted(turns, key=turns.__getitem__))


def _turn(priority: float | str | None) -> float:
    if not isinstance(priority, str):
        return inf if priority is None else priority
    digits = priority.strip().lstrip("Pp")
    return float(digits) if digits.isdecimal() else 2 - PRIORITIES.get(words(priority), -inf)
