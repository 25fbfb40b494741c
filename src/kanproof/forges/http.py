"""A forge's JSON API: its token, redirects, pages, ETags and refusals.

One HTTP exchange. Redirects are left to the caller, which knows where the token may go.

How fast a forge may be asked. A limit is the token's, so all its clients share one pace.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from email.message import Message
from functools import lru_cache
from http.client import HTTPException, HTTPResponse
from typing import Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

import msgspec
from msgspec import Struct

from kanproof.forges.addresses import Address, how_to_give, is_loopback, is_private
from kanproof.model.errors import Denied, ForgeError, Outage
from kanproof.model.limits import KIB, LONGEST_DURATION, MIB
from kanproof.model.text import one_line
from kanproof.util.backoff import backoff

TIMEOUT_SECONDS = 30
LONGEST_LOG = 64 * MIB


@contextmanager
def exchange(
    method: str, url: str, headers: dict[str, str], body: bytes | None = None
) -> Iterator[HTTPResponse]:
    """The response, whatever its status. A broken connection is an outage."""
    opener = OpenerDirector()
    proxies = ProxyHandler({} if is_loopback(url) else None)
    for handler in (proxies, HTTPSHandler() if url.startswith("https:") else HTTPHandler()):
        opener.add_handler(handler)
    try:
        request = Request(url, body, {"User-Agent": "kanproof", **headers}, method=method)
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            yield response
    except (OSError, HTTPException, UnicodeError) as error:
        cause = one_line(str(getattr(error, "reason", error)), 160) or type(error).__name__
        raise Outage(f"{urlsplit(url).netloc} cannot be reached ({cause}).") from None


def read_end(response: HTTPResponse, size: int) -> bytes:
    end = b""
    for _ in range(LONGEST_LOG // (64 * KIB)):
        if not (piece := response.read(64 * KIB)):
            break
        end = (end + piece)[-size:]
    return end


def same_origin(one: str, other: str) -> bool:
    return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]


_WRITE_GAP = 1.0  # seconds, as GitHub asks
_FIRST_REST, _LONGEST_REST = 60, 3600


class RateLimit:
    def __init__(self, address: Address, clock: Callable[[], float]) -> None:
        self._address = address
        self._clock = clock
        self._quiet_until = 0.0
        self._guesses = 0
        self._next_write = 0.0

    def check(self) -> None:
        if self._clock() < self._quiet_until:
            raise self._limited()

    def wait_to_write(self) -> None:
        if self._address.is_hosted_github:
            time.sleep(max(self._next_write - time.monotonic(), 0))
            self._next_write = time.monotonic() + _WRITE_GAP

    def rest(self, headers: Message) -> Outage:
        """Obey a rate limit: nothing is sent until it has passed."""
        now, reset = self._clock(), headers.get("X-RateLimit-Reset", "")
        asked = []
        if (after := headers.get("Retry-After", "")).isdecimal():
            asked.append(float(after))
        if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
            asked.append(int(reset) - now)
        seconds = max(asked) if asked else self._guess(now)
        self._quiet_until = now + min(max(seconds, 1), LONGEST_DURATION)
        return self._limited()

    def _guess(self, now: float) -> int:
        """Only time shortens it again: reads can succeed while a write is still limited."""
        if now > self._quiet_until + _LONGEST_REST:
            self._guesses = 0
        self._guesses += 1
        return backoff(self._guesses - 1, _FIRST_REST, _LONGEST_REST)

    def _limited(self) -> Outage:
        until = time.strftime("%H:%M:%S", time.localtime(self._quiet_until))
        return Outage(f"{self._address.title}'s rate limit allows no request until {until}.")


@lru_cache(maxsize=16)
def rate_limit_of(address: Address, token: str | None, clock: Callable[[], float]) -> RateLimit:
    return RateLimit(address, clock)


T = TypeVar("T")

MOST_PAGES = 200
LOG_END = 64 * KIB
_PAGE_SIZE = 100  # Gitea gives fewer, as its administrator has set
_LONGEST_ANSWER = 32 * MIB
_REMEMBERED_BYTES = 16 * MIB
_MOST_REDIRECTS = 5
_REDIRECTS = (301, 302, 307, 308)
_GITHUB_HEADERS = {
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",  # later ones leave out `merge_commit_sha`
}


class Response(Struct, frozen=True):
    url: str
    status: int
    headers: Message
    body: bytes


class _Complaint(Struct):
    message: str = ""
    errors: list[Any] | None = None


class Api:
    """For one thread at a time."""

    def __init__(
        self, address: Address, token: str | None, clock: Callable[[], float] = time.time
    ) -> None:
        self.address = address
        self.token = token
        self.pace = rate_limit_of(address, token, clock)
        self._headers = dict(_GITHUB_HEADERS) if address.kind == "github" else {}
        self._headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._remembered: dict[str, Response] = {}

    def get(self, path: str, kind: type[T], **query: object) -> T:
        return self.decode(self.ask("GET", self._url(path, query)), kind)

    def write(self, method: str, path: str, body: object) -> Response:
        self.pace.wait_to_write()
        return self.ask(method, self._url(path, {}), body)

    def listing(self, path: str, item: type[T], **query: object) -> list[T]:
        kind: Any = list[item] | None  # type: ignore[valid-type]
        return [each for page in self.pages(path, kind, **query) for each in page or ()]

    def pages(self, path: str, kind: type[T], **query: object) -> Iterator[T]:
        """Every page, or an error: part of a list must never pass for the whole."""
        query |= {"per_page" if self.address.kind == "github" else "limit": _PAGE_SIZE}
        url, seen = self._url(path, query), 0
        for number in range(1, MOST_PAGES + 1):
            answer = self.ask("GET", url)
            page = self.decode(answer, kind)
            if isinstance(page, list) and len(page) >= _PAGE_SIZE:
                self._remembered.pop(answer.url, None)  # it can gain a next page, and keep its ETag
            yield page
            # Gitea's links are missing from some lists, and name a host that may not be ours.
            if self.address.kind == "gitea":
                seen += len(page) if isinstance(page, list) else 0
                if not page or str(seen) == answer.headers.get("X-Total-Count"):
                    return
                url = self._url(path, query | {"page": number + 1})
            elif link := re.search(r'<([^>]*)>;\s*rel="next"', answer.headers.get("Link", "")):
                url = self._on_this_host(answer.url, link[1])
            else:
                return
        raise ForgeError(f"{self.address.title} lists more than {MOST_PAGES} pages at {path}.")

    def log(self, path: str) -> str:
        """The end of a text. It may be kept on another host, which is not sent the token."""
        self.pace.check()
        url = self._url(path, {})
        for _ in range(_MOST_REDIRECTS):
            is_ours = same_origin(url, self.address.api)
            with exchange("GET", url, self._headers if is_ours else {}) as response:
                if response.status == 200:
                    return self.hide_token(read_end(response, LOG_END))
                if is_ours and response.status >= 400:
                    body = response.read(_LONGEST_ANSWER)
                    self._checked("GET", Response(url, response.status, response.headers, body))
                url = urljoin(url, response.headers.get("Location", ""))
            if response.status not in _REDIRECTS or not is_private(url):
                break
        return ""

    def ask(self, method: str, url: str, body: object = None) -> Response:
        self.pace.check()
        for _ in range(_MOST_REDIRECTS):
            answer = self._exchange(method, url, body)
            if answer.status not in _REDIRECTS:
                return self._checked(method, answer)
            url = self._on_this_host(url, answer.headers.get("Location", ""))
        raise ForgeError(f"{self.address.api} redirects without end. Check `forge_url`.")

    def decode(self, answer: Response, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(answer.body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Outage(
                f"The answer from {answer.url.partition('?')[0]} is not what "
                f"{self.address.title} gives ({one_line(str(error), 120)})."
            ) from None

    def hide_token(self, said: bytes) -> str:
        text = said.decode("utf-8-sig", "replace")
        return text.replace(self.token, "***") if self.token else text

    def _exchange(self, method: str, url: str, body: object) -> Response:
        known = self._remembered.get(url) if method == "GET" else None
        headers = self._headers | ({"If-None-Match": known.headers["ETag"]} if known else {})
        data = None if body is None else msgspec.json.encode(body)
        headers |= {"Content-Type": "application/json"} if data else {}
        with exchange(method, url, headers, data) as response:
            answer = Response(
                url, response.status, response.headers, response.read(_LONGEST_ANSWER)
            )
        if known and answer.status == 304:
            return known
        if method == "GET" and answer.status == 200 and "ETag" in answer.headers:
            if sum(len(each.body) for each in self._remembered.values()) > _REMEMBERED_BYTES:
                self._remembered.clear()
            self._remembered[url] = answer
        return answer

    def _checked(self, method: str, answer: Response) -> Response:
        status, title = answer.status, self.address.title
        if status < 300:
            return answer
        words = self._words(answer)
        is_spent = answer.headers.get("X-RateLimit-Remaining") == "0"
        is_limit = is_spent or "Retry-After" in answer.headers or "rate limit" in words.lower()
        if status == 429 or (status == 403 and is_limit):
            raise self.pace.rest(answer.headers)
        if status >= 500 or status == 408:
            raise Outage(f"{title} is failing, with status {status}.")
        if self.token is None and status in (401, 403, 404):
            raise Denied(
                f"{title} refused with {status} ({words}), and was sent no token. One goes only to "
                f"your project's own forge. {how_to_give(self.address)}",
                status,
                words,
            )
        if status == 401:
            fix = how_to_give(self.address)
            raise Denied(f"{title} does not accept the token. {fix}", status, words)
        what = f"{method} {answer.url.removeprefix(self.address.api).partition('?')[0]}"
        fix = " Check that the token may do that." if status in (403, 404) else ""
        raise Denied(f"{title} refused {what} with {status} ({words}).{fix}", status, words)

    def _words(self, answer: Response) -> str:
        try:
            said = msgspec.json.decode(self.hide_token(answer.body), type=_Complaint)
        except msgspec.DecodeError:
            return "no reason given"
        more = (
            each.get("message") if isinstance(each, dict) else each for each in said.errors or ()
        )
        return one_line(": ".join(map(str, filter(None, (said.message, *more)))), 300)

    def _on_this_host(self, url: str, target: str) -> str:
        if not same_origin(joined := urljoin(url, target), self.address.api):
            raise ForgeError(
                f"{self.address.api} sends us to {one_line(joined.partition('?')[0], 120)}, where "
                "the token is not going. If the forge has moved, correct the remote or `forge_url`."
            )
        return joined

    def _url(self, path: str, query: dict[str, object]) -> str:
        return f"{self.address.api}{path}{'?' if query else ''}{urlencode(query)}"
