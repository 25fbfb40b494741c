"""One HTTP exchange. Redirects are left to the caller, which knows where the token may go."""

from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from urllib.parse import urlsplit
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from kanproof.forges.addresses import is_loopback
from kanproof.forges.errors import Outage
from kanproof.model.limits import KIB, MIB
from kanproof.model.text import one_line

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
