"""Whether a plan costs in step with its size: 10,000 cards against 1,000."""

import json
import subprocess
from statistics import median

from benchmarks.ratios import Ratio

AT_MOST = 12
# Start-up is left out of both figures, since it would hide how they grow.
PROGRAM = """
import json, sys, time
import kanproof

def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024

def take_in(plan):
    with kanproof.connect(db=f"{plan}.{time.time_ns()}.db") as board:
        began = time.perf_counter()
        assert len(board.load(plan)["created"]) == len(board.report()["cards"])
        return time.perf_counter() - began

take_in(sys.argv[1])
before = peak_megabytes()
print(json.dumps([take_in(sys.argv[2]), peak_megabytes() - before]))
"""


def measure(lab):
    for name, is_chain in {"A plan of 10,000 cards": False, "A chain 10,000 deep": True}.items():
        tiny, *plans = (write_plan(lab, n, is_chain) for n in (2, lab.size(10_000, 1_000), 1_000))
        rounds = [[cost(lab, tiny, plan) for plan in plans] for _ in range(lab.size(5))]
        for place, (measured, unit) in enumerate({"time": "s", "memory": "MB"}.items()):
            large, small = (median(each[size][place] for each in rounds) for size in (0, 1))
            yield Ratio(f"{name} against 1,000: {measured}", large, small, AT_MOST, unit)


def write_plan(lab, size, is_chain):
    """Children come before their parents, which is the harder order."""
    plan = lab.folder() / "plan.toml"
    with plan.open("w") as file:
        for n in range(size):
            after = [f"c{n + 1}"] if is_chain and n + 1 < size else []
            print(f'[[card]]\nkey = "c{n}"\ntitle = "Card {n}"\nafter = {after}', file=file)
    return plan


def cost(lab, warm_up, plan):
    """The seconds and megabytes that it takes to load the plan and report on it."""
    argv = [lab.python, "-c", PROGRAM, warm_up, plan]
    return json.loads(subprocess.check_output(argv, cwd=plan.parent))
