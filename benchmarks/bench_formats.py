"""As `plans`, in each other format: two wide phases where it has them, and otherwise a chain."""

import json

from benchmarks.bench_plans import cost
from benchmarks.ratios import Ratio

AT_MOST = 15  # looser than `plans`, as each is measured once


def measure(lab):
    for name in FORMATS:
        tiny, *plans = (write(lab.folder(), name, n) for n in (4, lab.size(10_000, 1_000), 1_000))
        large, small = (cost(lab, tiny, plan) for plan in plans)
        for at, (measured, unit) in enumerate({"time": "s", "memory": "MB"}.items()):
            title = f"{name}, 10,000 tasks against 1,000: {measured}"
            yield Ratio(title, large[at], small[at], AT_MOST, unit)


def halves(size):
    return enumerate((range(1, size // 2 + 1), range(size // 2 + 1, size + 1)), 1)


def sections(heading, task):
    return lambda size: "".join(
        heading.format(p=p) + "".join(task.format(p=p, n=n) for n in numbers)
        for p, numbers in halves(size)
    )


def lines(header, row):
    """Each row names the one before it."""
    return lambda size: (
        header + "".join(row.format(n=n, before=f"A-{n - 1}" if n else "") for n in range(size))
    )


def ralph(size):
    stories = [{"id": f"US-{n}", "title": f"Card {n}", "priority": n} for n in range(size)]
    return json.dumps({"userStories": stories})


def task_master(size):
    def task(n, **more):
        return {"id": n, "title": f"Card {n}", "status": "pending", **more}

    tasks = [
        task(p, dependencies=[1][: p - 1], subtasks=[*map(task, numbers)])
        for p, numbers in halves(size)
    ]
    return json.dumps({"master": {"tasks": tasks}})


def beads(size):
    def issue(n):
        links = [{"depends_on_id": f"a-{n - 1}", "type": "blocks"}] if n else []
        return json.dumps({"id": f"a-{n}", "title": f"Card {n}", "dependencies": links})

    return "\n".join(map(issue, range(size)))


FILES = {
    "Markdown": ("TODO.md", sections("## Phase {p}\n", "- [ ] Card {n}\n")),
    "spec-kit": ("tasks.md", sections("## Phase {p}\n", "- [ ] T{n:03} [P] Card {n}\n")),
    "Kiro": ("tasks.md", sections("- [ ] {p}. Group\n", "  - [ ] {p}.{n} Card {n}\n")),
    "OpenSpec": ("tasks.md", sections("## {p}. Group\n", "- [ ] {p}.{n} Card {n}\n")),
    "task sections": ("plan.md", sections("", "### Task {n}: Card\n- [ ] Step\n```\nx\n```\n")),
    "Ralph": ("prd.json", ralph),
    "Task Master": ("tasks.json", task_master),
    "beads": ("issues.jsonl", beads),
    "Jira": (
        "a.csv",
        lines(
            "Summary,Issue key,Status,Inward issue link (Blocks)\n", "Card,A-{n},Open,{before}\n"
        ),
    ),
    "Linear": ("a.csv", lines("ID,Team,Title,Status,Blocked by\n", "A-{n},T,Card,Todo,{before}\n")),
}
FORMATS = [*FILES, "Backlog.md"]


def write(folder, plan_format, size):
    """The path of a new plan of `size` cards."""
    if plan_format in FILES:
        name, text = FILES[plan_format]
        (folder / name).write_text(text(size))
        return folder / name
    (tasks := folder / "tasks").mkdir()
    for n in range(size):
        after = f"task-{n - 1}" if n else ""
        front = f"id: task-{n}\ntitle: Card\nstatus: To Do\ndependencies: [{after}]"
        (tasks / f"task-{n} - Card.md").write_text(f"---\n{front}\n---\n")
    return tasks
