"""Hermes's tools that say another operation in other words, and so meet the very same gates."""

import base64
from typing import Annotated, Any

from msgspec import Meta

from kanproof.board.operations import CardRequest
from kanproof.model.limits import NOTE_BYTES
from kanproof.model.text import require_text


class Respelling(CardRequest, kw_only=True):
    """Its docstring is the tool's description."""

    def arguments(self) -> dict[str, Any]:
        """For the operation that `TOOLS` names."""
        raise NotImplementedError


class RequestReview(Respelling, kw_only=True):
    """Hand in a card's work, which ends its run, and have it reviewed before it goes on."""

    summary: str
    metadata: dict[str, Any] | None = None
    reviewer: Annotated[str, Meta(description="A reviewer's lane. Usually left out.")] | None = None

    def arguments(self) -> dict[str, Any]:
        hand_off = {"task_id": self.task_id, "summary": self.summary, "metadata": self.metadata}
        return hand_off | {"request_review": True, "review_lane": self.reviewer}


class RequestChanges(Respelling, kw_only=True):
    """Reject work that awaits review. Its worker reads the reason, so say what must change."""

    reason: str

    def arguments(self) -> dict[str, Any]:
        reason = require_text("The reason", self.reason, NOTE_BYTES)
        return {"task_id": self.task_id, "approve": False, "feedback": reason}


class AttachUrl(Respelling, kw_only=True):
    """Download a file of up to 25 MiB from a public http or https URL, and store it on a card."""

    url: str
    filename: str | None = None
    content_type: str | None = None

    def arguments(self) -> dict[str, Any]:
        from kanproof.mcp.downloads import download

        file = download(self.url)
        return {
            "task_id": self.task_id,
            "filename": self.filename or file.name,
            "content_base64": base64.b64encode(file.content).decode(),
            "content_type": self.content_type or file.content_type,
        }


RESPELLINGS: dict[str, type[Respelling]] = {
    "kanban_request_review": RequestReview,
    "kanban_request_changes": RequestChanges,
    "kanban_attach_url": AttachUrl,
}
