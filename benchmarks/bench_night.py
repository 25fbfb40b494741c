"""From a plan to verified cards, against a shell script that does the same work in series."""

import json
import subprocess
from functools import partial
from pathlib import Path

from benchmarks.ratios import compare, wall_seconds
from kanproof import api

SCRIPT = Path(__file__).parent / "peers" / "night.sh"
MODULES = 10
MODULE = "def double(number):\n    return 2 * number\n"
TEST = "from {0} import double\n\n\ndef test_double():\n    assert double(2) == 4\n"
PROJECT = {".gitignore": "__pycache__/\n", "pytest.ini": "[pytest]\npythonpath = .\n"}
PROJECT |= {f"part_{n}.py": MODULE for n in range(MODULES)}
PROJECT |= {f"tests/test_part_{n}.py": TEST.format(f"part_{n}") for n in range(MODULES)}
# The worker adds a module and its test, and takes no time to think.
EDIT = (
    'cp part_0.py "$KANPROOF_TASK.py" && '
    'sed "s/part_0/$KANPROOF_TASK/" tests/test_part_0.py > "tests/test_$KANPROOF_TASK.py" && '
    'git add . && git -c user.name=Lab -c user.email=lab@localhost commit -qm "Add $KANPROOF_TASK"'
)


def measure(lab):
    checks = {"pytest": (f"{lab.python} -m pytest -q", 2), "grep": ("grep -q def part_0.py", None)}
    shapes = {
        "10 independent cards": (lab.size(10), False),
        "A chain of 3": (lab.size(3, 2), True),
    }
    for check_name, (check, at_most) in checks.items():
        for shape, (cards, is_chain) in shapes.items():
            yield compare(
                f"{shape} checked by `{check_name}`, against a script",
                partial(by_kanproof, lab, check, cards, is_chain),
                partial(by_script, lab, check, cards),
                at_most=at_most,
                rounds=lab.size(3),
            )


def set_up(lab, check, cards, is_chain):
    """A new repository and board, so that the preflight is part of the time."""
    config = lab.repository(
        f"[lanes.editor]\ncommand = {json.dumps(EDIT)}\ncomplete_on_exit = true\n"
        f"[landing]\nchecks = {json.dumps(check)}\n",
        PROJECT,
    )
    plan = lab.folder() / "plan.toml"
    with plan.open("w") as file:
        for n in range(cards):
            after = [f"c{n - 1}"] if is_chain and n else []
            print(f'[[card]]\nkey = "c{n}"\ntitle = "Card {n}"\nafter = {after}', file=file)
    return config, plan


def by_kanproof(lab, check, cards, is_chain):
    config, plan = set_up(lab, check, cards, is_chain)
    seconds = timed([lab.kanproof, "run", plan], config.parent, cards)
    with api.connect(config=config) as client:
        assert [card["verified"] for card in client.report()["cards"]] == [True] * cards
    return seconds


def by_script(lab, check, cards):
    repo = lab.repository("", PROJECT).parent
    return timed(["sh", SCRIPT, lab.folder(), str(cards), EDIT, check], repo, cards)


def timed(argv, repo, cards):
    run = partial(subprocess.run, argv, cwd=repo, capture_output=True, check=True)
    seconds = wall_seconds(run)
    assert len(list(repo.glob("t_*.py"))) == cards
    return seconds
