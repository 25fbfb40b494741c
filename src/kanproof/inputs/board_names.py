"""The names that a board may take. One is also the name of its folder."""

from kanproof.model.errors import InvalidInput
from kanproof.model.text import one_line


def board_slug(name: str) -> str:
    slug = name.strip().lower()
    plain = slug.isascii() and slug.replace("-", "").replace("_", "").isalnum()
    if not (plain and slug[0].isalnum() and len(slug) <= 64):
        raise InvalidInput(
            f"'{one_line(name, 80)}' cannot name a board. Use up to 64 letters, digits, - and _, "
            "starting with a letter or digit."
        )
    return slug
