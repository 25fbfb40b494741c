"""An operation is declared once: its request, its reply, and who may call it.

The command line, the run's socket and the agent tools are all views of these.
"""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.evidence import tracking
from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.model.lifecycle import DISPATCHER, Roles
from kanproof.model.text import did_you_mean
from kanproof.store.evidence import RulesEdited

# Where each is declared, so that a short command imports only its own.
_MODULES = {
    "board.attachments": ("attach", "attachments", "detach", "download"),
    "board.backups": ("backup",),
    "board.cards.blocking": ("block", "unblock", "promote", "schedule"),
    "board.cards.claiming": ("claim", "heartbeat", "reclaim", "reassign"),
    "board.cards.closing": ("cancel", "archive", "delete", "reopen"),
    "board.cards.creation": ("create",),
    "board.cards.editing": ("edit", "assign", "set_model", "comment", "link", "unlink"),
    "board.cards.loading": ("load",),
    "board.cards.reading": ("show", "runs", "log", "list", "events", "stats"),
    "board.cards.undoing": ("undo", "built_on_by"),
    "board.gates.completion": ("complete",),
    "board.gates.diffs": ("diff", "patches"),
    "board.gates.review": ("review", "approve"),
    "board.pages.card_views": ("dossier",),
    "board.pages.overviews": ("browse", "columns", "inbox", "summary", "night", "graph"),
    "board.planning": ("swarm",),
    "board.ratings": ("rate",),
    "board.runs.turns": ("codex_lane",),
    "board.runs.lane_pauses": ("pause_lane", "resume_lane"),
    "board.runs.lanes": ("lanes",),
    "board.runs.task_prompt": ("context",),
    "board.runs.workspaces": ("gc",),
    "board.subscriptions": ("subscribe", "subscriptions", "unsubscribe"),
    "board.tools": ("tools", "tool_show", "tool_list", "tool_create", "tool_complete"),
    "cron.jobs": ("cronjob", "jobs"),
    "observe.report": ("report",),
}
NAMES = {name: module for module, names in _MODULES.items() for name in names}

AnyHandler = Callable[[Board, Any], Any]
Handler = TypeVar("Handler", bound=AnyHandler)
Parsed = TypeVar("Parsed", bound=Struct)


_ANY_WRITE = ("request_id", "if_version")  # arguments that `preconditions` takes for them all
_BOUNDS = {"<": "under", "<=": "at most", ">": "over", ">=": "at least"}


class Request(Struct, kw_only=True, forbid_unknown_fields=True):
    """The arguments of an operation."""


class CardRequest(Request, kw_only=True):
    task_id: str | None = None


class Reply(Struct, kw_only=True):
    ok: bool = True


class CardReply(Reply, kw_only=True):
    task_id: str
    status: str


class Operation(Struct, frozen=True):
    name: str
    handler: AnyHandler
    roles: Roles
    reads: bool

    @property
    def request(self) -> type[Struct]:
        kind: type[Struct] = self.handler.__annotations__["request"]
        return kind

    @property
    def description(self) -> str:
        return " ".join((self.handler.__doc__ or "").split())


_declared: dict[str, Operation] = {}


def operation(name: str, roles: Roles, *, reads: bool = False) -> Callable[[Handler], Handler]:
    """Declare `handler(board, request)`. Its annotations are the types, its docstring the help.

    One that only `reads` answers GET, and is open to a read-only token.
    """

    def declare(handler: Handler) -> Handler:
        _declared[name] = Operation(name, handler, roles, reads)
        return handler

    return declare


def find(name: str) -> Operation:
    if name not in NAMES:
        raise InvalidInput(f"There is no operation '{name}'.{did_you_mean(name, NAMES)}")
    if name not in _declared:
        import_module(f"kanproof.{NAMES[name]}")
    return _declared[name]


def perform(
    board: Board, name: str, arguments: Mapping[str, Any], handler: AnyHandler | None = None
) -> Any:
    """Check the caller and the arguments, run the operation, and return its typed reply.

    A supervisor passes a `handler` of its own where it must stand in for the declared one.
    """
    declared = find(name)
    if board.actor.role not in declared.roles:
        raise Forbidden(
            f"The {board.actor.role} role may not use '{name}'. "
            "If it needs doing, say so in a comment or in the reason for a block."
        )
    try:
        if not (board.actor.in_run or board.db.in_transaction):  # a run leaves it to the dispatcher
            tracking.follow(board)
        if not declared.reads and (
            asked := {k: arguments[k] for k in _ANY_WRITE if k in arguments}
        ):
            from kanproof.board.preconditions import Preconditions, guarded

            arguments = {key: value for key, value in arguments.items() if key not in asked}
            parse(name, declared.request, arguments)
            board = guarded(board, parse(name, Preconditions, asked), name, arguments)
        return (handler or declared.handler)(board, parse(name, declared.request, arguments))
    except RulesEdited as error:
        from kanproof.board import verdicts

        verdicts.revoke(board.acting_as(DISPATCHER), error.details["task_id"])
        raise
    except OSError as error:
        from kanproof.util.files import explain_os_error

        raise explain_os_error(error) from None


def call(
    board: Board, name: str, arguments: Mapping[str, Any], handler: AnyHandler | None = None
) -> Any:
    """Perform an operation, and return its reply as plain JSON values."""
    return msgspec.to_builtins(perform(board, name, arguments, handler))


def parse(name: str, request: type[Parsed], arguments: Mapping[str, Any]) -> Parsed:
    try:
        return msgspec.convert(arguments, request)
    except UnicodeEncodeError:
        raise InvalidInput(f"An argument of {name} is not valid UTF-8.") from None
    except msgspec.ValidationError as error:
        problem = re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))
        problem = re.sub(
            r"Expected `\w+` ([<>]=?) ", lambda m: f"it must be {_BOUNDS[m[1]]} ", problem
        )
        hint = ""
        if unknown := re.search(r"unknown field `(.*)`", problem):
            hint = did_you_mean(unknown[1], request.__struct_fields__)
        if wrong := re.match(r"(\w+)(?:\[\d+\])?: Invalid enum value (.*)", problem):
            fields = {field.name: field.type for field in msgspec.structs.fields(request)}
            choices = ", ".join(_choices(fields[wrong[1]]))
            problem = f"{wrong[1]}: {wrong[2]} is not one of {choices}"
        raise InvalidInput(
            f"Bad argument for {name.removeprefix('tool_')}: {problem}.{hint}"
        ) from None


def _choices(annotation: object) -> list[str]:
    if get_origin(annotation) is Literal:
        return [str(choice) for choice in get_args(annotation)]
    return [choice for part in get_args(annotation) for choice in _choices(part)]
