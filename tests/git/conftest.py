import pytest

from tests.support.repos import make_repo


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "project", {"app.txt": "one\n", "notes.txt": "notes\n"})
