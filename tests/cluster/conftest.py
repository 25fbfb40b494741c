import tempfile
from pathlib import Path

import pytest

from tests.support.machines import Machines
from tests.support.project import Project, cli
from tests.support.ray_cluster import ADDRESS, Cluster
from tests.support.repos import make_repo


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(hidden=tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """Ray is busy even when idle, so it does not stay for the rest of the session."""
    try:
        return (yield)
    finally:
        is_last = nextitem is None or "cluster" not in nextitem.fixturenames
        if is_last and "cluster" in item.funcargs:
            item.funcargs["cluster"].stop_ray()


@pytest.fixture
def ray_project(cluster, chosen_database, monkeypatch, request):
    """A project whose runs go to the cluster, on a board of its own that has a password."""
    groups = [mark.args for mark in request.node.iter_markers("xdist_group")]
    assert groups == [("ray",)], "or each test process would start a cluster of its own"
    monkeypatch.delenv("KANPROOF_DB", raising=False)
    cluster.mend()
    project = Project(Path(tempfile.mkdtemp(dir=cluster.notes)))
    project.set(db=cluster.postgres.new_board(password=True), engine="ray", ray_address=ADDRESS)
    yield project
    cluster.relay.mend()
    for running in cli("list", "--status", "running", "--json").json:
        cli("cancel", running["id"])
    logs = [log for node in (cluster.head, cluster.far) for log in node.state.glob("*/*/sup*.log")]
    complaints = "".join(log.read_text() for log in logs)
    for log in logs:
        log.unlink()
    assert not complaints


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "shop", {"app.txt": "one\ntwo\nthree\n"})


@pytest.fixture
def machines(repo):
    with Machines(repo) as made:
        yield made
