"""Which operations are on HTTP, how their arguments are read, and their OpenAPI description."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from typing import Any, get_origin, get_type_hints

import msgspec
from msgspec import Struct
from starlette.requests import ClientDisconnect, Request

from kanproof.board import operations
from kanproof.board.preconditions import Preconditions
from kanproof.board.views import EventView
from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.model.limits import REQUEST_BYTES, check_size
from kanproof.web import auth

# A path on the server's disk means nothing to a caller elsewhere, and is not theirs to choose.
_WRITES_TO_A_PATH = ("backup",)
_PATH_ARGUMENTS = {"load": ("path",)}
_FOR_AGENTS = "board.tools"  # its operations are only for agents' tools
_COMPONENTS = "#/components/schemas/"
_STREAM = (
    "Server-sent events: each one's `data` is an event as JSON, and its `id` a cursor. "
    "To resume, give the last cursor as `after` or in Last-Event-ID. With neither it starts now."
)

Schema = dict[str, Any]


class Endpoint(Struct, frozen=True):
    operation: operations.Operation
    withheld: tuple[str, ...]  # arguments that only the command line may give

    @property
    def path(self) -> str:
        return f"/api/{self.operation.name}"

    @property
    def method(self) -> str:
        return "GET" if self.operation.reads else "POST"

    @property
    def reply(self) -> Any:
        return self.operation.handler.__annotations__["return"]


def every() -> list[Endpoint]:
    """One for each operation that a person may use."""
    names = (name for name, module in operations.NAMES.items() if module != _FOR_AGENTS)
    return [
        Endpoint(found, _PATH_ARGUMENTS.get(found.name, ()))
        for found in map(operations.find, sorted(names))
        if "person" in found.roles and found.name not in _WRITES_TO_A_PATH
    ]


async def read_arguments(request: Request, endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.operation.reads:
        return _from_query(request, endpoint.operation.request)
    arguments = await _from_body(request)
    for name in endpoint.withheld:
        if arguments.get(name) is not None:
            raise Forbidden(f"`{name}` names a file on the server, so HTTP cannot give it.")
    return arguments


def _from_query(request: Request, kind: type[msgspec.Struct]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name in request.query_params:
        wanted, values = _field_types(kind).get(name, str), request.query_params.getlist(name)
        is_list = get_origin(wanted) is list
        if len(values) > 1 and not is_list:
            raise InvalidInput(f"`{name}` takes one value, and was given {len(values)}.")
        arguments[name] = values if is_list else values[0]
        with suppress(msgspec.ValidationError):
            arguments[name] = msgspec.convert(arguments[name], wanted, strict=False)
    return arguments


@cache
def _field_types(kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Without their bounds, so that a number out of range is refused as that, and not as text."""
    return get_type_hints(kind)


async def _from_body(request: Request) -> dict[str, Any]:
    check_size("The request", int(request.headers.get("content-length", 0)), REQUEST_BYTES)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            check_size("The request", len(body), REQUEST_BYTES)
    except ClientDisconnect:
        raise InvalidInput("The request was cut short.") from None
    try:
        return msgspec.json.decode(body.decode("utf-8-sig") or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body must be a JSON object of arguments ({error}).") from None


class Refusal(Struct):
    """`error` says why, and what to do next. `code` is stable. Other keys may hold details."""

    ok: bool
    error: str
    code: str


def openapi_document(endpoints: Sequence[Endpoint], cookie: str) -> Schema:
    types = [kind for each in endpoints for kind in (each.operation.request, each.reply)]
    (refusal, _, *schemas), components = msgspec.json.schema_components(
        [Refusal, EventView, *types], ref_template=_COMPONENTS + "{name}"
    )
    refused = {
        str(status): _response("Refused; see `code`.", refusal)
        for status in sorted({*auth.STATUSES.values(), auth.CONFLICT})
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
    if not endpoint.operation.reads:
        fields |= msgspec.json.schema(Preconditions)["$defs"]["Preconditions"]["properties"]
        body = {"application/json": {"schema": request | {"properties": fields}}}
        return {"requestBody": {"required": bool(request["required"]), "content": body}}
    return {
        "parameters": [
            _parameter(name, _never_null(schema), required=name in request["required"])
            for name, schema in fields.items()
        ]
    }


def _never_null(schema: Schema) -> Schema:
    """In a query string, null is given by leaving the parameter out."""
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
