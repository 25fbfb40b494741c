import os
import sys
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support.boards import Harness
from tests.support.project import Project, cli

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

TEST_DB = os.environ.get("KANPROOF_TEST_DB") or "sqlite"


def pytest_configure(config):
    if TEST_DB not in ("sqlite", "postgres"):
        raise pytest.UsageError("KANPROOF_TEST_DB is sqlite or postgres.")
    config.addinivalue_line("markers", "sqlite_only: skipped with KANPROOF_TEST_DB=postgres")


def pytest_collection_modifyitems(items):
    """Slow tests first, so that the quick ones fill the gaps at the end of a parallel run."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    """Pytest's own numbering lists all the earlier folders each time, which are thousands."""
    numbers = count()
    return lambda name: tmp_path_factory.mktemp(f"{name}-{next(numbers)}", numbered=False)


@pytest.fixture(autouse=True)
def scratch_home(new_folder, monkeypatch, tmp_path_factory):
    """No test sees the developer's boards, git settings or working folder."""
    home = new_folder("home")
    (home / ".gitconfig").write_text(
        "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
    )
    for name in list(os.environ):
        if name.startswith(("KANPROOF_", "HERMES_", "XDG_", "OTEL_", "GIT_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("KANPROOF_HOME", str(home / "state"))
    # Sandboxes show tests' scripts and scratch files. Homes, state and repositories stay hidden.
    shown = (tmp_path_factory.getbasetemp(), Path(__file__).parent)
    monkeypatch.setenv("KANPROOF_READABLE", os.pathsep.join(map(str, shown)))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(new_folder("cwd"))
    return home


@pytest.fixture
def few_reruns(monkeypatch):
    """For projects in which nothing is left to chance, so that each rerun ends as the first did."""
    for name in ("_RUNS_TO_PASS", "_NEW_TEST_REPEATS", "STEADY_RUNS"):
        monkeypatch.setattr(f"kanproof.checks.flaky.{name}", 1)


@pytest.fixture(scope="session")
def postgres():
    """One server for all tests. A test that stops it starts it again."""
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def chosen_database(request, scratch_home, monkeypatch):
    """With KANPROOF_TEST_DB=postgres, a test's board is there unless it names another."""
    if TEST_DB == "postgres":
        if request.node.get_closest_marker("sqlite_only"):
            pytest.skip("about SQLite's files")
        monkeypatch.setenv("KANPROOF_DB", request.getfixturevalue("postgres").emptied_board())


@pytest.fixture
def project(scratch_home, new_folder):
    """Afterwards no worker is left running, and no supervisor may have complained."""
    yield Project(new_folder("notes"))
    for running in cli("list", "--status", "running", "--json").json:
        cli("cancel", running["id"])
    complaints = [log.read_text() for log in scratch_home.glob("state/*/*/supervisors.log")]
    assert not "".join(complaints)


@pytest.fixture
def harness(scratch_home):
    with Harness() as opened:
        yield opened
