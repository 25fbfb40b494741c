"""What people and workers write on a card: comments, and the hand-off that ends a run."""

from typing import Any

import msgspec

from kanproof.board.context import Board
from kanproof.model.cards import Card, Comment
from kanproof.model.errors import InvalidInput, LimitExceeded
from kanproof.model.limits import METADATA_DEPTH, NAME_BYTES, NOTE_BYTES, check_size
from kanproof.model.text import one_line, require_text
from kanproof.store import cards


def author_for(board: Board, claimed: str | None) -> str:
    """Return the author to record. Only a person may write under another name."""
    if claimed is None or board.actor.role != "person":
        return board.actor.name
    return require_text("The author", claimed, NAME_BYTES)


def add_comment(board: Board, card: Card, body: str, author: str | None = None) -> Comment:
    comment = Comment(
        id=0, card_id=card.id, author=author_for(board, author), body=body, created_at=board.now()
    )
    cards.insert_comment(board.db, comment)
    board.change(card)
    board.emit("commented", card, author=comment.author, len=len(body))
    return comment


def optional_note(what: str, text: str | None) -> str | None:
    """Validate a note that may be left out, but may not be blank."""
    return None if text is None else require_text(what, text, NOTE_BYTES)


def check_metadata(metadata: dict[str, Any] | None) -> None:
    if metadata is None:
        return
    level: list[Any] = [metadata]
    for _ in range(METADATA_DEPTH + 1):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = [inner for values in nested for inner in values]
    if level:
        raise LimitExceeded(f"The metadata is nested more than {METADATA_DEPTH} deep.")
    try:
        check_size("The metadata", len(msgspec.json.encode(metadata)), NOTE_BYTES)
    except (TypeError, UnicodeEncodeError) as error:
        raise InvalidInput(f"The metadata is not valid JSON: {error}.") from None


def preview(text: str | None) -> str | None:
    """Shorten a text to the first line, for an event's payload."""
    return text.splitlines()[0][:400] if text else None


def as_reason(text: str) -> str:
    """Shorten a text to one line, for a card's reason. Its thread keeps the whole text."""
    return one_line(text, 1000)
