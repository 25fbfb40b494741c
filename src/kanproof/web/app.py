"""The routes. Each checks who is asking, calls an operation, and sends its reply as it is."""

import asyncio
import mimetypes
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from kanproof.board.context import Board
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, NotFound
from kanproof.web import arguments, endpoints, openapi, refusals
from kanproof.web.clerks import Clerks
from kanproof.web.feed import Feed
from kanproof.web.guard import Guard
from kanproof.web.sessions import Sessions

STATIC = Path(__file__).with_name("static")

# A page that has just heard of this event needs nothing newer, so all such pages share a reply.
AS_OF_HEADER = "Kanproof-As-Of"
ACCESS_HEADER = "Kanproof-Access"


class Site:
    def __init__(self, board: Board, sessions: Sessions) -> None:
        self._sessions = sessions
        self._endpoints = endpoints.every()
        self._clerks = Clerks(board)
        self.feed = Feed(self._clerks)

    def app(self, host_names: Iterable[str]) -> ASGIApp:
        mimetypes.add_type("text/javascript", ".js")  # Windows's registry may say otherwise
        routes = [
            Route("/", self._page),
            Route("/sign-in", self._sessions.sign_in),
            Route("/openapi.json", self._description),
            Route("/api/stream", self._stream),
            *(Route(e.path, partial(self._call, e), methods=[e.method]) for e in self._endpoints),
            Mount("/static", StaticFiles(directory=STATIC)),
        ]
        handlers = dict.fromkeys((KanproofError, HTTPException, OSError), _refuse)
        app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)
        return Guard(app, host_names)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        reader = asyncio.create_task(self.feed.follow())
        try:
            yield
        finally:
            reader.cancel()
            self._clerks.close()

    def _page(self, request: Request) -> Response:
        """It holds nothing of the board, and tells a stranger how to sign in."""
        status = 200 if self._sessions.is_known(request) else 401
        return HTMLResponse((STATIC / "index.html").read_bytes(), status)

    def _description(self, request: Request) -> Response:
        if not self._sessions.is_known(request):
            self._sessions.access(request)
        return JSONResponse(openapi.describe(self._endpoints, self._sessions.cookie))

    async def _call(self, endpoint: endpoints.Endpoint, request: Request) -> Response:
        access, name = self._sessions.access(request), endpoint.operation.name
        if access == "read" and not endpoint.reads:
            raise Forbidden(f"This token is read-only, so it cannot use '{name}'.")
        given = await arguments.read(request, endpoint)
        if endpoint.reads and (as_of := request.headers.get(AS_OF_HEADER)):
            key = (name, request.scope["query_string"], as_of)
            reply = await self._clerks.share(key, name, given)
        else:
            reply = await self._clerks.answer(name, given)
        return Response(reply, headers={ACCESS_HEADER: access}, media_type="application/json")

    async def _stream(self, request: Request) -> Response:
        self._sessions.access(request)
        after = request.headers.get("last-event-id") or request.query_params.get("after")
        if after is not None and not re.fullmatch("[0-9]{1,18}", after):
            raise InvalidInput("To resume, give the id of the last event that you were sent.")
        cursor = await self.feed.start(None if after is None else int(after))
        return StreamingResponse(self.feed.stream(cursor), media_type="text/event-stream")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, KanproofError):
        return refusals.respond(error)
    if not isinstance(error, HTTPException):
        return refusals.respond(KanproofError(f"The server's system refused: {error}."))
    kind = NotFound if error.status_code == 404 else InvalidInput
    advice = f"{error.detail}: /openapi.json lists the paths and their methods."
    response = refusals.respond(kind(advice), error.status_code)
    response.headers.update(error.headers or {})
    return response
