"""The values that a shell script's variables may have, as far as its text tells."""

import re
from collections.abc import Callable, Iterator, Sequence

from kanproof.judge.shell import ASSIGNMENT, INLINE_SCRIPT, Simple

DECLARATIONS = ("export", "local", "readonly", "declare")

_REFERENCE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(?:\[[@*]\])?(?::?[-=]([^{}]*))?\}")
# A script can double a value, or their number, on each line.
_LONGEST_VALUE = 8192
_MOST_VALUES = 1000


class Variables:
    """Any branch may be taken, so a variable keeps every value that it is given."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._values = {str(number): [word] for number, word in enumerate(arguments, 1)}
        self._values["@"] = self._values["*"] = [" ".join(arguments)]

    def values(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def learn(self, command: Simple, glob: Callable[[str], list[str]]) -> None:
        declared = command.words[1:] if command.words and command.words[0] in DECLARATIONS else ()
        for assignment in filter(None, map(ASSIGNMENT.fullmatch, command.assignments + declared)):
            self._add(assignment[1], [" ".join(each) for each in self.expand([assignment[2]])])
        match command.words:
            case ("for", name, "in", *items) | ("read", *items, name):
                words = [word for each in self.expand([*items, *command.fed_by]) for word in each]
                self._add(name, [path for word in words for path in glob(word) or [word]])

    def expand(self, words: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """The words with each variable's first value, then with its second, and so on."""
        references = (each for word in words for each in _REFERENCE.finditer(word))
        for turn in range(max((len(self._choices(each)) for each in references), default=1)):
            expanded: list[str] = []
            for word in words:
                value = self._substitute(word, turn)
                is_script = bool(expanded and INLINE_SCRIPT.fullmatch(expanded[-1]))
                is_split = _REFERENCE.fullmatch(word) and not is_script
                expanded += value.split() if is_split else [value]
            yield tuple(expanded)

    def _substitute(self, word: str, turn: int) -> str:
        def value(reference: re.Match[str]) -> str:
            choices = self._choices(reference)
            return choices[turn % len(choices)]

        return _REFERENCE.sub(value, word)[:_LONGEST_VALUE]

    def _choices(self, reference: re.Match[str]) -> list[str]:
        default = [reference[3]] if reference[3] else []
        return [*self.values(reference[1] or reference[2]), *default] or [reference[0]]

    def _add(self, name: str, values: list[str]) -> None:
        self._values[name] = list(dict.fromkeys([*self.values(name), *values]))[:_MOST_VALUES]
