"""Models often spell an argument as a string. Take what they plainly mean."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec

from kanproof.mcp.schemas import Schema

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FROM_JSON: dict[str, Any] = {"integer": int, "number": float, "object": dict, "array": list}
# Some models fill in every argument. Elsewhere, as in a job's `workdir`, a blank clears a value.
_BLANK_IS_UNSAID = ("task_id", "board", "summary", "result", "note", "tenant", "project")
_FROM_VARIABLES = {"kanban_create": {"tenant": "HERMES_TENANT", "session_id": "HERMES_SESSION_ID"}}


def defaults_for(tool: str) -> dict[str, str]:
    """The arguments that Hermes takes from the environment when they are left out."""
    variables = _FROM_VARIABLES.get(tool, {})
    return {name: value for name in variables if (value := os.environ.get(variables[name]))}


def mend(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """What cannot be mended is left as it is, for the operation to refuse."""
    fields = schema["properties"]
    return {
        name: _mended(value, fields[name]) if name in fields else value
        for name, value in arguments.items()
        if not _left_out(name, value, fields.get(name))
    }


def _left_out(name: str, value: object, field: Schema | None) -> bool:
    if field is None:
        return name == "wait_for_previous"  # Gemini CLI adds it to every tool, and passes it on
    is_text = field.get("type") == "string" and "enum" not in field
    return value is None or (value == "" and (name in _BLANK_IS_UNSAID or not is_text))


def _mended(value: object, field: Schema) -> object:
    kind = field.get("type")
    if isinstance(value, str) and (choice := value.strip().lower()) in field.get("enum", ()):
        return choice
    if kind == "boolean" and isinstance(value, str | int):
        return _BOOLEANS.get(str(value).strip().lower(), value)
    if isinstance(value, str) and kind in _FROM_JSON:
        with suppress(msgspec.DecodeError, UnicodeEncodeError, RecursionError):
            return msgspec.json.decode(value, type=_FROM_JSON[kind])
    return [value] if kind == "array" and isinstance(value, str | dict) else value
