import subprocess
import sys

import pytest

from tests.support.project import card, create

COMMANDS = """
import sys
from kanproof.cli.main import main

for command in ("run", "list", "doctor", "gc"):
    main([command])
print([name for name in sys.modules if name.startswith("kanproof.cluster")])
"""


@pytest.mark.slow
@pytest.mark.sqlite_only
def test_a_board_on_one_machine_never_loads_the_cluster(project):
    project.repo(checks={"any": "test ! -e broken"})
    project.lane("builder", "echo work > work.txt; kanproof complete")
    card_id = create()
    done = subprocess.run([sys.executable, "-c", COMMANDS], capture_output=True, text=True)
    assert card(card_id)["verified"], done.stdout + done.stderr
    assert done.stdout.splitlines()[-1] == "[]"


def test_the_dispatcher_does_not_import_ray():
    code = "import sys, kanproof.cluster.engine; sys.exit('ray' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
