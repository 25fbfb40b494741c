"""Errors over HTTP: the JSON that `--json` prints, under a fitting status."""

import json

from starlette.responses import Response

from kanproof.model.errors import KanproofError


class Unauthorised(KanproofError):
    code = "unauthorised"


STATUSES = {
    "invalid_input": 400,
    "unauthorised": 401,
    "forbidden": 403,
    "not_found": 404,
    "limit_exceeded": 413,
    "storage_failed": 503,
}
CONFLICT = 409  # any other refusal comes of the state that a card or its repository is in


def respond(error: KanproofError, status: int | None = None) -> Response:
    return Response(
        json.dumps(error.to_json(), default=str),  # it escapes what is not valid UTF-8
        status or STATUSES.get(error.code, CONFLICT),
        {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorised) else None,
        media_type="application/json",
    )
