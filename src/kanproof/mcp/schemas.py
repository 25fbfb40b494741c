"""A tool's input schema, from its operation's request."""

from typing import Any

import msgspec

Schema = dict[str, Any]

BOARD = {"type": "string", "description": "The board's name. Usually left out."}
_TASK = "A card's id. Inside a run it defaults to the run's own card."
_UNLISTED = ("author", "max_len", "request_review", "review_lane", "session_id")
_KEPT = ("type", "description", "enum", "required")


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
    """With no references or unions: null is the same as left out, and one form is enough."""
    plain = {key: schema[key] for key in _KEPT if schema.get(key)}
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
