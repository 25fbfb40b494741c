"""Kiro's `tasks.md`: numbered tasks and subtasks, in turn or in the waves that the file lists."""

import re
from collections import defaultdict

from msgspec import Struct

from kanproof.plans.openspec import NUMBER, add_numbered, is_numbered
from kanproof.plans.source import Source, convert
from kanproof.plans.tasks import Task, in_turn

NAME = "Kiro"

_WAVES = re.compile(r'```json\s*+(\{\s*+"waves"[^`]*+)```')
_STARTED = ("-", "~")


class _Wave(Struct):
    tasks: list[str | int]


class _Graph(Struct):
    waves: list[_Wave]


def matches(source: Source) -> bool:
    if not is_numbered(source):
        return False
    numbers = {found[2] for title in source.outline.sample if (found := NUMBER.match(title))}
    has_subtasks = any(f"{number}.1" in numbers for number in numbers if "." not in number)
    return has_subtasks or ".kiro" in source.path.absolute().parts or "_Requirements" in source.text


def read(source: Source) -> None:
    items = []
    for item in source.outline.items(NUMBER):
        item.mark = "" if item.mark in _STARTED else item.mark
        if NUMBER.match(item.title):
            items.append(item)
        elif not item.mark:
            source.outline.warn(item.line, "skipped, as it has no number such as 2.1.")
    waves = _waves(source)
    stages: dict[tuple[int, int], list[Task]] = defaultdict(list)
    latest = -1
    for at, task in enumerate(add_numbered(source, items), 1):
        # A task in no wave, such as a checkpoint, follows all that is written above it.
        wave = waves.get(task.id or "")
        latest = latest if wave is None or task.skip == "optional" else max(latest, wave)
        stages[(latest, at) if wave is None else (wave, 0)].append(task)
    in_turn(stages[turn] for turn in sorted(stages))


def _waves(source: Source) -> dict[str, int]:
    if not (found := _WAVES.search(source.text)):
        return {}
    line = source.text.count("\n", 0, found.start(1)) + 1
    graph = convert(f"{source.path}:{line}", source.parse_json(found[1], line), _Graph)
    return {str(task): at for at, wave in enumerate(graph.waves) for task in wave.tasks}
