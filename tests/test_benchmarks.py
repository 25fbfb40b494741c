"""The cheap benchmarks still run. Nothing here is about how fast."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agent_clis import TOOLS
from tests.support.netns import Network
from tests.support.programs import missing, require_library

ROWS = {"commands": 4, "library": 4, "night": 1, "plans": 4, "serve": 3}


@pytest.mark.slow
@pytest.mark.extra
def test_a_smoke_run_prints_every_row():
    require_library("huey")
    if not (TOOLS / "hermes").exists():
        missing("hermes is not installed: run .ci/install-agents hermes")
    with Network():  # which skips where namespaces are forbidden
        pass

    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", "--smoke", *ROWS],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    _heading, *rows = (line for line in done.stdout.splitlines() if line.startswith("| "))
    assert len(rows) == sum(ROWS.values())
