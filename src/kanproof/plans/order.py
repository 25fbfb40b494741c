"""From tasks and groups to cards: their keys, their parents, and which are left out."""

import re
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter

from kanproof.model.cards import Draft, PlanEntry
from kanproof.model.errors import InvalidInput
from kanproof.model.limits import PLAN_BYTES, format_size
from kanproof.model.plans import SkippedTask
from kanproof.model.text import one_line
from kanproof.plans.source import Source
from kanproof.plans.tasks import Task

# Past this many, one task of a group waits for the others and stands for them all, so that N tasks
# after M need N + M links and not N * M.
_WIDEST_JOIN = 16
_LONGEST_RANGE = 200
_CYCLE_NAMES_SHOWN = 8
_SPLITS = (r"[,;]", r"(?:^| )(?:and|&|\+) ")
_NOTHING = ("", "none", "nothing", "n/a", "-", "—", "no dependencies")

_Node = tuple[Task, bool]  # a task's start (false), which only groups need, or its end (true)


def make_cards(source: Source) -> None:
    """Fill in the plan's entries and skipped tasks."""
    cards = [task for task in source.tasks if task.is_card]
    if sum(len(task.context) for task in cards) > 2 * PLAN_BYTES:
        raise InvalidInput(
            f"{source.path}: the text that its tasks share comes to over "
            f"{format_size(2 * PLAN_BYTES)} when each has a copy. Move it to another file."
        )
    keys = _keys(cards)
    outside = _Names(source).link()
    parents = _parents(_graph(source.tasks))
    position = {task: at for at, task in enumerate(cards)}
    for task in cards:
        after = [keys[each] for each in sorted(parents.get(task, ()), key=position.__getitem__)]
        body = "\n\n".join(filter(None, (task.body, task.context))) or None
        entry = PlanEntry(
            key=keys[task],
            draft=Draft(title=task.title, body=body, parents=after + outside[task], **task.options),
            place=task.place,
            id=task.id if task.id == keys[task] else None,
            headings=task.headings,
            boxes=task.boxes,
            parent_boxes=task.parent_boxes,
        )
        if task.skip:
            source.plan.skipped.append(SkippedTask(entry, task.skip))
        else:
            source.plan.entries.append(entry)


def cycle(place: str, names: list[str]) -> InvalidInput:
    names = [f"'{one_line(name, 40)}'" for name in names]
    if len(names) > _CYCLE_NAMES_SHOWN:
        names[_CYCLE_NAMES_SHOWN - 2 : -1] = [f"{len(names) - _CYCLE_NAMES_SHOWN + 1:,} more"]
    return InvalidInput(
        f"{place}: a cycle, so no card in it could ever start: {' after '.join(names)}. "
        "Remove one of these dependencies, or move the task."
    )


def _keys(cards: list[Task]) -> dict[Task, str]:
    """Give each task a key. Finished ones count too, so ticking one changes no other's key."""
    uses = Counter(name for task in cards for name in {task.id, task.title})
    return {
        task: next(
            (name for name in (task.id, task.title) if name and uses[name] == 1),
            " / ".join(filter(None, (*task.headings, task.id, task.title))),
        )
        for task in cards
    }


class _Names:
    """Finds the tasks that a dependency names, as loosely as people write it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.position = {task: at for at, task in enumerate(source.tasks)}
        self.named: dict[tuple[str, ...], list[Task]] = defaultdict(list)
        if not any(task.depends_on or task.after for task in source.tasks):
            return
        for task in source.tasks:
            others = {_plain(name) for name in (task.title, *task.aliases)}
            ids = {_plain(task.id or "")}
            for kind, names in (("id", ids), ("other", others)):
                for name in names - {""}:
                    self.named[kind, name].append(task)
                    self.named[kind, name, "in", *task.headings].append(task)

    def link(self) -> dict[Task, list[str]]:
        """Add what each task names to its `follows`. Return the names left for the board."""
        outside: dict[Task, list[str]] = defaultdict(list)
        for task in self.source.tasks:
            for text in [] if task.skip else task.after:
                outside[task] += self._follow(task, text)
            for text in [] if task.skip else task.depends_on:
                for name in self._follow(task, text):
                    complaint = f"'{one_line(name, 60)}' is no task of this plan"
                    self.source.warn(task.place, f"{complaint}, so it is not waited for.")
        return outside

    def _follow(self, task: Task, text: str, splits: tuple[str, ...] = _SPLITS) -> list[str]:
        """Return the names in the text that are not found. A title may hold a comma itself."""
        bare = re.sub(r"\([^()]*\)", "", text)
        if found := self._find(task, text) or self._find(task, bare) or self._range(task, bare):
            task.follows += found
        elif splits:
            parts = re.split(splits[0], bare if "(" in text and "," in bare else text)
            return [name for part in parts for name in self._follow(task, part, splits[1:])]
        elif _plain(bare) not in _NOTHING:
            # As in "T012 for its types".
            found = (
                self._find(task, first)
                if re.search(r"\d", first := _plain(bare).split()[0])
                else []
            )
            task.follows += found
            return [] if found else [text.strip(" `\"'")]
        return []

    def _find(self, task: Task, name: str) -> list[Task]:
        for kind in ("id", "other"):
            key = (kind, _plain(name))
            found = self.named.get((*key, "in", *task.headings)) or self.named.get(key, [])
            if len(found) > 1:
                raise InvalidInput(
                    f"{task.place}: '{one_line(name, 60)}' could mean the task at "
                    f"{found[0].place} or the one at {found[1].place}. Rename one."
                )
            if found:
                return found
        return []

    def _range(self, task: Task, text: str) -> list[Task]:
        """Return the tasks in a range such as "T012-T015", or none if the text is not one."""
        ends = re.split(r"(?<=\d) ?(?:-|\u2013|\.\.|to|through) ?", text.strip(), maxsplit=2)
        found = [self.position[end] for name in ends for end in self._find(task, name)]
        if len(found) == len(ends) == 2 and found[1] - found[0] < _LONGEST_RANGE:
            return [each for each in self.source.tasks[found[0] : found[1] + 1] if each.is_card]
        return []


def _plain(name: str) -> str:
    name = " ".join(re.sub(r"[*`\"“”]", "", name).casefold().split()).strip("_'.:[] ")
    return re.sub(r"^(?:tasks? #?|#)(?=\w*\d)", "", name)


def _graph(tasks: list[Task]) -> dict[_Node, list[_Node]]:
    """What each node waits for. A skipped task waits for nothing."""
    graph: dict[_Node, list[_Node]] = defaultdict(list)
    groups = dict.fromkeys(group for task in tasks for group in task.groups)
    for task in dict.fromkeys([*tasks, *groups]):
        graph[task, True] += []
        if task.skip:
            continue
        # Trackers let a parent and its subtask also block each other, which adds nothing.
        before = [
            (other, True)
            for other in task.follows
            if other not in task.groups and task not in other.groups
        ]
        before += [(group, False) for group in task.groups]
        if task in groups:
            graph[task, False], before = before, [(task, False)]
        graph[task, True] += before
        for group in task.groups:
            if not group.skip:
                graph[group, True].append((task, True))
    return graph


def _parents(graph: dict[_Node, list[_Node]]) -> dict[Task, set[Task]]:
    """The open cards that each waits for. One that waits for a task put off is put off too."""
    try:
        nodes = list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        loop = [task for task, is_end in error.args[1][:0:-1] if task.is_card and is_end]
        loop = loop or [task for task, _ in error.args[1][:0:-1]]
        raise cycle(loop[0].place, [task.id or task.title for task in (*loop, loop[0])]) from None
    awaited: set[_Node] = set()  # by a card, however indirectly
    for node in reversed(nodes):
        if node in awaited or (node[0].is_card and node[1]):
            awaited.update(graph.get(node, ()))
    parents: dict[Task, set[Task]] = {}
    turn: dict[Task, int] = {}
    stands_for: dict[_Node, set[Task]] = {}
    put_off: set[_Node] = set()
    for node in nodes:
        task, is_end = node
        before = graph.get(node, ())
        cards = set[Task]().union(*(stands_for[other] for other in before))
        if task.skip in ("optional", "deferred") or not put_off.isdisjoint(before):
            put_off.add(node)
            task.skip, cards = task.skip or "deferred", set()
        elif task.is_card and is_end and not task.skip:
            parents[task], turn[task], cards = cards, len(turn), {task}
        elif node in awaited:
            cards -= set[Task]().union(*(parents[card] & cards for card in cards))
            if len(cards) > _WIDEST_JOIN:
                last = max(cards, key=turn.__getitem__)
                parents[last] |= cards - {last}
                cards = {last}
        stands_for[node] = cards if node in awaited else set()
    return parents
