import pytest

from tests.support.machines import Machines
from tests.support.repos import make_repo


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "shop", {"app.txt": "one\ntwo\nthree\n"})


@pytest.fixture
def machines(repo):
    with Machines(repo) as made:
        yield made
