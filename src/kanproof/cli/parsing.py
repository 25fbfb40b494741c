"""Parses the command line into a verb and its arguments."""

import argparse
from functools import partial
from typing import NoReturn

from kanproof.cli import verbs
from kanproof.cli.verbs import Verb, arg, flag
from kanproof.model.errors import InvalidInput
from kanproof.model.text import did_you_mean

GLOBAL_OPTIONS = (
    arg("--config", metavar="FILE", help="kanproof.toml, if it is not in this folder or above"),
    arg("--board", metavar="NAME", help="a named board"),
    arg("--db", metavar="PATH", help="a board's file, or its postgresql:// URL"),
    flag("--json", "print one JSON document"),
)
_TAKE_A_VALUE = ("--config", "--board", "--db")
# Other tools' names for our verbs, for "Did you mean" hints.
_SYNONYMS = {"add": "create", "new": "create", "status": "report", "done": "complete"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidInput(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def split(argv: list[str]) -> tuple[str | None, list[str]]:
    """Return the verb's name and the other words. Global options may stand anywhere."""
    first = _next_word(argv, 0)
    if first is not None and argv[first] == "kanban":  # as in `hermes kanban list`
        return split([*argv[:first], *argv[first + 1 :]])
    if first is None:
        return None, argv
    second = _next_word(argv, first + 1)
    name, used = argv[first], {first}
    if second is not None and (name in ("boards", "cron", "lanes")):
        name, used = f"{name} {argv[second]}", {first, second}
    name, _, implied = verbs.ALIASES.get(name, name).partition(" --")
    if name not in verbs.MODULES:
        _refuse_if_hermes("", argv[: first + 1])
        hint = did_you_mean(_SYNONYMS.get(name, name), verbs.MODULES)
        raise InvalidInput(f"'{name}' is not a command.{hint} See `kanproof --help`.")
    rest = [word for index, word in enumerate(argv) if index not in used]
    return name, [f"--{implied}", *rest] if implied else rest


def parse(verb: Verb, words: list[str]) -> argparse.Namespace:
    try:
        return _parse(verb, words)
    except InvalidInput:
        _refuse_if_hermes(verb.name, words)
        raise


def _refuse_if_hermes(verb: str, words: list[str]) -> None:
    from kanproof.hermes import differences

    differences.refuse_words(verb, words)


def _parse(verb: Verb, words: list[str]) -> argparse.Namespace:
    parser = build(verb)
    args, unknown = parser.parse_known_args(words)
    if unknown:  # the slower way, which lets options stand between a verb's words
        args, unknown = parser.parse_known_intermixed_args(words)
    if unknown:
        known = [name for argument in (*verb.arguments, *GLOBAL_OPTIONS) for name in argument.names]
        hint = did_you_mean(unknown[0].partition("=")[0], known)
        raise InvalidInput(f"'{unknown[0]}' is not understood.{hint} See `{parser.prog} --help`.")
    return args


def build(verb: Verb) -> Parser:
    parser = Parser(
        prog=f"kanproof {verb.name}",
        description=verb.handler.__doc__,
        allow_abbrev=False,  # or a flag added later could break a script that shortened another
        # A fixed width, since measuring the terminal imports more than the rest of argparse.
        formatter_class=partial(argparse.HelpFormatter, width=100, max_help_position=32),
    )
    for argument in (*verb.arguments, *GLOBAL_OPTIONS):
        parser.add_argument(*argument.names, **argument.options)
    return parser


def _next_word(argv: list[str], index: int) -> int | None:
    while index < len(argv):
        if not argv[index].startswith("-"):
            return index
        index += 2 if argv[index] in _TAKE_A_VALUE else 1
    return None
