"""An attachment's content, for a page, which cannot read its copy on disk."""

import msgspec

from kanproof.board.cards import attaching
from kanproof.board.context import Board
from kanproof.board.operations import Request, operation
from kanproof.model.actors import PERSON
from kanproof.model.cards import Attachment
from kanproof.model.drafts import Size
from kanproof.store import attachments


class Download(Request, kw_only=True):
    attachment_id: Size


class Downloaded(Attachment, kw_only=True):
    content_base64: bytes


@operation("download", PERSON)
def download(board: Board, request: Download) -> Downloaded:
    """An attachment's content."""
    with board.read():
        found = attaching.find(board, request.attachment_id)
        content = attachments.content(board.db, found.id)
    return Downloaded(**msgspec.structs.asdict(found), content_base64=content)
