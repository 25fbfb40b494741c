"""The CPU that the commonest commands take, against a Python that does nothing."""

import json
import subprocess
from functools import partial

from benchmarks.ratios import compare, cpu_seconds

CONFIG = """
[lanes.builder]
agent = "claude"

[landing]
base = "main"
checks = { tests = "pytest -q" }
"""


def measure(lab):
    for place, folder in {"no config": lab.folder(), "in a repo with a config": repo(lab)}.items():
        create = [lab.kanproof, "create", "A card"]
        card = json.loads(subprocess.check_output([*create, "--json"], cwd=folder))
        for argv in (create, [lab.kanproof, "show", card["id"]]):
            yield compare(
                f"CPU of `{argv[1]}`, {place}",
                partial(cpu_seconds, argv, folder),
                partial(cpu_seconds, lab.bare_python, folder),
                at_most=7,
                rounds=30,
            )


def repo(lab):
    folder = lab.config(CONFIG).parent
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *words], cwd=folder, check=True)
    return folder
