"""The web server, in a thread beside whoever starts it."""

import asyncio
import ipaddress
import socket
import threading
from collections.abc import Iterable
from typing import Self

import uvicorn

from kanproof.board.context import Board
from kanproof.model.errors import Refused
from kanproof.web.app import Site
from kanproof.web.sessions import Sessions
from kanproof.web.tokens import Access, Tokens

_GRACE_SECONDS = 5
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
        cause = str(error).partition("] ")[2].partition(" (while")[0] or error
        raise Refused(
            f"Cannot listen on {host}, port {port}: {cause}. "
            "Give another --host or --port; `--port 0` picks a free one."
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
        host, port = listener.getsockname()[:2]
        self.is_local = ipaddress.ip_address(host).is_loopback
        host = _LOOPBACK_FOR.get(host, host)
        self.address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        self._site = Site(board, Sessions(tokens, port))
        config = uvicorn.Config(
            self._site.app(host_names),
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

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.call_soon_threadsafe(self._site.feed.close)
        self._server.should_exit = True
        self._thread.join()
        self._loop.close()

    def _serve(self) -> None:
        self._loop.run_until_complete(self._server.serve([self._listener]))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
