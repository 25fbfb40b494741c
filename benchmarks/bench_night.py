"""From a plan to verified cards, against a shell script that does the same work in series."""

import json
import subprocess
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.ratios import compare, wall_seconds
from kanproof import api

SCRIPT = Path(__file__).parent / "peers" / "night.sh"
MODULES = 10
MODULE = "def double(number):\n    return 2 * number\n"
TEST = "from {0} import double\n\n\ndef test_double():\n    assert double(2) == 4\n"
PROJECT = {".gitignore": "__pycache__/\n", "pytest.ini": "[pytest]\npythonpath = .\n"}
PROJECT |= {f"part_{n}.py": MODULE for n in range(MODULES)}
PROJECT |= {f"tests/test_part_{n}.py": TEST.format(f"part_{n}") for n in range(MODULES)}
# The workers take no time to think.
ADD_MODULE = 'cp part_0.py "$KANPROOF_TASK.py"'
ADD_TEST = 'sed "s/part_0/$KANPROOF_TASK/" tests/test_part_0.py > "tests/test_$KANPROOF_TASK.py"'
COMMIT = 'git add . && git -c user.name=Lab -c user.email=lab@localhost commit -qm "Add a module"'


class Night(NamedTuple):
    cards: int
    is_chain: bool
    edit: str
    check: str


def measure(lab):
    pytest, code = f"{lab.python} -m pytest -q", f"{ADD_MODULE} && {COMMIT}"
    ways = {
        "checked by `pytest`": (code, pytest, 2),
        "checked by `grep`": (code, "grep -q def part_0.py", None),
        # Kanproof then runs the earlier tests on the new code as well, which the script does not.
        "each adding a test": (f"{ADD_TEST} && {code}", pytest, None),
    }
    shapes = {"10 independent cards": (10, False), "A chain of 3": (3, True)}
    if lab.smoke:
        ways, shapes = {"checked by `grep`": ways["checked by `grep`"]}, {"A chain of 2": (2, True)}
    for way, (edit, check, at_most) in ways.items():
        for name, shape in shapes.items():
            night = Night(*shape, edit, check)
            yield compare(
                f"{name}, {way}, against a script",
                partial(by_kanproof, lab, night),
                partial(by_script, lab, night),
                at_most=at_most,
                rounds=lab.size(3 if at_most else 1),
            )


def set_up(lab, night):
    """A new repository and board, so that the preflight is part of the time."""
    config = lab.repository(
        f"[lanes.editor]\ncommand = {json.dumps(night.edit)}\ncomplete_on_exit = true\n"
        f"[landing]\nchecks = {json.dumps(night.check)}\n",
        PROJECT,
    )
    plan = lab.folder() / "plan.toml"
    with plan.open("w") as file:
        for n in range(night.cards):
            after = [f"c{n - 1}"] if night.is_chain and n else []
            print(f'[[card]]\nkey = "c{n}"\ntitle = "Card {n}"\nafter = {after}', file=file)
    return config, plan


def by_kanproof(lab, night):
    config, plan = set_up(lab, night)
    seconds = timed([lab.kanproof, "run", plan], config.parent, night.cards)
    with api.connect(config=config) as client:
        assert [card["verified"] for card in client.report()["cards"]] == [True] * night.cards
    return seconds


def by_script(lab, night):
    repo = lab.repository("", PROJECT).parent
    argv = ["sh", SCRIPT, lab.folder(), str(night.cards), night.edit, night.check]
    return timed(argv, repo, night.cards)


def timed(argv, repo, cards):
    run = partial(subprocess.run, argv, cwd=repo, capture_output=True, check=True)
    seconds = wall_seconds(run)
    assert len(list(repo.glob("t_*.py"))) == cards
    return seconds
