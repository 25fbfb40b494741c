import tempfile
from pathlib import Path

import pytest

from tests.support.project import Project, cli
from tests.support.ray_cluster import ADDRESS, Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(hidden=tmp_path_factory.getbasetemp()) as started:
        yield started


@pytest.fixture
def ray_project(cluster, chosen_database, monkeypatch):
    """A project whose runs go to the cluster, on a board of its own that has a password."""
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
