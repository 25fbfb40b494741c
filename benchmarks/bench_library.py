"""Creating, and claiming and completing, through the Python API: against huey and Hermes."""

import subprocess
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks.lab import hermes_programs
from benchmarks.ratios import Ratio, in_turn

SCRIPT = Path(__file__).parent / "peers" / "libraries.py"
DURABLE = ["wal", "2"]  # synchronous = FULL: each commit is on the disk before it returns
BATCH = 25
# What each is called, and the most that it may take of huey's time and of Hermes's.
ACTIONS = {"create": ("Create", 1, None), "work": ("Claim and complete", 1, 0.667)}


def measure(lab):
    pythons = {"Kanproof": lab.python, "huey": lab.python, "Hermes": hermes_programs() / "python"}
    with lab.offline() as offline, ExitStack() as stack:
        queues = [
            stack.enter_context(started([*offline, python, SCRIPT, name], lab.folder()))
            for name, python in pythons.items()
        ]
        for action, (name, of_huey, of_hermes) in ACTIONS.items():
            batches = (partial(batch, queue, action) for queue in queues)
            ours, huey, hermes = in_turn(*batches, rounds=lab.size(80))
            yield Ratio(f"{name}, against huey", ours, huey, of_huey)
            yield Ratio(f"{name}, against Hermes", ours, hermes, of_hermes)


@contextmanager
def started(argv, folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*argv, folder / "queue.db"], cwd=folder, **pipes) as queue:
        if (durability := queue.stdout.readline().split()) != DURABLE:
            raise RuntimeError(f"{argv[-1]} has the PRAGMAs {durability}, not {DURABLE}.")
        yield queue


def batch(queue, action):
    print(action, BATCH, file=queue.stdin, flush=True)
    return float(queue.stdout.readline())
