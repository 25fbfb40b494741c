"""The web server and its routes, which check access, call an operation and send its reply."""

import asyncio
import ipaddress
import re
import socket
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self
from zoneinfo import ZoneInfo

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from kanproof.board.context import Board
from kanproof.board.runs.lanes import READERS_ZONE
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError, NotFound, Refused
from kanproof.web import auth, endpoints
from kanproof.web.auth import Access, Guard, Sessions, Tokens
from kanproof.web.feed import Feed
from kanproof.web.pool import ConnectionPool

STATIC = Path(__file__).with_name("static")

# A page that has just heard of this event needs nothing newer, so all such pages share a reply.
AS_OF_HEADER = "Kanproof-As-Of"
ZONE_HEADER = "Kanproof-Zone"
ACCESS_HEADER = "Kanproof-Access"
_GRACE_SECONDS = 5
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class WebApp:
    def __init__(self, board: Board, sessions: Sessions) -> None:
        self._sessions = sessions
        self._endpoints = endpoints.every()
        self._pool = ConnectionPool(board)
        self.feed = Feed(self._pool)

    def app(self, host_names: Iterable[str]) -> ASGIApp:
        routes = [
            Route("/", self._page),
            Route("/sign-in", self._sessions.sign_in),
            Route("/openapi.json", self._description),
            Route("/api/stream", self._stream),
            *(Route(e.path, partial(self._call, e), methods=[e.method]) for e in self._endpoints),
            Mount("/static", StaticFiles(directory=STATIC)),
        ]
        handlers = dict.fromkeys((KanproofError, HTTPException, OSError), _error_response)
        app = Starlette(routes=routes, exception_handlers=handlers, lifespan=self._lifespan)
        return Guard(app, host_names)

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        reader = asyncio.create_task(self.feed.follow())
        try:
            yield
        finally:
            reader.cancel()
            self._pool.close()

    def _page(self, request: Request) -> Response:
        """It holds nothing of the board, and says how to sign in."""
        status = 200 if self._sessions.is_known(request) else 401
        return HTMLResponse((STATIC / "index.html").read_bytes(), status)

    def _description(self, request: Request) -> Response:
        if not self._sessions.is_known(request):
            self._sessions.access(request)
        return JSONResponse(endpoints.openapi_document(self._endpoints, self._sessions.cookie))

    async def _call(self, endpoint: endpoints.Endpoint, request: Request) -> Response:
        access, name = self._sessions.access(request), endpoint.operation.name
        if access == "read" and not endpoint.operation.reads:
            raise Forbidden(f"This token is read-only, so it cannot use '{name}'.")
        given = await endpoints.read_arguments(request, endpoint)
        zone = request.headers.get(ZONE_HEADER) if endpoint.operation.reads else None
        with suppress(KeyError, ValueError, OSError):  # an unknown one leaves the server's own
            READERS_ZONE.set(None)
            READERS_ZONE.set(ZoneInfo(zone) if zone else None)
        if endpoint.operation.reads and (as_of := request.headers.get(AS_OF_HEADER)):
            key = (name, request.scope["query_string"], as_of, zone)
            reply = await self._pool.share(key, name, given)
        else:
            reply = await self._pool.answer(name, given)
        return Response(reply, headers={ACCESS_HEADER: access}, media_type="application/json")

    async def _stream(self, request: Request) -> Response:
        self._sessions.access(request)
        after = request.headers.get("last-event-id") or request.query_params.get("after")
        if after is not None and not re.fullmatch("[0-9]{1,18}", after):
            raise InvalidInput("To resume, give the id of the last event that you were sent.")
        cursor = await self.feed.start(None if after is None else int(after))
        return StreamingResponse(self.feed.stream(cursor), media_type="text/event-stream")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, KanproofError):
        return auth.error_response(error)
    if not isinstance(error, HTTPException):
        return auth.error_response(KanproofError(f"The server's system refused: {error}."))
    kind = NotFound if error.status_code == 404 else InvalidInput
    advice = f"{error.detail}: /openapi.json lists the paths and their methods."
    response = auth.error_response(kind(advice), error.status_code)
    response.headers.update(error.headers or {})
    return response


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        cause = str(error).partition("] ")[2].partition(" (while")[0] or error
        raise Refused(
            f"Cannot listen on {host}, port {port}: {cause}. "
            "Give another --host or --port; `--port 0` picks a free one. "
            "If `serve` is already running there, `kanproof serve --link` prints its link."
        ) from None


class WebServer:
    """Requests wait from the moment that the socket listens, so its links work at once."""

    def __init__(
        self, board: Board, listener: socket.socket, tokens: Tokens, host_names: Iterable[str] = ()
    ) -> None:
        # asyncio sets this only on sockets of its own making. Without it a reply can wait 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._listener = listener
        self._tokens = tokens
        self._paths = board.paths
        self._published = ExitStack()
        host, port = listener.getsockname()[:2]
        self.is_local = ipaddress.ip_address(host).is_loopback
        host = _LOOPBACK_FOR.get(host, host)
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self._app = WebApp(board, Sessions(tokens, port))
        config = uvicorn.Config(
            self._app.app(host_names),
            log_config=None,
            log_level="error",
            access_log=False,  # it would hold the sign-in link
            lifespan="on",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="web", daemon=True)

    def link(self, access: Access) -> str:
        return f"{self.address}/sign-in?token={self._tokens.of(access)}"

    @property
    def links(self) -> auth.Links:
        return auth.Links(self.link("write"), self.link("read"))

    def __enter__(self) -> Self:
        self._published.enter_context(auth.published(self._paths, self.links))
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._published.close()
        self._loop.call_soon_threadsafe(self._app.feed.close)
        self._server.should_exit = True
        self._thread.join()
        self._loop.close()

    def _serve(self) -> None:
        self._loop.run_until_complete(self._server.serve([self._listener]))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
