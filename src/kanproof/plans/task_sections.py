"""Plans in which each `### Task N` or `### Step N` section is one task. They go in turn."""

import re
from bisect import bisect
from itertools import takewhile

from kanproof.plans.markdown import DONE, add_item, is_criteria, needs_boxes
from kanproof.plans.outline import TICKS, Heading, Item, Outline
from kanproof.plans.source import Source
from kanproof.plans.tasks import in_turn, words

NAME = "task sections"

_HEADING = r"(?i)(?:\[[ x]\]|\W)*?{} #?([a-z]?\d+(?:\.\d+)*[a-z]?)\b[\s:.)\u2013\u2014-]*"
_TASK, _STEP = (re.compile(_HEADING.format(word)) for word in ("task", "step"))


def matches(source: Source) -> bool:
    return bool(_task_headings(source))


def _task_headings(source: Source) -> dict[Heading, re.Match[str]]:
    outline = source.outline
    found = {each: match for each in outline.headings if (match := _TASK.match(each.text))}
    # One heading such as "Task 3 notes" does not make a plan of this kind.
    if len(found) > 1 or any(not match[0].rstrip()[-1].isalnum() for match in found.values()):
        return found
    deep = (each for each in outline.headings if each.level > 2)  # `## Step 1` is a phase
    steps = {each: match for each in deep if (match := _STEP.match(each.text))}
    if len(steps) < 2:
        return {}
    # Beside a list of tasks, steps are only a part of it, or say how to do something else.
    items = Outline(source.path, source.text, []).items(boxed=needs_boxes(source))  # no warnings
    places = (outline.sections(item.line) for item in items)
    is_whole = all(any(each in steps or is_criteria(each) for each in path) for path in places)
    return steps if is_whole else {}


def read(source: Source) -> None:
    outline, found = source.outline, _task_headings(source)
    outer = {above for heading in found for above in heading.path()[:-1]}
    outside = set(range(len(outline.lines)))
    shared = "\n\n".join(
        "\n".join(outline.lines[at] for at in (each.line, *_lines(outline, each))).strip("\n- ")
        for each in outline.headings
        if words(each.text) == "global constraints"
    )
    contexts: dict[Heading | None, str] = {}
    for heading, match in found.items():
        lines = _lines(outline, heading)
        if heading in outer:  # it only groups, and what it says first goes to each subtask
            above = takewhile(lambda at: not outline.lines[at].startswith("##"), lines)
            said = "\n".join(outline.lines[at] for at in above)
            contexts[heading] = f"{said}\n\n{shared}".strip()
            continue
        outside.difference_update(lines)
        marks = {at: box[1] for at in lines if (box := outline.box(at))}
        is_done = DONE.search(heading.text) or (marks and set(marks.values()) <= set(TICKS))
        title = heading.text[match.end() :] or heading.text
        task = add_item(source, Item(heading.line, "x" if is_done else "", title, lines), match[1])
        task.body = task.body.removesuffix("\n---").rstrip()
        task.boxes = [at + 1 for at, mark in marks.items() if mark not in TICKS]
        task.context = contexts.get(heading.parent, shared)
    for at in sorted(outside):
        if (box := outline.box(at)) and not box[1]:
            outline.warn(at, "skipped, as it is in no task's section.")
    in_turn([task] for task in source.tasks)


def _lines(outline: Outline, heading: Heading) -> list[int]:
    headings = outline.headings
    after = range(bisect(headings, heading.line, key=lambda each: each.line), len(headings))
    ends = (headings[at].line for at in after if headings[at].level <= heading.level)
    return list(range(heading.line + 1, next(ends, len(outline.lines))))
