"""`kanproof --help`, and `--version`."""

from importlib.metadata import version

from kanproof.cli import verbs
from kanproof.cli.parsing import GLOBAL_OPTIONS

_OPENING = """\
Kanproof runs coding agents on a backlog, and lands only work that passes your checks.

Quick start:
  kanproof demo           see a whole night in a scratch repo; it needs no key
  kanproof run TODO.md    in your repo: work through a task list, then report
  kanproof report         what is verified, and what needs you

Usage: kanproof COMMAND [OPTIONS]    (`kanproof COMMAND --help` for its options)"""


def overview() -> str:
    lines = [_OPENING]
    for heading, modules in verbs.GROUPS.items():
        names = [name for names in modules.values() for name in names]
        lines += ["", f"{heading}:", *(_row(name, verbs.find(name).summary) for name in names)]
    lines += ["", "Options, before or after the command:"]
    for option in GLOBAL_OPTIONS:
        spelling = f"{option.names[0]} {option.options.get('metavar', '')}"
        lines.append(_row(spelling, option.options["help"]))
    return "\n".join([*lines, _row("--version", "print the version")])


def version_line() -> str:
    return f"kanproof {version('kanproof')}"


def _row(name: str, text: str) -> str:
    return f"  {name:<22}  {text.rstrip('.')}"
