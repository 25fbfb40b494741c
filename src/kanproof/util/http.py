"""One HTTP request, with no redirect followed and no credential added.

It uses an adapter of `requests` and no session. A session would read ~/.netrc, and would read a
redirect's body however long it is.
"""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urljoin

import requests
import urllib3
from msgspec import Struct
from requests.adapters import HTTPAdapter

from kanproof.model.limits import KIB
from kanproof.model.text import one_line

MOST_REDIRECTS = 10
_SILENCE_SECONDS = 30
_FAILURES = (OSError, urllib3.exceptions.HTTPError, UnicodeError)


class Response(Struct, frozen=True):
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes
    redirect: str | None  # where it points, if it is a redirect; its body is then not read


class _Adapter(HTTPAdapter):
    def __init__(self, ip_address: str | None) -> None:
        super().__init__()
        self._ip_address = ip_address

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Load no bundle, so that urllib3 verifies against the system's certificates."""

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        target, options = super().build_connection_pool_key_attributes(*args, **kwargs)
        if self._ip_address is None:
            return target, options
        return {**target, "host": self._ip_address}, {**options, "server_hostname": target["host"]}


def send(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    limit: int,
    tail: int | None = None,
    seconds: float = float("inf"),
    use_proxy: bool = False,
    ip_address: str | None = None,
) -> Response:
    """Return the response, whatever its status. A failure of the network is a ConnectionError.

    It stops reading at `limit` bytes, keeps the last `tail` of those, and fails after `seconds`.
    It connects to `ip_address`, if given, without looking the host up.
    """
    try:
        headers = {"User-Agent": "kanproof", **headers}
        request = requests.Request(method, url, headers, data=body).prepare()
        if ip_address:
            request.headers["Host"] = urllib3.util.parse_url(str(request.url)).netloc or ""
        proxies = requests.utils.get_environ_proxies(url) if use_proxy else {}
        with (
            closing(_Adapter(ip_address)) as adapter,
            adapter.send(request, stream=True, timeout=_SILENCE_SECONDS, proxies=proxies) as reply,
        ):
            redirect = urljoin(url, reply.headers["Location"]) if reply.is_redirect else None
            content = b"" if redirect else _read(reply, limit, tail or limit, seconds)
            return Response(url, reply.status_code, reply.headers, content, redirect)
    except _FAILURES as error:
        raise ConnectionError(_first_cause(error)) from None


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the seconds to wait that `Retry-After` asks for, as a number or as a date."""
    if (asked := headers.get("Retry-After", "").strip()).isdecimal():
        return float(asked)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(asked):
            return max(mktime_tz(date) - now, 0)
    return None


def _read(reply: requests.Response, limit: int, tail: int, seconds: float) -> bytes:
    content, deadline = bytearray(), time.monotonic() + seconds
    while limit and (piece := reply.raw.read1(min(limit, 64 * KIB))):
        limit -= len(piece)
        content += piece
        del content[:-tail]
        if time.monotonic() > deadline:
            raise TimeoutError(f"it took over {seconds} seconds")
    return bytes(content)


def _first_cause(error: BaseException) -> str:
    """The errors that wrap it quote the URL, which may be signed."""
    if isinstance(inner := error.__cause__ or error.__context__, _FAILURES):
        return _first_cause(inner)
    if isinstance(error, urllib3.exceptions.IncompleteRead):
        return "it was cut short"
    return one_line(str(error), 160) or type(error).__name__
