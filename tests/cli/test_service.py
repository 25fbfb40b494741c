"""The example unit. No systemd runs here, so the test does to the process what one would."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.project import ask, card, create, wait_for

UNIT = Path(__file__).parents[2] / "examples" / "kanproof.service"

pytestmark = pytest.mark.slow


@pytest.fixture
def unit(project, scratch_home):
    """Its settings, in a home that is laid out as it expects."""
    (scratch_home / ".local" / "bin").mkdir(parents=True)
    (scratch_home / ".local/bin/kanproof").symlink_to(Path(sys.executable).with_name("kanproof"))
    (scratch_home / "project").symlink_to(project.folder)
    lines = UNIT.read_text().replace("%h", str(scratch_home)).splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line and line[0] != "#")


def start(unit):
    kept = {name: os.environ[name] for name in ("HOME", "KANPROOF_HOME")}
    env = kept | dict([unit["Environment"].split("=", 1)])
    return subprocess.Popen(shlex.split(unit["ExecStart"]), cwd=unit["WorkingDirectory"], env=env)


def test_systemd_finds_no_fault_in_it(unit, tmp_path):
    done = subprocess.run(
        [require("systemd-analyze"), "--user", "--man=no", "verify", UNIT],
        env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, UNIT.name in done.stderr) == (0, False), done.stderr


def test_a_restart_loses_no_run(project, unit):
    assert unit["KillMode"] == "process"  # so SIGTERM goes to the dispatcher alone
    project.lane("slow", "touch $NOTES/began; await_file go; kanproof complete --summary Done")
    card_id = create("A long job", "--assignee", "slow")

    def serve_until(condition):
        with start(unit) as service:
            try:
                wait_for(condition)
            finally:
                service.terminate()
        assert service.returncode == 0

    serve_until((project.notes / "began").exists)
    child = create("The next job", "--assignee", "slow", "--parent", card_id)
    project.touch("go")
    serve_until(lambda: card(child)["status"] == "done")
    assert [run["outcome"] for run in ask("runs", card_id)] == ["completed"]


def test_a_bad_config_is_not_tried_again(project, unit):
    project.set(max_parallel="many")
    assert start(unit).wait() == int(unit["RestartPreventExitStatus"])
    project.set(max_parallel=1)
