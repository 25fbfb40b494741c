"""A client for a forge's JSON API: token, redirects, pages, ETags, rate limits and errors."""

import re
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec
from msgspec import Struct

from kanproof.forges.base import Clock, Forge, is_loopback, is_private
from kanproof.model.errors import Denied, ForgeError, Outage
from kanproof.model.limits import KIB, LONGEST_DURATION, MIB
from kanproof.model.text import one_line
from kanproof.util import http
from kanproof.util.backoff import backoff
from kanproof.util.http import Response

T = TypeVar("T")

MOST_PAGES = 200
LONGEST_LOG = 64 * MIB
LOG_END = 64 * KIB
_PAGE_SIZE = 100  # a server may give fewer
_LONGEST_BODY = 32 * MIB
_CACHE_BYTES = 16 * MIB
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 3600


class RateLimit:
    def __init__(self, title: str, write_gap: float, clock: Clock) -> None:
        self._title = title
        self._write_gap = write_gap
        self._clock = clock
        self._paused_until = self._next_write = 0.0
        self._guesses = 0

    def check(self) -> None:
        if self._clock() < self._paused_until:
            raise self._outage()

    def wait_to_write(self) -> None:
        time.sleep(max(self._next_write - time.monotonic(), 0))
        self._next_write = time.monotonic() + self._write_gap

    def pause(self, headers: Mapping[str, str]) -> Outage:
        """Send nothing until the limit that these headers report has passed."""
        now, reset = self._clock(), headers.get("X-RateLimit-Reset", "")
        asked = [] if (after := http.retry_after(headers, now)) is None else [after]
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            asked.append(int(reset) - now)
        seconds = max(asked) if asked else self._guess(now)
        self._paused_until = now + min(max(seconds, 1), LONGEST_DURATION)
        return self._outage()

    def _guess(self, now: float) -> int:
        """Only time resets the back-off: reads can succeed while a write is still limited."""
        if now > self._paused_until + _LONGEST_PAUSE:
            self._guesses = 0
        self._guesses += 1
        return backoff(self._guesses - 1, _FIRST_PAUSE, _LONGEST_PAUSE)

    def _outage(self) -> Outage:
        until = time.strftime("%H:%M:%S", time.localtime(self._paused_until))
        return Outage(f"{self._title}'s rate limit allows no request until {until}.")


@lru_cache(maxsize=16)
def _shared_limit(url: str, token: str | None, title: str, gap: float, clock: Clock) -> RateLimit:
    """A limit belongs to a token, so all the clients that use it share one."""
    return RateLimit(title, gap, clock)


class _ErrorBody(Struct):
    message: str = ""
    errors: list[Any] | None = None


class Api:
    """Not thread-safe. The token goes only to the host of `url`."""

    page_size_key = "per_page"

    def __init__(self, forge: Forge, url: str, clock: Clock, write_gap: float = 0) -> None:
        self.url = url
        self.rate_limit = _shared_limit(url, forge.token, forge.title, write_gap, clock)
        self._forge = forge
        self.headers = {"Authorization": f"Bearer {forge.token}"} if forge.token else {}
        self._cache: dict[str, Response] = {}

    def get(self, path: str, kind: type[T], **query: object) -> T:
        return self.decode(self.request("GET", self._url(path, query)), kind)

    def write(self, method: str, path: str, body: object) -> Response:
        self.rate_limit.wait_to_write()
        return self.request(method, self._url(path, {}), body)

    def listing(self, path: str, item: type[T], **query: object) -> list[T]:
        kind: Any = list[item] | None  # type: ignore[valid-type]
        return [each for page in self.pages(path, kind, **query) for each in page or ()]

    def pages(self, path: str, kind: type[T], **query: object) -> Iterator[T]:
        """Every page, or an error: part of a list must never pass for the whole."""
        url, seen = self._url(path, query | {self.page_size_key: _PAGE_SIZE}), 0
        for number in range(1, MOST_PAGES + 1):
            response = self.request("GET", url)
            page = self.decode(response, kind)
            size = len(page) if isinstance(page, list) else 0
            if size >= _PAGE_SIZE:
                self._cache.pop(response.url, None)  # it can gain a next page, and keep its ETag
            yield page
            seen += size
            if (following := self.next_page(response, number, page, seen)) is None:
                return
            url = following
        raise ForgeError(f"{self._forge.title} lists more than {MOST_PAGES} pages at {path}.")

    def next_page(self, response: Response, number: int, page: object, seen: int) -> str | None:
        """The URL that follows page `number`, once `seen` items have been listed."""
        link = re.search(r'<([^>]*)>;\s*rel="next"', response.headers.get("Link", ""))
        return self._on_this_host(response.url, link[1]) if link else None

    def log(self, path: str) -> str:
        """The end of a log. It may be kept on another host, which is not sent the token."""
        self.rate_limit.check()
        url = self._url(path, {})
        for _ in range(http.MOST_REDIRECTS):
            is_ours = self._is_ours(url)
            headers = self.headers if is_ours else {}
            response = _send("GET", url, headers, limit=LONGEST_LOG, tail=LOG_END)
            if response.status == 200:
                return self._forge.hide_token(response.body)
            if is_ours and response.status >= 400:
                self._checked("GET", response)
            if not is_private(url := response.redirect or ""):
                break
        return ""

    def request(self, method: str, url: str, body: object = None) -> Response:
        self.rate_limit.check()
        for _ in range(http.MOST_REDIRECTS):
            response = self._exchange(method, url, body)
            if response.redirect is None or response.status == 303:  # 303 means not to repeat it
                return self._checked(method, response)
            url = self._on_this_host(url, response.redirect)
        raise ForgeError(f"{self.url} redirects without end. Check `forge_url`.")

    def decode(self, response: Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(response.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Outage(
                f"The answer from {response.url.partition('?')[0]} is not what "
                f"{self._forge.title} gives ({one_line(str(error), 120)})."
            ) from None

    def _exchange(self, method: str, url: str, body: object) -> Response:
        cached = self._cache.get(url) if method == "GET" else None
        headers = self.headers | ({"If-None-Match": cached.headers["ETag"]} if cached else {})
        data = None if body is None else msgspec.json.encode(body)
        headers |= {"Content-Type": "application/json"} if data else {}
        response = _send(method, url, headers, data, limit=_LONGEST_BODY)
        if cached and response.status == 304:
            return cached
        if method == "GET" and response.status == 200 and "ETag" in response.headers:
            if sum(len(each.body) for each in self._cache.values()) > _CACHE_BYTES:
                self._cache.clear()
            self._cache[url] = response
        return response

    def _checked(self, method: str, response: Response) -> Response:
        status, title = response.status, self._forge.title
        if status < 300:
            return response
        words = self._error_text(response)
        is_spent = response.headers.get("X-RateLimit-Remaining") == "0"
        is_limit = is_spent or "Retry-After" in response.headers or "rate limit" in words.lower()
        if status == 429 or (status == 403 and is_limit):
            raise self.rate_limit.pause(response.headers)
        if status >= 500 or status == 408:
            raise Outage(f"{title} is failing, with status {status}.")
        if self._forge.token is None and status in (401, 403, 404):
            raise Denied(
                f"{title} refused with {status} ({words}), and was sent no token. One goes only to "
                f"your project's own forge. {self._forge.token_advice}",
                status,
                words,
            )
        if status == 401:
            raise Denied(
                f"{title} does not accept the token. {self._forge.token_advice}", status, words
            )
        what = f"{method} {response.url.removeprefix(self.url).partition('?')[0]}"
        fix = " Check that the token may do that." if status in (403, 404) else ""
        raise Denied(f"{title} refused {what} with {status} ({words}).{fix}", status, words)

    def _error_text(self, response: Response) -> str:
        try:
            body = msgspec.json.decode(self._forge.hide_token(response.body), type=_ErrorBody)
        except msgspec.DecodeError:
            return "no reason given"
        more = (
            each.get("message") if isinstance(each, dict) else each for each in body.errors or ()
        )
        return one_line(": ".join(map(str, filter(None, (body.message, *more)))), 300)

    def _on_this_host(self, url: str, target: str) -> str:
        if not self._is_ours(joined := urljoin(url, target)):
            raise ForgeError(
                f"{self.url} sends us to {one_line(joined.partition('?')[0], 120)}, where "
                "the token is not going. If the forge has moved, correct the remote or `forge_url`."
            )
        return joined

    def _is_ours(self, url: str) -> bool:
        return urlsplit(url.lower())[:2] == urlsplit(self.url.lower())[:2]

    def _url(self, path: str, query: dict[str, object]) -> str:
        return f"{self.url}{path}{'?' if query else ''}{urlencode(query)}"


def _send(
    method: str, url: str, headers: dict[str, str], body: bytes | None = None, **limits: Any
) -> Response:
    try:
        return http.send(method, url, headers, body, use_proxy=not is_loopback(url), **limits)
    except ConnectionError as error:
        raise Outage(f"{urlsplit(url).netloc} cannot be reached ({error}).") from None
