"""What `run` shows as it goes: plain lines, and in a terminal a live summary under them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.cli import output
from kanproof.model.durations import spell_duration
from kanproof.model.text import one_line
from kanproof.observe.narration import narrate
from kanproof.store import cards

if TYPE_CHECKING:
    from rich.console import RenderableType

_SUMMARY_SECONDS = 0.5
_ACTIVE_SHOWN = 12


class PlainProgress:
    """A line for each event that marks progress."""

    def __init__(self, board: Board, say: Callable[[str], None]) -> None:
        self._board = board
        self._say = say
        self._cursor = operations.call(board, "events", {})["cursor"]

    def update(self) -> None:
        more = True
        while more:
            page = operations.call(self._board, "events", {"after": self._cursor})
            self._cursor, more = page["cursor"], page["more"]
            for event in page["events"]:
                if sentence := narrate(event):
                    clock = time.strftime("%H:%M:%S", time.localtime(event["created_at"]))
                    self._say(f"{clock}  {self._name(event['task_id'])}{sentence}")

    def _name(self, card_id: str | None) -> str:
        card = cards.get(self._board.db, card_id) if card_id else None
        return f"{card.id}  {one_line(card.title, 40)}: " if card else ""


@contextmanager
def showing(board: Board, stream: TextIO) -> Iterator[Callable[[], None]]:
    """Gives what to call whenever the board may have changed."""
    if not stream.isatty():
        yield PlainProgress(board, lambda line: output.say(line, stream)).update
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    lines, drawn_at = PlainProgress(board, console.print), 0.0

    def update() -> None:
        nonlocal drawn_at
        lines.update()
        if time.monotonic() - drawn_at > _SUMMARY_SECONDS:
            drawn_at = time.monotonic()
            live.update(_summary(board))

    with Live(_summary(board), console=console, transient=True, refresh_per_second=8) as live:
        yield update


def _summary(board: Board) -> "RenderableType":
    from rich.console import Group
    from rich.progress_bar import ProgressBar
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    counts = operations.call(board, "stats", {})["by_status"]
    active = Table.grid(padding=(0, 2))
    for status in ("running", "qc_review", "landing"):
        for card in cards.search(board.db, status=status, limit=_ACTIVE_SHOWN):
            since = spell_duration(board.now() - card.updated_at)
            title = Text(one_line(card.title), no_wrap=True, overflow="ellipsis")
            active.add_row(Text(card.id, "dim"), Text(status, "cyan"), since, title)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    bar = ProgressBar(sum(counts.values()) or 1, counts.get("done", 0), width=40)
    return Group("", active, bar, "", Spinner("dots", Text(tally)))
