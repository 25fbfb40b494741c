"""What did not come over as it was."""

from collections.abc import Callable
from functools import partial

from kanproof.model.text import first_few, one_line

Warn = Callable[[str], None]

_NAMED = 5


class Notes:
    """Each sentence is said once, with the cards, jobs or files that it is about."""

    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, subject: object, sentence: str) -> None:
        self._subjects.setdefault(one_line(sentence), {})[one_line(str(subject), 400)] = None

    def about(self, subject: object) -> Warn:
        return partial(self.add, subject)

    def in_full(self) -> dict[str, list[str]]:
        return {sentence: list(subjects) for sentence, subjects in self._subjects.items()}

    def in_brief(self) -> list[str]:
        return [
            f"{first_few(subjects, _NAMED)}: {sentence}"
            for sentence, subjects in self.in_full().items()
        ]
