"""Shell completion. The shell asks this command at each Tab, so the answers cannot go stale."""

import argparse
import os
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress

import argcomplete
from argcomplete.completers import ChoicesCompleter, FilesCompleter

from kanproof import api
from kanproof.board import registry
from kanproof.cli import output, parsing, verbs
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import Argument, arg, verb
from kanproof.model.errors import KanproofError
from kanproof.model.text import one_line
from kanproof.store import cards

Completer = Callable[..., object]

_CARDS_OFFERED = 200


@verb("completion", arg("shell", choices=("bash", "zsh", "fish"), type=str.lower))
def completion(cli: Invocation, args: Namespace) -> None:
    """Print the script that makes Tab complete commands, options, cards and lanes.

    bash and zsh: eval "$(kanproof completion SHELL)". fish: kanproof completion fish | source.
    """
    script = argcomplete.shellcode(["kanproof"], shell=args.shell)
    if cli.json:
        output.say_json({"shell": args.shell, "script": script})
    else:
        print(script)  # it holds a control character, which `say` would drop


def answer_shell() -> None:
    """Write the candidates where the shell's script expects them, and exit."""
    typed = os.environ.get("COMP_LINE", "").split()
    argcomplete.autocomplete(parser_for(typed), default_completer=ChoicesCompleter(()))


def parser_for(typed: list[str]) -> argparse.ArgumentParser:
    """Build a parser of all verbs. Only typed ones get options, since each costs an import."""
    top = argparse.ArgumentParser(prog="kanproof")
    top.add_argument("--version", action="store_true")
    _add(top, parsing.GLOBAL_OPTIONS)
    parsers, groups = {"": top}, {}
    for spelling in sorted({*verbs.MODULES, *verbs.ALIASES}):
        group, _, word = spelling.rpartition(" ")
        if group not in groups:
            groups[group] = parsers[group].add_subparsers()
        parser = parsers[spelling] = groups[group].add_parser(word)
        if set(spelling.split()) <= set(typed):
            found = verbs.find(verbs.ALIASES.get(spelling, spelling).partition(" --")[0])
            is_group = any(name.startswith(f"{spelling} ") for name in verbs.MODULES)
            own = [each for each in found.arguments if not is_group or each.names[0][0] == "-"]
            _add(parser, (*own, *parsing.GLOBAL_OPTIONS))
    return top


def _add(parser: argparse.ArgumentParser, arguments: tuple[Argument, ...]) -> None:
    for argument in arguments:
        action = parser.add_argument(*argument.names, **argument.options)
        # A verb's own default would wipe out a global option that stands before the verb.
        if argument in parsing.GLOBAL_OPTIONS:
            action.default = argparse.SUPPRESS
        placeholder = str(action.metavar or action.dest).upper().split()[0].strip("[]")
        completer = _boards if action.dest in ("board", "slug") else _COMPLETERS.get(placeholder)
        if completer and not action.choices:
            vars(action)["completer"] = completer


def _completer(find: Callable[[str, Namespace], Iterator[tuple[str, str]]]) -> Completer:
    def complete(prefix: str, parsed_args: Namespace, **_: object) -> dict[str, str]:
        given = Namespace(**dict.fromkeys(("config", "db", "board")) | vars(parsed_args))
        with suppress(KanproofError, OSError):  # the command itself will say what is wrong
            return dict(find(prefix, given))
        return {}

    return complete


@_completer
def _cards(prefix: str, args: Namespace) -> Iterator[tuple[str, str]]:
    """Offer cards only from an existing file, so that Tab creates nothing and never waits."""
    config = api.read_config(args.config)
    paths = registry.locate(config, db=args.db, board=args.board, create=False)
    if os.path.isfile(paths.database):
        with api.open_board(config, db=args.db, board=args.board) as board:
            for card_id in cards.ids_starting(board.db, prefix, _CARDS_OFFERED):
                yield card_id, one_line(board.card(card_id).title, 60)


@_completer
def _lanes(prefix: str, args: Namespace) -> Iterator[tuple[str, str]]:
    return ((name, "") for name in api.read_config(args.config).lanes)


@_completer
def _boards(prefix: str, args: Namespace) -> Iterator[tuple[str, str]]:
    return ((name, "") for name in registry.slugs())


# By the placeholder that `--help` shows.
_COMPLETERS: dict[str, Completer] = {
    **dict.fromkeys(("ID", "PARENT", "CHILD"), _cards),
    **dict.fromkeys(("LANE", "ASSIGNEE"), _lanes),
    **dict.fromkeys(("FILE", "DIR", "PATH", "PLAN", "PLACE"), FilesCompleter()),
}
