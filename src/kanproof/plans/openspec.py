"""OpenSpec's `tasks.md`: tasks such as `2.1` under numbered headings, in turn."""

import re

from kanproof.plans.markdown import add_item
from kanproof.plans.outline import Item
from kanproof.plans.source import Source
from kanproof.plans.tasks import Task, in_turn

NAME = "OpenSpec"

# Kiro writes a star after the box of an optional task.
NUMBER = re.compile(r"(\\?\*\s+)?(\d+[a-z]?(?:\.\d+[a-z]?)+|\d+[a-z]?(?=\.))\.?(\*)?\s+")


def matches(source: Source) -> bool:
    if "openspec" in source.path.absolute().parts[-5:-2] and source.path.name == "tasks.md":
        return True
    headings = source.outline.headings
    return is_numbered(source) and any(re.match(r"\d+\. ", each.text) for each in headings)


def read(source: Source) -> None:
    in_turn([task] for task in add_numbered(source, list(source.outline.items(NUMBER))))


def is_numbered(source: Source) -> bool:
    sample = source.outline.sample
    return sum(bool(NUMBER.match(title)) for title in sample) > len(sample) / 2


def add_numbered(source: Source, items: list[Item]) -> list[Task]:
    """Add the items, where `2` only groups `2.1` and `2.2`. Return those that are cards."""
    above: list[Task] = []
    for item in items:
        found = NUMBER.match(item.title)
        item.title = item.title[found.end() if found else 0 :]
        task = add_item(source, item, found[2] if found else None)
        if found and (found[1] or found[3]):
            task.skip = task.skip or "optional"
        while above and not (task.id or "").startswith(f"{above[-1].id}."):
            above.pop()
        for parent in above[-1:]:
            if parent.skip == "done" and not task.skip:
                source.warn(task.place, f"skipped, as it is under a ticked task, {parent.id}.")
            parent.is_card = False
            task.join(parent)
            task.headings = [*parent.headings, parent.title]
            task.parent_boxes = parent.parent_boxes + parent.boxes
            task.options = parent.options | task.options
            task.after += parent.after
            task.skip = task.skip or parent.skip
        above.append(task)
    return [task for task in source.tasks if task.is_card]
