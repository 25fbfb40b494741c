"""A plan's file while it is read: its text, parsed at most once in each way, and its tasks."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_CARDS
from kanproof.model.plans import Plan, SkipReason
from kanproof.model.text import one_line
from kanproof.plans.outline import Outline
from kanproof.plans.tasks import STATUSES, Task, words

T = TypeVar("T")


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text
        self.plan = Plan(path=str(path.absolute()))
        self.tasks: list[Task] = []
        self._cards = 0

    def add(self, task: Task) -> Task:
        task.title = one_line(task.title)
        if task.is_card and not (task.title or task.skip):
            raise InvalidInput(f"{task.place}: the task has no title. Give it one.")
        self._cards += task.is_card
        if self._cards > PLAN_CARDS:
            raise InvalidInput(
                f"{task.place}: a plan holds at most {PLAN_CARDS:,} cards. Split the file."
            )
        self.tasks.append(task)
        return task

    def warn(self, place: str, complaint: str) -> None:
        self.plan.warnings.append(f"{place}: {complaint}")

    def status(self, place: str, status: str | None) -> SkipReason | None:
        """Why a task with this status is skipped. One that may be finished is never run."""
        if status and words(status) not in STATUSES:
            self.warn(place, f"skipped, as the status '{one_line(status, 40)}' is not known.")
        return STATUSES.get(words(status), "deferred") if status else None

    @cached_property
    def outline(self) -> Outline:
        outline = Outline(self.path, self.text, self.plan.warnings)
        self.plan.title = outline.title
        return outline

    @cached_property
    def is_json(self) -> bool:
        suffix = self.path.suffix.lower()
        return suffix in (".json", ".jsonl") or (suffix != ".md" and self.text.lstrip()[:1] == "{")

    @cached_property
    def json(self) -> dict[str, Any]:
        """The file's object. Empty if the file is of another kind."""
        document = self.parse_json(self.text) if self.is_json else None
        return document if isinstance(document, dict) else {}

    def parse_json(self, text: str, first_line: int = 1) -> Any:
        try:
            return json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            line = first_line + error.lineno - 1
            cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
            cause += ". JSON has no comments, code fences or trailing commas"
        except (RecursionError, ValueError):
            line, cause = first_line, "it is nested too deeply, or a number is too long"
        raise InvalidInput(f"{self.path}:{line}: is not valid JSON: {cause}.")


def convert(place: object, value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"{place}: {error}.") from None
    except UnicodeError:
        raise InvalidInput(f"{place}: holds an escape that is not valid Unicode.") from None
