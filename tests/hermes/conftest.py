import pytest

from tests.support.hermes import Hermes
from tests.support.hermes_homes import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "hermes")


@pytest.fixture(scope="session")
def hermes(tmp_path_factory):
    home = tmp_path_factory.mktemp("hermes")
    for name in ("alice", "bob"):
        (profile := home / ".hermes" / "profiles" / name).mkdir(parents=True)
        (profile / "config.yaml").touch()
    with Hermes(home) as started:
        yield started


@pytest.fixture(scope="session")
def surface(hermes):
    return hermes.surface()
