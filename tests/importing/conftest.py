import pytest

from tests.support.hermes_homes import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "hermes")
