"""The attachments and logs that Hermes keeps beside a board."""

import os
from pathlib import Path

from kanproof.board.cards.attaching import plain_name
from kanproof.board.importing.notes import Warn
from kanproof.board.importing.rows import Row, as_text
from kanproof.board.importing.sources import SourceBoard, SourceCard
from kanproof.model.cards import Attachment, Card
from kanproof.model.errors import KanproofError
from kanproof.model.limits import ATTACHMENT_BYTES, LOG_BYTES, spell_size
from kanproof.store.hermes_files import RawRow
from kanproof.system.logs import read_log


def sizes(board: SourceBoard, source: SourceCard) -> list[int]:
    """They change when a log grows, or a missing file turns up."""
    stored = [_stored(board, source, row) for row in source.tables["task_attachments"]]
    return [path.stat().st_size for path in (*stored, *_logs(board, source)) if path]


def attachment_from(
    board: SourceBoard, source: SourceCard, raw: RawRow, card: Card, warn: Warn
) -> tuple[Attachment, bytes] | None:
    row = Row("An attachment", raw, warn)
    name, path = row.text("filename") or "", _stored(board, source, raw)
    try:
        if path is None:
            raise KanproofError("its file is missing, or is not among Hermes's attachments")
        if path.stat().st_size > ATTACHMENT_BYTES:
            raise KanproofError(f"it is over the limit of {spell_size(ATTACHMENT_BYTES)}")
        content = path.read_bytes()
    except (KanproofError, OSError) as fault:
        warn(f"Its attachment '{name}' was left out: {fault}.")
        return None
    attachment = Attachment(
        id=row.number("id", most=2**62) or 0,
        card_id=card.id,
        filename=_name(name, warn),
        content_type=row.text("content_type"),
        size=len(content),
        uploaded_by=row.text("uploaded_by") or "unknown",
        created_at=row.moment("created_at") or card.created_at,
    )
    row.skip("stored_path", "size")
    row.warn_of_rest()
    return attachment, content


def log_of(board: SourceBoard, source: SourceCard, warn: Warn) -> bytes:
    """Hermes keeps one log for all of a card's runs."""
    try:
        whole = b"".join(read_log(path, LOG_BYTES + 1) for path in _logs(board, source))
    except OSError as fault:
        warn(f"Its log was left out: {fault.strerror}.")
        return b""
    if len(whole) > LOG_BYTES:
        warn(f"Its log was cut to the last {spell_size(LOG_BYTES)}.")
    return whole[-LOG_BYTES:]


def _stored(board: SourceBoard, source: SourceCard, row: RawRow) -> Path | None:
    """The stored path is absolute, and the home may have been moved or copied since.

    Workers will read the file, and a row can name any path, such as that of a key.
    """
    written = as_text(row.get("stored_path"))
    name = written.replace("\\", "/").rpartition("/")[2]
    places = (board.folder / "attachments" / source.id / name, Path(written))
    for path in filter(os.path.isfile, places):
        # HERMES_KANBAN_ATTACHMENTS_ROOT may have put the cards' folders anywhere.
        is_its_own = source.id.startswith("t_") and path.resolve().parent.name == source.id
        if is_its_own or _is_under(board.folder / "attachments", path):
            return path
    return None


def _is_under(folder: Path, file: Path) -> bool:
    return os.path.isfile(file) and file.resolve().is_relative_to(folder.resolve())


def _logs(board: SourceBoard, source: SourceCard) -> list[Path]:
    """Oldest first: Hermes rotates ID.log to ID.log.1, and so on."""
    latest = f"{board.folder}/logs/{os.path.basename(source.id)}.log"
    found = [latest]
    while os.path.isfile(older := f"{latest}.{len(found)}"):
        found.append(older)
    return [path for path in map(Path, reversed(found)) if _is_under(board.folder / "logs", path)]


def _name(written: str, warn: Warn) -> str:
    try:
        name = plain_name(written)
    except KanproofError:
        name = "attachment"
    if name != written:
        warn(f"Its attachment '{written}' is named '{name}'.")
    return name
