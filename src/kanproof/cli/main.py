"""Runs one command, and turns any error into a message and an exit status."""

import os
import sys
from collections.abc import Sequence

from kanproof.cli import output, parsing, verbs
from kanproof.cli.invocation import Invocation
from kanproof.model.errors import InvalidInput, KanproofError


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        return _run(words)
    except KanproofError as error:
        return _fail(error, words)
    except BrokenPipeError:
        _discard_stdout()
        return 0
    except OSError as error:
        from kanproof.util.files import explain_os_error

        return _fail(explain_os_error(error), words)
    except KeyboardInterrupt:
        return output.INTERRUPTED


def _fail(error: KanproofError, words: list[str]) -> int:
    try:
        return output.fail(error, as_json="--json" in words)
    except BrokenPipeError:
        _discard_stdout()
        return error.exit_status


def _discard_stdout() -> None:
    """Keep Python's last flush from failing once a reader such as `head` has closed the pipe."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(words: list[str]) -> int:
    if "_ARGCOMPLETE" in os.environ:  # a shell is asking what to offer for Tab
        from kanproof.cli import completion

        completion.answer_shell()
    for word in words:
        if not word.isascii() and word != os.fsencode(word).decode(errors="replace"):
            raise InvalidInput(f"The argument {word[:40]!a} is not valid UTF-8.")
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    name, rest = parsing.split(words)
    if name is None:
        output.say(_version_line() if "--version" in rest else _overview())
        return 0
    verb = verbs.find(name)
    args = parsing.parse(verb, rest)
    with Invocation(name, args) as cli:
        if not cli.run:
            cli.warn_all(_unread_variables())
        return verb.handler(cli, args) or 0


def _unread_variables() -> list[str]:
    names = [name for name in os.environ if name.startswith(("HERMES_KANBAN_", "HERMES_BIN"))]
    if not names:
        return []
    from kanproof.hermes import differences

    return list(differences.unread_variables(names))


_OPENING = """\
Kanproof runs coding agents on a backlog, and lands only work that passes your checks.

Quick start:
  kanproof demo           see a whole night in a scratch repo; it needs no key
  kanproof run TODO.md    in your repo: work through a task list, then report
  kanproof report         what is verified, and what needs you

Usage: kanproof COMMAND [OPTIONS]    (`kanproof COMMAND --help` for its options)"""


def _overview() -> str:
    lines = [_OPENING]
    for heading, modules in verbs.GROUPS.items():
        names = [name for names in modules.values() for name in names]
        lines += ["", f"{heading}:", *(_row(name, verbs.find(name).summary) for name in names)]
    lines += ["", "Options, before or after the command:"]
    for option in parsing.GLOBAL_OPTIONS:
        spelling = f"{option.names[0]} {option.options.get('metavar', '')}"
        lines.append(_row(spelling, option.options["help"]))
    return "\n".join([*lines, _row("--version", "print the version")])


def _version_line() -> str:
    from importlib.metadata import version

    return f"kanproof {version('kanproof')}"


def _row(name: str, text: str) -> str:
    return f"  {name:<22}  {text.rstrip('.')}"
