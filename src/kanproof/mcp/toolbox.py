"""The board's operations as tools: their schemas, arguments and results. `server` serves them."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from kanproof.api import read_config
from kanproof.board import operations, registry, tools
from kanproof.board.context import Board
from kanproof.board.tools import TOOLS
from kanproof.mcp.aliases import ALIASES
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, NotFound
from kanproof.model.lifecycle import Actor
from kanproof.model.limits import KIB, format_size
from kanproof.model.text import clip, did_you_mean
from kanproof.supervisor.client import RunClient

OWN_AGENT = Actor("agent", "orchestrator")


class Caller(Protocol):
    """How a tool reaches the board."""

    def offered(self) -> list[str]: ...

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any: ...


class InRun(Struct, frozen=True):
    """A worker: the run's supervisor does the work, with the lane's role."""

    client: RunClient
    board: str | None

    def offered(self) -> list[str]:
        return list(self.client.call("tools", {}))

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any:
        if board is not None and board.strip().lower() != (self.board or "").lower():
            raise Forbidden("A run can reach only its own board. Leave `board` out.")
        return self.client.call(operation, arguments)


class OwnAgent(Struct, frozen=True, kw_only=True):
    """A person's own agent. It may run for days, so each call reads the config again."""

    config: Path | None = None
    db: str | None = None
    board: str | None = None

    def offered(self) -> list[str]:
        return tools.offered_to(OWN_AGENT.role, may_fetch=True)

    def call(self, operation: str, arguments: dict[str, Any], board: str | None) -> Any:
        config = read_config(self.config)
        places = registry.locate(config, db=self.db, board=self.board)
        if board is not None and board != places.name:
            places = registry.locate(config, board=board)
        with Board(places, config, OWN_AGENT) as opened:
            return operations.call(opened, operation, arguments)


Schema = dict[str, Any]

BOARD = {"type": "string", "description": "The board's name. Usually left out."}
_TASK = "A card's id. Inside a run it defaults to the run's own card."
_UNLISTED = ("author", "max_len", "request_review", "review_lane", "session_id")
_PORTABLE_KEYS = ("type", "description", "enum", "required")


def input_schema(request: type) -> Schema:
    """Models' APIs each take a different part of JSON Schema, so use only what all take."""
    whole = msgspec.json.schema(request)
    schema = _plain(whole, whole.get("$defs", {}))
    schema.pop("description", None)
    properties = {k: v for k, v in schema["properties"].items() if k not in _UNLISTED}
    if "task_id" in properties:
        properties["task_id"].setdefault("description", _TASK)
    return schema | {"properties": properties | {"board": BOARD}, "additionalProperties": False}


def _plain(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    """Inline references, and keep a union's first form that is not null."""
    plain = {key: schema[key] for key in _PORTABLE_KEYS if schema.get(key)}
    if "$ref" in schema:
        return _plain(definitions[schema["$ref"].rpartition("/")[2]], definitions) | plain
    if "anyOf" in schema:
        first = next(form for form in schema["anyOf"] if form.get("type") != "null")
        return _plain(first, definitions) | plain
    if "enum" in schema:
        plain |= {"type": "string", "enum": [value for value in schema["enum"] if value]}
    if "items" in schema:
        plain["items"] = _plain(schema["items"], definitions)
    if "properties" in schema:
        fields = schema["properties"].items()
        plain["properties"] = {name: _plain(field, definitions) for name, field in fields}
    return plain


_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FROM_JSON: dict[str, Any] = {"integer": int, "number": float, "object": dict, "array": list}
# Some models fill in every argument. Elsewhere, as in a job's `workdir`, a blank clears a value.
_BLANK_IS_ABSENT = ("task_id", "board", "summary", "result", "note", "tenant", "project")
_FROM_VARIABLES = {"kanban_create": {"tenant": "HERMES_TENANT", "session_id": "HERMES_SESSION_ID"}}


def defaults_for(tool: str) -> dict[str, str]:
    """The arguments that Hermes takes from the environment when they are left out."""
    variables = _FROM_VARIABLES.get(tool, {})
    return {name: value for name in variables if (value := os.environ.get(variables[name]))}


def coerce(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Convert arguments that a model wrote as strings. The operation refuses any that are left."""
    fields = schema["properties"]
    return {
        name: _coerced(value, fields[name]) if name in fields else value
        for name, value in arguments.items()
        if not _is_absent(name, value, fields.get(name))
    }


def _is_absent(name: str, value: object, field: Schema | None) -> bool:
    if field is None:
        return name == "wait_for_previous"  # Gemini CLI adds it to every tool, and passes it on
    is_text = field.get("type") == "string" and "enum" not in field
    return value is None or (value == "" and (name in _BLANK_IS_ABSENT or not is_text))


def _coerced(value: object, field: Schema) -> object:
    kind = field.get("type")
    if isinstance(value, str) and (choice := value.strip().lower()) in field.get("enum", ()):
        return choice
    if kind == "boolean" and isinstance(value, str | int):
        return _BOOLEANS.get(str(value).strip().lower(), value)
    if isinstance(value, str) and kind in _FROM_JSON:
        with suppress(msgspec.DecodeError, UnicodeEncodeError, RecursionError):
            return msgspec.json.decode(value, type=_FROM_JSON[kind])
    return [value] if kind == "array" and isinstance(value, str | dict) else value


RESULT_BYTES = 128 * KIB
CUT = f"Long texts and the middle of long lists were cut, to fit {format_size(RESULT_BYTES)}."

# The longest text and the longest list, tried in turn. Texts are cut first.
_CAPS = (
    *((text * KIB, 200) for text in (48, 32, 16, 8, 4)),
    *((2 * KIB, items) for items in (200, 100, 50, 20)),
    (256, 10),
)


def bounded(result: dict[str, Any]) -> str:
    """The result as JSON that fits in a model's context."""
    encoded = msgspec.json.encode(result)
    for text, items in _CAPS:
        if len(encoded) > RESULT_BYTES:
            fields = {key: _shrunk(value, text, items) for key, value in result.items()}
            encoded = msgspec.json.encode(fields | {"cut": CUT})
    if len(encoded) > RESULT_BYTES:  # only deep metadata can get this far
        plain = {k: v for k, v in fields.items() if not isinstance(v, dict | list)}
        encoded = msgspec.json.encode(plain | {"cut": CUT})
    return encoded.decode()


def _shrunk(value: object, text: int, items: int) -> object:
    if isinstance(value, str):
        return clip(value, text)
    if isinstance(value, list):
        kept = value if len(value) <= items else value[: items // 2] + value[-items // 2 :]
        return [_shrunk(item, text, items) for item in kept]
    if isinstance(value, dict):
        fields = list(value.items())[: max(items, 100)]  # records keep every key
        return {clip(key, text): _shrunk(item, text, items) for key, item in fields}
    return value


class Tool(Struct, frozen=True):
    name: str
    description: str
    schema: Schema
    reads: bool


class ToolResult(Struct, frozen=True):
    text: str  # a JSON object
    failed: bool


class Toolbox:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self.tools = {name: _describe(name) for name in caller.offered()}

    def call(self, name: str, arguments: Mapping[str, Any]) -> ToolResult:
        try:
            return ToolResult(bounded(self._perform(name, arguments)), failed=False)
        except KanproofError as error:
            hermes = {"success": False} if name == "cronjob" else {}
            return ToolResult(bounded(error.to_json() | hermes), failed=True)

    def _perform(self, name: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if name in TOOLS and name not in self.tools:
            raise Forbidden(f"Your role may not use {name}. You have {', '.join(self.tools)}.")
        if name not in self.tools:
            raise NotFound(f"There is no tool '{name}'.{did_you_mean(name, self.tools)}")
        coerced = defaults_for(name) | coerce(arguments, self.tools[name].schema)
        board = coerced.pop("board", None)
        if not isinstance(board, str | None):
            raise InvalidInput("`board` is the name of a board. Usually it is left out.")
        if name in ALIASES:
            coerced = operations.parse(name, ALIASES[name], coerced).arguments()
        try:
            result: dict[str, Any] = self._caller.call(TOOLS[name], coerced, board)
        except InvalidInput as error:  # the agent knows the tool, not the operation behind it
            operation = TOOLS[name].removeprefix("tool_")
            message = str(error).replace(f"for {operation}:", f"for {name}:")
            raise InvalidInput(message, **error.details) from None
        return {"ok": True} | result


def _describe(name: str) -> Tool:
    declared = operations.find(TOOLS[name])
    if alias := ALIASES.get(name):
        return Tool(name, str(alias.__doc__), input_schema(alias), declared.reads)
    return Tool(name, declared.description, input_schema(declared.request), declared.reads)
