import pytest

from kanproof.config.values import read_text
from kanproof.model.errors import InvalidInput


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("todo.md", r"Did you mean '.*/TODO\.md'\?"),
        ("plan.md", "Check the path"),
        ("docs/todo.md", "Check the path"),
    ],
)
def test_a_name_in_the_wrong_case_draws_the_right_one(tmp_path, typed, advice):
    (tmp_path / "TODO.md").touch()

    with pytest.raises(InvalidInput, match=advice):
        read_text(tmp_path / typed, 100)
