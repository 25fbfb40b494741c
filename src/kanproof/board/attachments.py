"""Stores and serves attachments. The board holds the content; files on disk are copies."""

from contextlib import suppress
from pathlib import Path

import msgspec

from kanproof.board import notes
from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, Request, operation
from kanproof.model import limits
from kanproof.model.cards import Attachment, Card, Size
from kanproof.model.errors import InvalidInput, NotFound
from kanproof.model.lifecycle import ANYONE, PERSON
from kanproof.model.text import check_text, one_line
from kanproof.store import cards
from kanproof.util.files import atomic_write

_FILENAME_BYTES = 200


class Attach(CardRequest, kw_only=True):
    filename: str
    content_base64: bytes
    content_type: str | None = None
    author: str | None = None


class Attached(Reply, kw_only=True):
    task_id: str
    attachment_id: int
    size: int


@operation("attach", ANYONE)
def attach(board: Board, request: Attach) -> Attached:
    """Store a file of up to 25 MiB on a card."""
    with board.write():
        card = board.own_card(request.task_id, "attach files to")
        added = add(
            board,
            card,
            request.filename,
            request.content_base64,
            request.content_type,
            request.author,
        )
    with suppress(OSError):  # the board has it, and the copy is written again when it is needed
        write_copies(board, card.id)
    return Attached(task_id=card.id, attachment_id=added.id, size=added.size)


def add(
    board: Board,
    card: Card,
    filename: str,
    content: bytes,
    content_type: str | None = None,
    author: str | None = None,
) -> Attachment:
    import mimetypes

    limits.check_size("The attachment", len(content), limits.ATTACHMENT_BYTES)
    check_text("The content type", content_type, limits.NAME_BYTES)
    name = plain_name(filename)
    attachment = Attachment(
        id=0,
        card_id=card.id,
        filename=name,
        content_type=content_type or mimetypes.guess_type(name)[0],
        size=len(content),
        uploaded_by=notes.author_for(board, author),
        created_at=board.now(),
    )
    cards.insert_attachment(board.db, attachment, content)
    board.emit("attached", card, filename=name, size=attachment.size, by=attachment.uploaded_by)
    return attachment


def plain_name(filename: str) -> str:
    name = filename.replace("\\", "/").rpartition("/")[2]
    check_text("The file's name", name, _FILENAME_BYTES)
    name = one_line(name)
    if not name.strip("."):
        raise InvalidInput(f"'{filename}' is not a file name.")
    return name


def find(board: Board, attachment_id: int) -> Attachment:
    if (attachment := cards.get_attachment(board.db, attachment_id)) is None:
        raise NotFound(f"No attachment {attachment_id}.")
    return attachment


def path_of(board: Board, attachment: Attachment) -> Path:
    return board.paths.attachments(attachment.card_id) / f"{attachment.id}-{attachment.filename}"


def write_copies(board: Board, card_id: str) -> Path:
    """Write any of the card's attachments that are missing from disk, and return their folder."""
    folder = board.paths.attachments(card_id)
    folder.mkdir(parents=True, exist_ok=True)
    for attachment in cards.attachments_of(board.db, card_id):
        if not (path := path_of(board, attachment)).exists():
            atomic_write(path, cards.attachment_content(board.db, attachment.id))
    return folder


class AttachmentView(Attachment, kw_only=True):
    stored_path: str


class Attachments(Reply, kw_only=True):
    task_id: str
    attachments: list[AttachmentView]


@operation("attachments", ANYONE, reads=True)
def attachments_of(board: Board, request: CardRequest) -> Attachments:
    """A card's files, with the path at which each can be read."""
    card = board.card(request.task_id)
    write_copies(board, card.id)
    listed = [
        AttachmentView(**msgspec.structs.asdict(found), stored_path=str(path_of(board, found)))
        for found in cards.attachments_of(board.db, card.id)
    ]
    return Attachments(task_id=card.id, attachments=listed)


class Detach(Request, kw_only=True):
    attachment_id: Size


class Detached(Reply, kw_only=True):
    task_id: str
    filename: str


@operation("detach", PERSON)
def detach(board: Board, request: Detach) -> Detached:
    """Delete an attachment."""
    with board.write():
        attachment = find(board, request.attachment_id)
        cards.delete_attachment(board.db, attachment.id)
        board.emit(
            "attachment_removed", board.card(attachment.card_id), filename=attachment.filename
        )
    path_of(board, attachment).unlink(missing_ok=True)
    return Detached(task_id=attachment.card_id, filename=attachment.filename)


class Download(Request, kw_only=True):
    attachment_id: Size


class Downloaded(Attachment, kw_only=True):
    content_base64: bytes


@operation("download", PERSON, reads=True)
def download(board: Board, request: Download) -> Downloaded:
    """An attachment's content."""
    with board.read():
        found = find(board, request.attachment_id)
        content = cards.attachment_content(board.db, found.id)
    return Downloaded(**msgspec.structs.asdict(found), content_base64=content)
