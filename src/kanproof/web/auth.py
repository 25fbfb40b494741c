"""Access to the web board: tokens, sign-in, the checks on every request, and error replies.

A browser sends a host's cookies to every port of it, and a worker can listen on one. So a browser's
cookie is only half of its credential. The other half is a key that the page keeps in storage, which
is private to the port, and sends in a header.
"""

import hmac
import ipaddress
import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kanproof.model.errors import Forbidden, KanproofError
from kanproof.process.locks import Lock, is_held
from kanproof.util.files import atomic_write
from kanproof.util.paths import BoardPaths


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
CONFLICT = 409  # any other refusal is due to the state of a card or its repository


def error_response(error: KanproofError, status: int | None = None) -> Response:
    return Response(
        json.dumps(error.to_json(), default=str),  # it escapes what is not valid UTF-8
        status or STATUSES.get(error.code, CONFLICT),
        {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorised) else None,
        media_type="application/json",
    )


_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # no string can become markup
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    """Refuses foreign hosts and origins, and adds security headers to every reply."""

    def __init__(self, app: ASGIApp, host_names: Iterable[str]) -> None:
        self._app = app
        self._names = {"localhost", *(name.lower() for name in host_names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                is_static = scope["path"].startswith("/static/")
                headers["Cache-Control"] = "no-cache" if is_static else "no-store"
            await send(message)

        refusal = self._refusal(Headers(scope=scope))
        app = error_response(Forbidden(refusal)) if refusal else self._app
        return await app(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> str | None:
        host = headers.get("host", "").lower()
        if not self._is_allowed(re.sub(r":\d+$", "", host).strip("[]")):
            return "This server does not go by that name. `serve --allow-host NAME` adds one."
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return "Requests from other sites, or from other ports, are refused."
        return None

    def _is_allowed(self, name: str) -> bool:
        """Another site can point a name of its own at this server, but never a bare address."""
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return name in self._names
        return True


Access = Literal["write", "read"]
Form = Literal["token", "cookie", "key"]  # a cookie and a key are a browser's two halves


def token_file(places: BoardPaths) -> Path:
    """It is in the state folder, which the sandbox hides."""
    return Path(places.state, "web-token")


class Tokens:
    """All come from one that lasts only as long as its server.

    Pages and scripts go on calling a port after its server has stopped, and a worker may be what
    listens there by then. What it is sent must open nothing. So make these once the port is ours.
    """

    def __init__(self, places: BoardPaths) -> None:
        self._secret = secrets.token_urlsafe(32)
        path = token_file(places)
        path.touch(mode=0o600)
        path.chmod(0o600)
        atomic_write(path, f"{self._secret}\n".encode())

    def of(self, access: Access, form: Form = "token") -> str:
        if (access, form) == ("write", "token"):
            return self._secret
        return hmac.new(self._secret.encode(), f"{access} {form}".encode(), "sha256").hexdigest()

    def access_for(self, given: str | None, form: Form = "token") -> Access | None:
        offered = (given or "").encode(errors="replace")
        for access in ("write", "read"):
            if hmac.compare_digest(offered, self.of(access, form).encode()):
                return access
        return None


class Links(NamedTuple):
    link: str
    read_only_link: str


@contextmanager
def published(places: BoardPaths, links: Links) -> Iterator[None]:
    """Keep a server's links beside its token. The lock shows that the server still lives."""
    path = Path(places.state, f"web-links-{secrets.token_hex(4)}")
    with Lock.acquire(path):
        path.write_text(" ".join(links))
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_servers(places: BoardPaths) -> list[Links]:
    held = (path.read_text() for path in Path(places.state).glob("web-links-*") if is_held(path))
    return [Links(*text.split()) for text in held if text]


KEY_HEADER = "Kanproof-Key"
_COOKIE_SECONDS = 30 * 86400
_HOW_TO_SIGN_IN = (
    "Open the link that `kanproof serve --link` prints, or send its token as a bearer token."
)


class Sessions:
    def __init__(self, tokens: Tokens, port: int) -> None:
        self._tokens = tokens
        self.cookie = f"kanproof_{port}"  # so that two servers on one host do not share a cookie

    def sign_in(self, request: Request) -> Response:
        """Exchange the link's token for a cookie, and redirect so that the token leaves the URL."""
        access = self._tokens.access_for(request.query_params.get("token"))
        is_browser = "text/html" in request.headers.get("accept", "")
        if access is None and is_browser:
            return RedirectResponse("/", 303)  # which says how to sign in
        if access is None:
            raise Unauthorised(f"That is not this board's token. {_HOW_TO_SIGN_IN}")
        to = f"/#key={self._tokens.of(access, 'key')}" if is_browser else "/"
        response = RedirectResponse(to, 303)
        response.set_cookie(
            self._cookie_for(access) if is_browser else self.cookie,
            self._tokens.of(access, "cookie" if is_browser else "token"),
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="strict",
        )
        return response

    def access(self, request: Request) -> Access:
        if found := self._token_access(request):
            return found
        found = self._tokens.access_for(request.headers.get(KEY_HEADER), "key")
        if found and self._has_cookie(request, found):
            return found
        raise Unauthorised(f"This needs a token. {_HOW_TO_SIGN_IN}")

    def is_known(self, request: Request) -> bool:
        """Enough for what holds nothing of the board: the empty page, and the API's description."""
        has_cookie = self._has_cookie(request, "write") or self._has_cookie(request, "read")
        return has_cookie or bool(self._token_access(request))

    def _token_access(self, request: Request) -> Access | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        given = token.strip() if is_bearer else request.cookies.get(self.cookie)
        return self._tokens.access_for(given)

    def _has_cookie(self, request: Request, access: Access) -> bool:
        given = request.cookies.get(self._cookie_for(access))
        return self._tokens.access_for(given, "cookie") == access

    def _cookie_for(self, access: Access) -> str:
        """One each, so that opening the read-only link signs no other tab out."""
        return self.cookie if access == "write" else f"{self.cookie}_read"
