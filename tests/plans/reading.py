"""Reading a plan from text, and looking at its order."""

from graphlib import TopologicalSorter

from kanproof.plans.formats import read_plan


def read(folder, text, name="TODO.md"):
    (folder / name).write_text(text)
    return read_plan(folder / name)


def parents(plan):
    return {entry.key: entry.draft.parents for entry in plan.entries}


def skipped(plan):
    return {task.entry.key: task.reason for task in plan.skipped}


def ancestors(plan):
    direct, found = parents(plan), {}
    for key in TopologicalSorter(direct).static_order():
        found[key] = set(direct[key]).union(*(found[parent] for parent in direct[key]))
    return found
