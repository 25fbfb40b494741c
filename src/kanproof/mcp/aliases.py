"""Tools that are another operation with other arguments, and so pass the same gates."""

import base64
import ipaddress
import socket
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from kanproof.board.operations import CardRequest
from kanproof.model.errors import Forbidden, InvalidInput, KanproofError
from kanproof.model.limits import ATTACHMENT_BYTES, NOTE_BYTES, check_size
from kanproof.model.text import one_line, require_text

if TYPE_CHECKING:
    from kanproof.util.http import Response

_SCHEMES = ("http://", "https://")
_DOWNLOAD_SECONDS = 60
_BY_HAND = "Fetch it yourself, and use kanban_attach."


class ToolAlias(CardRequest, kw_only=True):
    """Its docstring is the tool's description."""

    def arguments(self) -> dict[str, Any]:
        """The arguments for the operation that `TOOLS` names."""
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
        if not self.url.lower().startswith(_SCHEMES):
            raise InvalidInput(f"Only an http or https URL can be attached. {_BY_HAND}")
        try:
            response = _download(self.url)
        except (OSError, ValueError) as error:
            cause = one_line(str(error), 200)
            raise KanproofError(f"The download failed ({cause}). {_BY_HAND}") from None
        check_size("The download", len(response.body), ATTACHMENT_BYTES)
        media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        name = PurePosixPath(unquote(urlsplit(self.url).path)).name or "download"
        return {
            "task_id": self.task_id,
            "filename": self.filename or name,
            "content_base64": base64.b64encode(response.body).decode(),
            "content_type": self.content_type or media_type or None,
        }


ALIASES: dict[str, type[ToolAlias]] = {
    "kanban_request_review": RequestReview,
    "kanban_request_changes": RequestChanges,
    "kanban_attach_url": AttachUrl,
}


def is_public(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return bool((getattr(parsed, "ipv4_mapped", None) or parsed).is_global)


def _download(url: str) -> "Response":
    """This runs in the agent's own process tree and sandbox."""
    from kanproof.util.http import MOST_REDIRECTS  # slow to import

    for _ in range(MOST_REDIRECTS):
        response = _get_public(url)
        if 200 <= response.status < 300:
            return response
        if not (url := response.redirect or "").lower().startswith(_SCHEMES):
            break
    raise ConnectionError(f"HTTP status {response.status}")


def _get_public(url: str) -> "Response":
    """Connect only to an address that was just checked, and through no proxy.

    So neither a redirect nor a changing DNS answer can reach this machine or its network.
    """
    from kanproof.util.http import send

    host = urlsplit(url).hostname or ""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    *others, last = addresses = [str(address[0]) for *_, address in found]
    if not all(map(is_public, addresses)):
        raise Forbidden(f"{host} is not a public address. {_BY_HAND}")
    get = partial(send, "GET", url, {}, limit=ATTACHMENT_BYTES + 1, seconds=_DOWNLOAD_SECONDS)
    for address in others:
        with suppress(ConnectionError):
            return get(ip_address=address)
    return get(ip_address=last)
