"""A plan as read from its file, whatever the format."""

from typing import Literal

from msgspec import Struct

from kanproof.model.cards import PlanEntry

# "done" includes cancelled. A task that waits for a deferred one is deferred too.
SkipReason = Literal["done", "optional", "deferred"]


class SkippedTask(Struct, forbid_unknown_fields=True):
    entry: PlanEntry
    reason: SkipReason


class Plan(Struct, kw_only=True, forbid_unknown_fields=True):
    """Entries are in the file's order. A parent with no entry is looked up on the board."""

    path: str  # absolute: the file that was read, or the folder if each task is a file
    format: str = ""
    title: str | None = None
    preamble: str = ""  # what the file says before its first task
    entries: list[PlanEntry] = []
    skipped: list[SkippedTask] = []
    warnings: list[str] = []
