"""spec-kit's `tasks.md`: tasks such as `T004` in turn, but for neighbours marked `[P]`."""

import re

from kanproof.plans.markdown import add_item
from kanproof.plans.source import Source
from kanproof.plans.tasks import Task, in_turn

NAME = "spec-kit"

_ID = re.compile(r"[*\[]*(T\d{3,}(?:[a-z]\d?|[.-]\d+|-[A-Z]\b)?)\b[*\]:.]*\s*")
_TAGS = re.compile(r"(?:\**\[(?:P|US\d+[^\]]*)\]\**\s*)*")


def matches(source: Source) -> bool:
    # Checklists with no ids may follow the tasks, and outnumber them.
    first = source.outline.sample[:20]
    return sum(bool(_ID.match(title)) for title in first) >= max(min(len(first) / 2, 3), 1)


def read(source: Source) -> None:
    stages: list[list[Task]] = []
    open_stage = None  # the headings of the last stage, if more tasks may join it
    for item in source.outline.items(_ID):
        if not (found := _ID.match(item.title)):
            if not item.mark:
                source.outline.warn(item.line, "skipped, as it has no id such as T004.")
            continue
        rest = item.title[found.end() :]
        item.title = _TAGS.sub("", rest, count=1)
        tags = rest.removesuffix(item.title)
        task = add_item(source, item, found[1])
        if stories := re.findall(r"US\d+", tags):
            task.context = f"User story: {', '.join(stories)}, in spec.md."
        if "[P]" not in tags or open_stage != task.headings:
            stages.append([])
        stages[-1].append(task)
        open_stage = task.headings if "[P]" in tags else None
    in_turn(stages)
