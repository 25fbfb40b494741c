"""What a worker said last: its hand-off if it gave none, or a clue to why it stopped."""

from kanproof.board.context import Board
from kanproof.model.runs import Run, WorkerExit
from kanproof.model.text import one_line, printable
from kanproof.system.logs import read_log

_LAST_OUTPUT_BYTES = 2000


def last_words(board: Board, run: Run, ended: WorkerExit) -> str:
    """An agent's last message, or how a plain program's output ended."""
    if ended.last_message is not None:
        return ended.last_message
    output = read_log(board.places.run_log(run.card_id, run.id), _LAST_OUTPUT_BYTES)
    return printable(output.decode(errors="replace")).strip()


def as_clue(words: str) -> str:
    return f"It last said: {one_line(words.splitlines()[-1], 300)}"
