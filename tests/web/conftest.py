import pytest

from tests.support.browser import chromium
from tests.support.netns import Network
from tests.support.web import Caller, served


@pytest.fixture
def server(harness):
    with served(harness.person) as running:
        yield running


@pytest.fixture
def api(server):
    return Caller(server.link("write"))


@pytest.fixture(scope="module")
def network():
    with Network() as made:
        yield made


@pytest.fixture(scope="module")
def browser(network, tmp_path_factory):
    with chromium(network, tmp_path_factory.mktemp("chromium")) as launched:
        yield launched
