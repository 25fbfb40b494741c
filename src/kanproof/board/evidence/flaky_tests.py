"""Remembers which of a repository's tests are flaky, so that later cards need not find out."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.model.cards import Card
from kanproof.model.evidence import STEADY_RUNS, FlakyTest
from kanproof.model.text import code_line
from kanproof.store import memos


class _Entry(Struct, frozen=True):
    flaky: FlakyTest
    first_met_by: str  # the card on which the report names it
    landings_since_failure: int = 0


_KNOWN = memos.Memo("flaky tests", dict[str, _Entry])  # by repository and base


def known(board: Board, card: Card) -> list[FlakyTest]:
    return [entry.flaky for entry in _entries(board, card).values()]


def note_landing(board: Board, card: Card, met: Sequence[FlakyTest]) -> None:
    """Keep what the card met. A test that has long stopped failing counts as steady again."""
    before = _entries(board, card)
    entries = {
        test: replace(entry, landings_since_failure=entry.landings_since_failure + 1)
        for test, entry in before.items()
        if entry.landings_since_failure + 1 < STEADY_RUNS
    }
    for flaky in met:
        earlier = before.get(flaky.test)
        entries[flaky.test] = _Entry(flaky, earlier.first_met_by if earlier else card.id)
    if entries != before:
        _KNOWN.of(card.repo, card.base).put(board.db, entries)


def first_met_by(board: Board, card: Card) -> list[FlakyTest]:
    entries = _entries(board, card).values()
    return [entry.flaky for entry in entries if entry.first_met_by == card.id]


def describe(flaky: FlakyTest) -> str:
    return (
        f"{code_line(flaky.test, 160)} is flaky, and no card is blamed for it: it failed "
        f"{flaky.failed} of {flaky.passed + flaky.failed} runs on the base at {flaky.commit[:12]}"
    )


def _entries(board: Board, card: Card) -> dict[str, _Entry]:
    return _KNOWN.of(card.repo, card.base).get(board.db) or {}
