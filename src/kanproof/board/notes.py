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
    """An agent always writes under its own name."""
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
    """It may be left out, but not blank."""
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
    """What an event carries of a longer text."""
    return text.splitlines()[0][:400] if text else None


def as_reason(text: str) -> str:
    """A card's reason is one line. The whole text is in its thread."""
    return one_line(text, 1000)
