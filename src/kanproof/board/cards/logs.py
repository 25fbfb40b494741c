"""A card's logs: what its workers and their helpers printed, and the checks that failed."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, operation
from kanproof.model.actors import PERSON
from kanproof.model.cards import Card
from kanproof.model.drafts import Size
from kanproof.model.evidence import CheckResult, HandIn
from kanproof.store import evidence, runs
from kanproof.system.logs import read_log


class LogQuery(CardRequest, kw_only=True):
    tail: Size | None = None


class Log(Struct, kw_only=True):
    task_id: str
    log: str


@operation("log", PERSON)
def log(board: Board, request: LogQuery) -> Log:
    """What a card's workers and its failed checks printed, or only the last `tail` bytes."""
    card = board.card(request.task_id)
    whole = b"\n".join(
        f"--- {heading} ---\n".encode() + output
        for heading, path in _logs(board, card)
        if (output := read_log(path, request.tail))
    )
    wanted = whole if request.tail is None else whole[max(len(whole) - request.tail, 0) :]
    return Log(task_id=card.id, log=wanted.decode(errors="replace"))


def _logs(board: Board, card: Card) -> Iterator[tuple[str, Path]]:
    failed: dict[int | None, list[CheckResult]] = {}
    run_id = None
    for fact in evidence.of_card(board.db, card.id):
        if isinstance(fact, HandIn):
            run_id = fact.run_id
        elif isinstance(fact, CheckResult) and fact.result != "pass" and fact.log:
            failed.setdefault(run_id, []).append(fact)
    for run in runs.of_card(board.db, card.id):
        yield f"run {run.id} ({run.lane})", board.places.run_log(card.id, run.id)
        yield from _of_helpers(board.places.logs(card.id), run.id)
        for result in failed.get(run.id, ()):
            heading = f"check {result.check.name} on the work of run {run.id}: {result.result}"
            yield heading, board.places.logs(card.id) / result.log


def _of_helpers(folder: Path, run_id: int) -> Iterator[tuple[str, Path]]:
    attempts = folder.glob(f"run-{run_id}-codex-*.log")
    for path in sorted(attempts, key=lambda path: (len(path.name), path.name)):
        yield f"Codex, attempt {path.stem.rpartition('-')[2]} in run {run_id}", path
    yield f"the goal's judge in run {run_id}", folder / f"run-{run_id}-judge.log"
