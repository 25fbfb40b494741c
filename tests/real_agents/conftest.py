import pytest

from tests.support.agent_clis import Machine


@pytest.fixture
def machine():
    with Machine() as machine:
        yield machine
