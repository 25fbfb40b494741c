"""Plain Markdown task lists, Ralph's `fix_plan.md` among them. Other formats build on this."""

import re
from collections import defaultdict
from functools import lru_cache

from kanproof.model.errors import InvalidInput
from kanproof.model.plans import SkipReason
from kanproof.plans.options import read_body
from kanproof.plans.outline import TICKS, Heading, Item, Outline
from kanproof.plans.source import Source
from kanproof.plans.tasks import Task, in_turn, words

NAME = "Markdown"

_WORK = r"(?: (?:tasks?|items?|work|ideas?|goals?|features?|enhancements?|improvements?|plans?))*"
_SKIPPED_SECTIONS: dict[SkipReason, str] = {
    "done": r"done|completed?|finished|shipped|cancell?ed|won t (?:do|fix)",
    "optional": r"optional|nice to haves?|stretch|future",
    "deferred": r"deferred|postponed|later|some ?day(?: maybe)?|icebox|on hold|out of scope",
}
# How a task that has no box says so.
DONE = re.compile(
    r"✅|✓|✔|^\[[xX]\]|^~~|[(\[](?i:done|completed?)[)\]]|^DONE:|\b(?:DONE|COMPLETED?)$"
)
_REMARK = r"[(\[](optional|deferred)[)\]]"
# Inside a title or after a list, as in "name, bio (optional)", it is not said of the task.
_TITLE_REMARK = re.compile(
    rf"(?i)[*_]*+(?:{_REMARK}|(optional|deferred)[*_]*+:)|[^,]*?{_REMARK}[*_.]*+(?:$|:| [-\u2014])"
)
_CRITERIA = re.compile(r"(?:acceptance|success|exit) criteria|definition of done")
_PRIORITY = re.compile(r"(\w+) priority\b|(?:priority |p(?=\d\b))(\w+)")
_STAGE = r"(?:phase|stage|step|milestone|sprint|wave|part|chunk|week)"
_PHASE = re.compile(
    rf"(?i)\W*+(?:{_STAGE} ?(?P<number>\d{{1,6}}(?:\.\d{{1,6}})*)[a-z]?\b"
    rf"|{_STAGE} (?:[a-z]|[ivx]+|one|two|three|four|five|six|seven|eight|nine|ten)\b"
    r"|(?:\w+ )?phase(?=:|$))"
)
_NUMBERED = re.compile(r"\W*+(?P<number>\d{1,6}(?:\.\d{1,6})+|\d{1,6}(?=[.):]| [-\u2013\u2014]))")
_LABEL = re.compile(r"(?i)\W*+(?:task )?([a-z-]*\d[\w.-]*)")
_TO_DO = re.compile(r"\b(?:to ?dos?|tasks|backlog|fix plan)\b")
_NOT_TASKS = re.compile(r"notes?|links|references|resources|(?:table of )?contents|legend")


def matches(source: Source) -> bool:
    return True


def needs_boxes(source: Source) -> bool:
    """Any document has bullets, so they are tasks only in one that says so and has no box."""
    outline = source.outline
    return bool(outline.sample) or not _TO_DO.search(words(f"{source.path.stem} {outline.title}"))


def is_criteria(heading: Heading) -> bool:
    return bool(_CRITERIA.fullmatch(words(heading.text)))


def read(source: Source) -> None:
    outline, boxed = source.outline, needs_boxes(source)
    members: dict[Heading | None, list[Task]] = defaultdict(list)
    for item in _without_criteria(outline, list(outline.items(boxed=boxed))):
        sections = outline.sections(item.line)
        if not boxed and any(_NOT_TASKS.fullmatch(words(each.text)) for each in sections):
            continue
        if not boxed and DONE.search(item.title):
            item.mark = "x"
        task = add_item(source, item)
        task.boxes = task.boxes if boxed else []
        task.aliases = label.groups() if (label := _LABEL.match(task.title)) else ()
        members[sections[-1] if sections else None].append(task)
    used = {each for last in members if last for each in last.path()}
    for heading in outline.headings if boxed else ():
        below = next(filter(str.strip, outline.lines[heading.line + 1 : heading.line + 3]), "")
        is_list = below.startswith(("- ", "* ")) and heading is not outline.top
        if is_list and heading not in used and words(heading.text) in ("todo", "to do"):
            outline.warn(heading.line, "its items are skipped: others have boxes, and they do not.")
    for tasks in members.values():
        in_turn([task] for task in tasks if _PHASE.match(task.title))
    _order_sections(source, members)


def _without_criteria(outline: Outline, items: list[Item]) -> list[Item]:
    """What must hold once the work is done is no task, unless the file has nothing else."""
    headings = set(filter(is_criteria, outline.headings))
    tasks = [item for item in items if headings.isdisjoint(outline.sections(item.line))]
    if tasks and len(tasks) < len(items):
        for line in sorted(heading.line for heading in headings):
            outline.warn(line, "its items are skipped, as they are criteria and not tasks.")
    return tasks or items


def add_item(source: Source, item: Item, task_id: str | None = None) -> Task:
    """Add the task of an item, with what its mark, its headings and its body say of it."""
    outline = source.outline
    if not source.tasks:
        source.plan.preamble = outline.preamble(item.line)
    headings = [each.text for each in outline.sections(item.line) if each.line != item.line]
    place = outline.place(item.line)
    task = Task(place=place, title=item.title, id=task_id, headings=headings, boxes=[item.line + 1])
    if item.mark in TICKS or re.match(r"~~[^~]*~~(?:\W*$| [-(\u2014])", item.title):
        task.skip = "done"
    elif item.mark:
        task.skip = "deferred"
        source.warn(place, f"skipped, as [{item.mark}] is neither open, [ ], nor ticked, [x].")
    else:
        remark = _remarked(_TITLE_REMARK.match(item.title))
        task.skip = next(filter(None, map(_section_skip, headings)), remark)
    try:
        read_body(task, outline, item.under)
    except InvalidInput:
        if not task.skip:  # a fault in a task that will not run stops nothing
            raise
    for heading in reversed(headings):
        if found := _PRIORITY.match(words(heading)):
            word = found[1] or found[2]
            task.rank(f"p{min(word, '4')}" if word.isdecimal() else word)
    return source.add(task)


@lru_cache(maxsize=16)
def _section_skip(heading: str) -> SkipReason | None:
    if "✓" in heading or "✔" in heading:
        return "done"
    stage = _PHASE.match(heading) or _NUMBERED.match(heading)
    name = words(heading[stage.end() if stage else 0 :].partition("(")[0])
    for reason, pattern in _SKIPPED_SECTIONS.items():
        if re.fullmatch(f"(?:{pattern})(?: (?:{pattern}))?{_WORK}", name):
            return reason
    # spec-kit's template calls tests optional, and they are listed only if they were asked for.
    return None if name.startswith("tests for") else _remarked(re.search(_REMARK, heading, re.I))


def _remarked(found: re.Match[str] | None) -> SkipReason | None:
    if found:
        return "optional" if "".join(found.groups("")).lower() == "optional" else "deferred"
    return None


def _order_sections(source: Source, members: dict[Heading | None, list[Task]]) -> None:
    """Make each section a group. Of those under one heading, the phases go in turn."""
    groups: dict[Heading, Task] = {}
    phases: dict[Heading | None, list[tuple[tuple[int, ...], Task]]] = defaultdict(list)
    for heading in dict.fromkeys(each for last in members if last for each in last.path()):
        group = Task(place=source.outline.place(heading.line), is_card=False)
        # A task that has its section's name is the one that the name means.
        if all(task.title != heading.text for task in members.get(heading, ())):
            group.title = heading.text
        group.groups += [groups[heading.parent]] if heading.parent else []
        groups[heading] = source.add(group)
        for task in members.get(heading, ()):
            task.groups.append(group)
        if stage := _PHASE.match(heading.text) or _NUMBERED.match(heading.text):
            group.aliases = (stage[0],) if stage.re is _PHASE else ()
            number = tuple(map(int, re.findall(r"\d+", stage["number"] or "")))
            phases[heading.parent].append((number, group))
    for siblings in phases.values():
        if len({number for number, _ in siblings if number}) == len(siblings):
            siblings.sort(key=lambda each: each[0])
        in_turn([group] for _, group in siblings)
