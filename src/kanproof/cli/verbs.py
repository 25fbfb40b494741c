"""The table of verbs. A verb's module is imported, and its parser built, only when it is used."""

from argparse import Namespace
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

from msgspec import Struct

if TYPE_CHECKING:
    from kanproof.cli.invocation import Invocation

# By the heading that `--help` gives them, then by module. "boards list" is a verb of two words.
GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "The main job": {
        "run": ("run", "report"),
        "project": ("init", "doctor"),
        "demo": ("demo",),
    },
    "Cards": {
        "cards": (
            "create",
            "load",
            "edit",
            "link",
            "unlink",
            "assign",
            "set-model",
            "comment",
            "attach",
            "attachments",
            "attach-rm",
        ),
        "viewing": ("list", "show", "runs", "context", "diff", "stats"),
        "orchestration": ("decompose", "specify", "swarm"),
        "boards": ("import",),
    },
    "Moving cards": {
        "moves": (
            "claim",
            "heartbeat",
            "complete",
            "block",
            "review",
            "approve",
            "request-review",
            "request-changes",
            "reopen-review",
            "unblock",
            "promote",
            "schedule",
            "reclaim",
            "reassign",
            "cancel",
            "reopen",
            "undo",
            "archive",
        ),
    },
    "Running and watching": {
        "dispatching": (
            "dispatch",
            "daemon",
            "lanes",
            "lanes pause",
            "lanes resume",
            "assignees",
            "serve",
        ),
        "watching": (
            "tail",
            "watch",
            "log",
            "trace",
            "diagnostics",
            "notify-subscribe",
            "notify-list",
            "notify-unsubscribe",
        ),
        "cron": (
            "cron create",
            "cron list",
            "cron update",
            "cron pause",
            "cron resume",
            "cron run",
            "cron remove",
            "cron runs",
            "cron status",
            "cron tick",
            "cron next",
        ),
    },
    "Proof": {
        "receipts": ("receipt", "audit", "key", "deploy", "rate"),
    },
    "Boards": {
        "boards": (
            "boards list",
            "boards create",
            "boards rm",
            "boards switch",
            "boards show",
            "boards rename",
            "boards set-default-workdir",
            "gc",
            "backup",
            "restore",
            "copy-board",
            "adopt-repo",
        ),
        "completion": ("completion",),
    },
    "For agents": {
        "project": ("mcp", "skills"),
        "moves": ("codex-lane",),
    },
}
MODULES = {
    name: module for group in GROUPS.values() for module, names in group.items() for name in names
}
ALIASES = {
    "ls": "list",
    "diag": "diagnostics",
    "lanes list": "lanes",
    "cron": "cron list",
    "cron edit": "cron update",
    "cron add": "cron create",
    "cron rm": "cron remove",
    "cron delete": "cron remove",
    "cron history": "cron runs",
    "boards": "boards list",
    "boards ls": "boards list",
    "boards new": "boards create",
    "boards remove": "boards rm",
    "boards delete": "boards rm --delete",
    "boards use": "boards switch",
    "boards current": "boards show",
}

Handler = Callable[["Invocation", Namespace], int | None]


class Argument(Struct, frozen=True):
    names: tuple[str, ...]
    options: dict[str, Any]


class Verb(Struct, frozen=True):
    """A command. Its handler's docstring is the help; the handler may return an exit status."""

    name: str
    handler: Handler
    arguments: tuple[Argument, ...]

    @property
    def summary(self) -> str:
        return (self.handler.__doc__ or "").partition("\n")[0]


_declared: dict[str, Verb] = {}


def verb(name: str, *arguments: Argument) -> Callable[[Handler], Handler]:
    def declare(handler: Handler) -> Handler:
        _declared[name] = Verb(name, handler, arguments)
        return handler

    return declare


def arg(*names: str, **options: Any) -> Argument:
    """Declare an argument, with the parameters of argparse's `add_argument`."""
    return Argument(names, options)


def flag(name: str, help: str) -> Argument:
    return arg(name, action="store_true", help=help)


def repeated(name: str, dest: str, metavar: str, help: str) -> Argument:
    return arg(name, dest=dest, action="append", metavar=metavar, help=f"{help}; may be repeated")


def find(name: str) -> Verb:
    import_module(f"kanproof.cli.{MODULES[name]}")
    return _declared[name]


CARD = arg("task_id", metavar="ID", help="a card's id, a unique prefix of it, or its plan key")
OWN_CARD = arg(*CARD.names, **CARD.options, nargs="?")
CARDS = arg("ids", metavar="ID", nargs="+")
MORE_CARDS = arg("--ids", nargs="+", default=[], metavar="ID", help="more cards")
REASON = arg("--reason", metavar="TEXT")
