import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.boards import Stage
from tests.support.project import Project, cli

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch_home(tmp_path_factory, monkeypatch):
    """No test sees the developer's boards, git settings or working folder."""
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
    )
    for name in list(os.environ):
        if name.startswith(("KANPROOF_", "HERMES_", "XDG_", "OTEL_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KANPROOF_HOME", str(home / "state"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    return home


@pytest.fixture
def project(scratch_home, tmp_path_factory):
    """Afterwards no worker is left running, and no supervisor may have complained."""
    yield Project(tmp_path_factory.mktemp("notes"))
    for running in cli("list", "--status", "running", "--json").json:
        cli("cancel", running["id"])
    complaints = [log.read_text() for log in scratch_home.glob("state/*/*/supervisors.log")]
    assert not "".join(complaints)


@pytest.fixture
def stage(scratch_home):
    with Stage() as opened:
        yield opened
