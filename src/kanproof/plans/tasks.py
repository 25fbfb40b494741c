"""What every reader makes of a file: tasks, in the words that trackers share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from kanproof.model.plans import SkipReason

_PRIORITIES = {
    2: "highest, urgent, critical, blocker, p0",
    1: "high, major, p1",
    0: "medium, normal, no priority, none, p2",
    -1: "low, minor, p3",
    -2: "lowest, trivial, p4",
}
_STATUSES: dict[SkipReason | None, str] = {
    None: "open, new, todo, to do, pending, backlog, ready, reopened, selected for development, "
    "not started, unstarted, started, in progress, doing",
    "done": "done, closed, complete, completed, resolved, cancelled, canceled, duplicate, "
    "wont do, won t do, rejected, tombstone",
    # Work in review exists already, and a second worker would only repeat it.
    "deferred": "deferred, blocked, on hold, draft, triage, icebox, pinned, review, in review",
}
PRIORITIES = {word: rank for rank, words in _PRIORITIES.items() for word in words.split(", ")}
STATUSES = {word: skip for skip, words in _STATUSES.items() for word in words.split(", ")}


@dataclass(eq=False, slots=True, kw_only=True)
class Task:
    """A task, or a group of them such as a phase or an epic.

    A member waits for whatever its groups wait for, and a group waits for its members.
    """

    place: str
    title: str = ""
    id: str | None = None
    body: str = ""
    context: str = ""  # the end of the body, which several tasks share
    headings: list[str] = field(default_factory=list)
    boxes: list[int] = field(default_factory=list)
    parent_boxes: list[int] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # fields of Draft
    skip: SkipReason | None = None
    is_card: bool = True  # false if it only groups
    aliases: tuple[str, ...] = ()  # what else other tasks may call it
    depends_on: list[str] = field(default_factory=list)  # names; an unknown one is warned of
    after: list[str] = field(default_factory=list)  # names; an unknown one must be on the board
    follows: list["Task"] = field(default_factory=list)
    groups: list["Task"] = field(default_factory=list)

    def join(self, parent: "Task") -> None:
        """Become a subtask, which is told what its parent says."""
        self.groups.append(parent)
        self.headings = self.headings or [parent.title]
        self.context = parent.body

    def rank(self, priority: object) -> None:
        if word := PRIORITIES.get(words(priority)):
            self.options.setdefault("priority", word)


def in_turn(stages: Iterable[list[Task]]) -> None:
    """Make the tasks of each stage wait for those of the stages before it."""
    previous: list[Task] = []
    for stage in filter(None, stages):
        group = Task(place=stage[0].place, is_card=False, follows=previous)
        for task in stage:
            task.groups.append(group)
        previous = [group]


def words(text: object) -> str:
    """Lower case and without punctuation, so that `In-Progress` is `in progress`."""
    return " ".join(re.findall(r"[^\W_]+", normalize("NFKC", str(text or "")).casefold()))


def paragraphs(*parts: tuple[str, str | list[str] | None]) -> str:
    """A body made of labelled fields. Empty ones are left out."""
    found = []
    for label, value in parts:
        text = "\n".join(f"- {item}" for item in value) if isinstance(value, list) else value
        if text and text.strip():
            found.append(f"{label}:\n{text.strip()}" if label else text.strip())
    return "\n\n".join(found)
