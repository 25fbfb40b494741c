"""What a worker is told of the plan that its card came from."""

import zlib
from collections.abc import Iterator
from pathlib import Path

from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.limits import KIB
from kanproof.model.text import clip, one_line
from kanproof.store import cards, plans
from kanproof.util.files import atomic_write

_NEIGHBOURS = 15  # on each side
_PREAMBLE_BYTES = 6 * KIB


def describe(board: Board, card: Card) -> str:
    """Describe the card's place in its plan. The file is withheld: it may hold hidden checks."""
    task = plans.TASK.of(card.examines or card.id).get(board.db)
    if not (task and (plan := plans.PLAN.of(task.plan).get(board.db))):
        return ""
    path = Path(plans.path_of(board.db, task))
    shown = path.relative_to(card.repo) if card.repo and path.is_relative_to(card.repo) else path
    place = " > ".join(filter(None, (plan.title, *task.headings, task.id)))
    parts = [
        f"This card is one task of {one_line(str(shown))}{place and ': '}{one_line(place, 500)}",
        "The board ticks its box, so leave the boxes alone."
        if task.has_box and card.is_code
        else "",
        _titled("What to build is in these copies", _spec_copies(board, card, task.plan)),
        _titled("The plan begins", _quoted(clip(plan.preamble, _PREAMBLE_BYTES))),
        _titled("Around it are these, which others do", _neighbours(board, card, plan.card_ids)),
    ]
    return "\n\n".join(filter(None, parts))


def copies_folder(board: Board, card: Card) -> Path:
    """Return the folder for copies of specs: among the attachments, which any run may read."""
    return board.paths.attachments(card.id) / "plan"


def _titled(title: str, lines: Iterator[str]) -> str:
    text = "\n".join(lines)
    return text and f"{title}:\n{text}"


def _quoted(text: str) -> Iterator[str]:
    return (f"> {line}" for line in text.splitlines())


def _spec_copies(board: Board, card: Card, number: int) -> Iterator[str]:
    specs = plans.SPECS.of(number).get(board.db) or {}
    folder = copies_folder(board, card) / f"{zlib.crc32(ascii(specs).encode()):08x}"
    for name, text in specs.items():
        if not (copy := folder / name).exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            atomic_write(copy, text.encode())
    yield from (f"- {one_line(str(folder / name))}" for name in list(specs)[:_NEIGHBOURS])
    if len(specs) > _NEIGHBOURS:
        yield f"- and more in {folder}"


def _neighbours(board: Board, card: Card, card_ids: list[str]) -> Iterator[str]:
    at = card_ids.index(card.id) if card.id in card_ids and card_ids[1:] else None
    near = [] if at is None else card_ids[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS + 1]
    for other in filter(None, (cards.get(board.db, card_id) for card_id in near)):
        status = "this card" if other.id == card.id else other.status
        yield f"- {other.id} ({status}) {one_line(other.title, 120)}"
