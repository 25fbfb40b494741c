"""Hermes's tools that say another operation in other words, and so meet the very same gates.

Fetching a public URL for an agent. It runs in the agent's own process tree and sandbox.

Each connection goes to an address that has just been judged, so neither a redirect nor a name that
changes its answer can lead to this machine or its network, even to learn which ports are open.
"""

import base64
import ipaddress
import socket
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from pathlib import PurePosixPath
from typing import IO, Annotated, Any
from urllib import request
from urllib.parse import unquote, urlsplit

from msgspec import Meta, Struct

from kanproof.board.operations import CardRequest
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError
from kanproof.model.limits import ATTACHMENT_BYTES, MIB, NOTE_BYTES, check_size
from kanproof.model.text import one_line, require_text


class ToolAlias(CardRequest, kw_only=True):
    """Its docstring is the tool's description."""

    def arguments(self) -> dict[str, Any]:
        """For the operation that `TOOLS` names."""
        raise NotImplementedError


class RequestReview(ToolAlias, kw_only=True):
    """Hand in a card's work, which ends its run, and have it reviewed before it goes on."""

    summary: str
    metadata: dict[str, Any] | None = None
    reviewer: Annotated[str, Meta(description="A reviewer's lane. Usually left out.")] | None = None

    def arguments(self) -> dict[str, Any]:
        hand_off = {"task_id": self.task_id, "summary": self.summary, "metadata": self.metadata}
        return hand_off | {"request_review": True, "review_lane": self.reviewer}


class RequestChanges(ToolAlias, kw_only=True):
    """Reject work that awaits review. Its worker reads the reason, so say what must change."""

    reason: str

    def arguments(self) -> dict[str, Any]:
        reason = require_text("The reason", self.reason, NOTE_BYTES)
        return {"task_id": self.task_id, "approve": False, "feedback": reason}


class AttachUrl(ToolAlias, kw_only=True):
    """Download a file of up to 25 MiB from a public http or https URL, and store it on a card."""

    url: str
    filename: str | None = None
    content_type: str | None = None

    def arguments(self) -> dict[str, Any]:

        file = download(self.url)
        return {
            "task_id": self.task_id,
            "filename": self.filename or file.name,
            "content_base64": base64.b64encode(file.content).decode(),
            "content_type": self.content_type or file.content_type,
        }


RESPELLINGS: dict[str, type[ToolAlias]] = {
    "kanban_request_review": RequestReview,
    "kanban_request_changes": RequestChanges,
    "kanban_attach_url": AttachUrl,
}


_SECONDS = 60
_BY_HAND = "Fetch it yourself, and use kanban_attach."


class FetchedFile(Struct, frozen=True):
    name: str
    content_type: str | None
    content: bytes


def download(url: str) -> FetchedFile:
    if not url.lower().startswith(("http://", "https://")):
        raise InvalidInput(f"Only an http or https URL can be attached. {_BY_HAND}")
    try:
        with _opener().open(url, timeout=_SECONDS) as response:
            content, headers = _read(response), response.headers
    except (OSError, HTTPException, ValueError) as error:
        cause = one_line(str(error), 200)
        raise KanproofError(f"The download failed ({cause}). {_BY_HAND}") from None
    name = PurePosixPath(unquote(urlsplit(url).path)).name or "download"
    return FetchedFile(name, headers["Content-Type"] and headers.get_content_type(), content)


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return bool((getattr(parsed, "ipv4_mapped", None) or parsed).is_global)


def _read(response: HTTPResponse) -> bytes:
    content, deadline = bytearray(), time.monotonic() + _SECONDS
    while piece := response.read1(MIB):
        content += piece
        check_size("The download", len(content), ATTACHMENT_BYTES)
        if time.monotonic() > deadline:
            raise TimeoutError(f"it took over {_SECONDS} seconds")
    if response.length:
        raise ConnectionError("it was cut short")
    return bytes(content)


class _Public(HTTPConnection):
    def connect(self) -> None:
        found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
        *others, last = addresses = [str(address[0]) for *_, address in found]
        if not all(map(is_public, addresses)):
            raise Forbidden(f"{self.host} is not a public address. {_BY_HAND}")
        for address in others:
            with suppress(OSError):
                self.sock = socket.create_connection((address, self.port), _SECONDS)
                return
        self.sock = socket.create_connection((last, self.port), _SECONDS)


class _PublicTls(HTTPSConnection, _Public):
    """In this order, so that the address is judged before the handshake."""


class _PublicHandler(request.HTTPHandler, request.HTTPSHandler):
    def http_open(self, req: request.Request) -> HTTPResponse:
        return self.do_open(_Public, req)

    def https_open(self, req: request.Request) -> HTTPResponse:
        return self.do_open(_PublicTls, req)


class _Redirects(request.HTTPRedirectHandler):
    def redirect_request(
        self, req: request.Request, fp: IO[bytes], *rest: Any, **named: Any
    ) -> Any:
        fp.close()  # or urllib would read its body whole, however long
        return super().redirect_request(req, fp, *rest, **named)


def _opener() -> request.OpenerDirector:
    """With no handler for files, FTP or proxies: a proxy would hide the address."""
    opener = request.OpenerDirector()
    for handler in (
        _PublicHandler,
        request.UnknownHandler,
        _Redirects,
        request.HTTPDefaultErrorHandler,
        request.HTTPErrorProcessor,
    ):
        opener.add_handler(handler())
    return opener
