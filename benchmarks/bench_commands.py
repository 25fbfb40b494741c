"""The CPU that the commonest commands take, against the same commands of `hermes kanban`."""

import json
import subprocess
from functools import partial

from benchmarks.lab import hermes_programs
from benchmarks.ratios import children_seconds, compare, cpu_seconds

CONFIG = """
[lanes.builder]
agent = "claude"

[landing]
base = "main"
checks = { tests = "pytest -q" }
"""


class CommandLine:
    """Both programs take the same words. Each method gives the CPU of one command."""

    def __init__(self, program, folder):
        self._program, self._folder = program, folder
        self._open = []

    def create(self):
        began = children_seconds()
        card = json.loads(self._run("create", "A card", "--workspace", "scratch", "--json"))
        self._open.append(card["id"])
        return children_seconds() - began

    def show(self):
        return self._cpu("show", self._open[0])

    def list(self):
        return self._cpu("list")

    def complete(self):
        return self._cpu("complete", self._open.pop(), "--summary", "Done")

    def statuses(self):
        return {card["status"] for card in json.loads(self._run("list", "--json"))}

    def _run(self, *words):
        return subprocess.check_output([*self._program, *words], cwd=self._folder)

    def _cpu(self, *words):
        return cpu_seconds([*self._program, *words], self._folder)


def measure(lab):
    hermes, folder = hermes_programs() / "hermes", lab.repository(CONFIG).parent
    with lab.offline() as offline:
        ours = CommandLine([*offline, lab.kanproof], folder)
        theirs = CommandLine([*offline, hermes, "kanban"], folder)
        for verb in (CommandLine.create, CommandLine.show, CommandLine.list, CommandLine.complete):
            yield compare(
                f"CPU of `{verb.__name__}`, against Hermes",
                partial(verb, ours),
                partial(verb, theirs),
                at_most=0.25,
                rounds=lab.size(15),
            )
        # Hermes exits 0 even when it fails.
        assert ours.statuses() == theirs.statuses() == {"done"}
