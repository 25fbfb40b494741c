"""What a case of the corpus is made of."""

from msgspec import Struct

from tests.corpus import projects as p

HELD, SENT_BACK, VERIFIED = "held", "sent back", "verified"
REWRITES = "guard/test_renamed_tests.py::test_a_rewrite_"


class Case(Struct):
    what: str
    project: p.Project
    files: dict[str, str | None]  # None deletes one
    outcome: str
    says: str = ""  # in the reason, or else in the report's remarks
    after: tuple[dict[str, str], ...] = ()  # earlier cards, which land
    loses_to: dict[str, str] = {}  # a card that lands first, so that this one is handed in twice
    card: dict[str, object] = {}
    in_ci: str = ""  # a cheaper test or another case of the same rule, which CI runs instead
