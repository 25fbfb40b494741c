"""Signing in, and telling who a request is from."""

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kanproof.web.refusals import Unauthorised
from kanproof.web.tokens import Access, Tokens

KEY_HEADER = "Kanproof-Key"
_COOKIE_SECONDS = 30 * 86400
_WAY_IN = "Open the link that `kanproof serve` printed, or send its token as a bearer token."


class Sessions:
    def __init__(self, tokens: Tokens, port: int) -> None:
        self._tokens = tokens
        self.cookie = f"kanproof_{port}"  # so that two servers on one host keep out of each other's

    def sign_in(self, request: Request) -> Response:
        """Swap the link's token for a cookie, and leave the link behind."""
        access = self._tokens.access_for(request.query_params.get("token"))
        is_browser = "text/html" in request.headers.get("accept", "")
        if access is None and is_browser:
            return RedirectResponse("/", 303)  # which says how to sign in
        if access is None:
            raise Unauthorised(f"That is not this board's token. {_WAY_IN}")
        to = f"/#key={self._tokens.of(access, 'key')}" if is_browser else "/"
        response = RedirectResponse(to, 303)
        response.set_cookie(
            self.cookie,
            self._tokens.of(access, "cookie" if is_browser else "token"),
            max_age=_COOKIE_SECONDS,
            httponly=True,
            samesite="strict",
        )
        return response

    def access(self, request: Request) -> Access:
        if found := self._whole(request):
            return found
        half = self._half(request)
        if half and half == self._tokens.access_for(request.headers.get(KEY_HEADER), "key"):
            return half
        raise Unauthorised(f"This needs a token. {_WAY_IN}")

    def is_known(self, request: Request) -> bool:
        """Enough for what holds nothing of the board: the empty page, and the API's description."""
        return bool(self._whole(request) or self._half(request))

    def _whole(self, request: Request) -> Access | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        given = token.strip() if is_bearer else request.cookies.get(self.cookie)
        return self._tokens.access_for(given)

    def _half(self, request: Request) -> Access | None:
        return self._tokens.access_for(request.cookies.get(self.cookie), "cookie")
