"""An operation's arguments, from a query string or a body. The operation itself checks them."""

from contextlib import suppress
from functools import cache
from typing import Any, get_origin, get_type_hints

import msgspec
from starlette.requests import ClientDisconnect, Request

from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.model.limits import REQUEST_BYTES, check_size
from kanproof.web.endpoints import Endpoint


async def read(request: Request, endpoint: Endpoint) -> dict[str, Any]:
    if endpoint.reads:
        return from_query(request, endpoint.operation.request)
    arguments = _from_json(await _body(request))
    for name in endpoint.withheld:
        if arguments.get(name) is not None:
            raise Forbidden(f"`{name}` names a file on the server, so HTTP cannot give it.")
    return arguments


def from_query(request: Request, kind: type[msgspec.Struct]) -> dict[str, Any]:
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


async def _body(request: Request) -> bytearray:
    check_size("The request", int(request.headers.get("content-length", 0)), REQUEST_BYTES)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            check_size("The request", len(body), REQUEST_BYTES)
    except ClientDisconnect:
        raise InvalidInput("The request was cut short.") from None
    return body


def _from_json(body: bytearray) -> dict[str, Any]:
    try:
        return msgspec.json.decode(body.decode("utf-8-sig") or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"The body must be a JSON object of arguments ({error}).") from None
