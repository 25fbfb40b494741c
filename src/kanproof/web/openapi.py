"""The API's description, from the types of the operations."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from kanproof.board.views import EventView
from kanproof.web import refusals
from kanproof.web.endpoints import Endpoint

Schema = dict[str, Any]

_COMPONENTS = "#/components/schemas/"
_STREAM = (
    "Server-sent events: each one's `data` is an event as JSON, and its `id` a cursor. "
    "To resume, give the last cursor as `after` or in Last-Event-ID. With neither it starts now."
)


class Refusal(Struct):
    """`error` says why, and what to do next. `code` is stable. Other keys may hold details."""

    ok: bool
    error: str
    code: str


def describe(endpoints: Sequence[Endpoint], cookie: str) -> Schema:
    types = [kind for each in endpoints for kind in (each.operation.request, each.reply)]
    (refusal, _, *schemas), components = msgspec.json.schema_components(
        [Refusal, EventView, *types], ref_template=_COMPONENTS + "{name}"
    )
    refused = {
        str(status): _response("Refused; see `code`.", refusal)
        for status in sorted({*refusals.STATUSES.values(), refusals.CONFLICT})
    }
    paths = {
        endpoint.path: {
            endpoint.method.lower(): {
                "operationId": endpoint.operation.name,
                "description": endpoint.operation.description,
                **_inputs(endpoint, components[request["$ref"].removeprefix(_COMPONENTS)]),
                "responses": {"200": _response("Done.", reply), **refused},
            }
        }
        for endpoint, request, reply in zip(endpoints, schemas[::2], schemas[1::2], strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Kanproof", "version": version("kanproof")},
        "security": [{"token": []}, {"cookie": []}],
        "paths": paths | {"/api/stream": {"get": _stream(refused)}},
        "components": {
            "schemas": components,
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer"},
                "cookie": {"type": "apiKey", "in": "cookie", "name": cookie},
            },
        },
    }


def _inputs(endpoint: Endpoint, request: Schema) -> Schema:
    fields = {k: v for k, v in request["properties"].items() if k not in endpoint.withheld}
    if not endpoint.reads:
        body = {"application/json": {"schema": request | {"properties": fields}}}
        return {"requestBody": {"required": bool(request["required"]), "content": body}}
    return {
        "parameters": [
            _parameter(name, _never_null(schema), required=name in request["required"])
            for name, schema in fields.items()
        ]
    }


def _never_null(schema: Schema) -> Schema:
    """In a query string, null is said by leaving the parameter out."""
    forms = [form for form in schema.get("anyOf", [schema]) if form.get("type") != "null"]
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def _parameter(name: str, schema: Schema, *, required: bool) -> Schema:
    return {"name": name, "in": "query", "required": required, "schema": schema}


def _response(description: str, schema: Schema, media: str = "application/json") -> Schema:
    return {"description": description, "content": {media: {"schema": schema}}}


def _stream(refused: Schema) -> Schema:
    events = _response("EventView after EventView.", {"type": "string"}, "text/event-stream")
    return {
        "operationId": "stream",
        "description": _STREAM,
        "parameters": [_parameter("after", {"type": "integer", "minimum": 0}, required=False)],
        "responses": {"200": events, **refused},
    }
