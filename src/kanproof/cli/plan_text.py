"""A plan as text: what `--dry-run` prints, and its short form."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

from msgspec import structs

from kanproof.model.cards import Draft, PlanEntry
from kanproof.model.plans import Plan
from kanproof.model.text import code_line, count_of, first_few, one_line

_SHORT_FORM_CARDS = 5
_NO_OPTIONS = structs.asdict(Draft(title=""))


def full(plan: Plan, on_board: Mapping[str, str], effects: Sequence[str]) -> str:
    """Every card with its parents and options, in rounds, and then every skipped task."""
    keys = {entry.key for entry in plan.entries}
    lines = []
    for number, entries in enumerate(rounds := _rounds(plan), 1):
        lines.append(f"Round {number}")
        for entry in entries:
            known = f"  (already {on_board[entry.key]})" if entry.key in on_board else ""
            lines += [
                f"  {_name(entry)}{known}",
                *(f"      {fact}" for fact in _facts(entry, keys)),
            ]
    lines += ["Skipped"] if plan.skipped else []
    lines += [f"  {task.reason}: {_name(task.entry)}" for task in plan.skipped]
    return "\n".join([*lines, *effects, "", _summary(plan, rounds), "Nothing was loaded."])


def effects(loaded: Mapping[str, Any], most: int | None = None) -> list[str]:
    """What loading does besides adding cards."""
    lines = [
        f"  {each['effect']}: {each['task_id']}  {one_line(each['title'], 80)} ({each['why']})"
        for each in loaded["changes"]
    ]
    if most and lines[most:]:
        lines[most:] = [f"  and {len(lines) - most} more"]
    specs = first_few(loaded["specs"], most or len(loaded["specs"]), code_line)
    lines = ["Changes to cards on the board", *lines] if lines else []
    return [*lines, f"Workers can read {specs}."] if specs else lines


def short(plan: Plan) -> str:
    rounds = _rounds(plan)
    names = [_name(entry) for each in rounds for entry in each]
    if (more := len(names) - _SHORT_FORM_CARDS) > 0:
        names[_SHORT_FORM_CARDS:] = [f"and {more} more; --dry-run shows them all"]
    return "\n  ".join([_summary(plan, rounds), *names])


def skipped(plan: Plan) -> str:
    """Return a sentence that counts the skipped tasks by reason, or nothing if there are none."""
    counts = Counter(task.reason for task in plan.skipped)
    tally = ", ".join(f"{count} {reason}" for reason, count in counts.items())
    return f" Skipped: {tally}." if tally else ""


def _summary(plan: Plan, rounds: list[list[PlanEntry]]) -> str:
    order = f" in {len(rounds)} rounds" if len(rounds) > 1 else ""
    return f"Read as {plan.format}: {count_of(len(plan.entries), 'card')}{order}.{skipped(plan)}"


def _rounds(plan: Plan) -> list[list[PlanEntry]]:
    """A card's round is one after its latest parent's."""
    parents = {entry.key: entry.draft.parents for entry in plan.entries}
    depth: dict[str, int] = {}
    for key in TopologicalSorter(parents).static_order():
        depth[key] = (
            max(map(depth.__getitem__, parents[key]), default=0) + 1 if key in parents else 0
        )
    rounds = defaultdict(list)
    for entry in sorted(plan.entries, key=lambda each: (depth[each.key], -each.draft.priority)):
        rounds[depth[entry.key]].append(entry)
    return list(rounds.values())


def _name(entry: PlanEntry) -> str:
    title = one_line(entry.draft.title, 100)
    return f"{one_line(entry.id, 40)}  {title}" if entry.id else title


def _facts(entry: PlanEntry, keys: set[str]) -> Iterator[str]:
    if own := [key for key in entry.draft.parents if key in keys]:
        yield f"after: {first_few(own, 20, lambda key: one_line(key, 60))}"
    if others := [one_line(key, 60) for key in entry.draft.parents if key not in keys]:
        yield f"after: {', '.join(others)} (not in this plan, so it must be on the board)"
    for name, value in structs.asdict(entry.draft).items():
        if value != _NO_OPTIONS[name] and name not in ("title", "body", "parents"):
            text = ", ".join(value) if isinstance(value, list) else str(value)
            yield f"{name.replace('_', ' ')}: {code_line(text)}"
