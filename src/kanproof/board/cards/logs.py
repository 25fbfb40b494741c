"""A card's logs: the output of its workers, Codex, judges, failed checks and deploys."""

from collections.abc import Iterator

from msgspec import Struct

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, operation
from kanproof.model.cards import Card, Size
from kanproof.model.evidence import CheckResult, HandIn
from kanproof.model.lifecycle import PERSON
from kanproof.store import cluster, evidence, runs
from kanproof.util.logs import read_log

DEPLOY_PREFIX = "deploy-"


class LogQuery(CardRequest, kw_only=True):
    tail: Size | None = None


class Log(Struct, kw_only=True):
    task_id: str
    log: str


@operation("log", PERSON, reads=True)
def log(board: Board, request: LogQuery) -> Log:
    """What a card's workers and its failed checks printed, or only the last `tail` bytes."""
    card = board.card(request.task_id)
    whole = b"\n".join(
        f"--- {heading} ---\n".encode() + output
        for heading, name in _logs(board, card)
        if (output := read(board, card.id, name, request.tail))
    )
    wanted = whole if request.tail is None else whole[max(len(whole) - request.tail, 0) :]
    return Log(task_id=card.id, log=wanted.decode(errors="replace"))


def read(board: Board, card_id: str, name: str, tail: int | None = None) -> bytes:
    """Read a log from this machine's file, or else from the board's copy."""
    here = read_log(board.paths.logs(card_id) / name, tail)
    return here or cluster.read_log(board.db, card_id, name, tail)


def _logs(board: Board, card: Card) -> Iterator[tuple[str, str]]:
    """List the heading and name of each log, whether it is on this machine or only on the board."""
    here = (path.name for path in board.paths.logs(card.id).glob("*.log"))
    names = sorted({*here, *cluster.log_names(board.db, card.id)}, key=lambda n: (len(n), n))
    failed: dict[int | None, list[CheckResult]] = {}
    run_id = None
    for fact in evidence.of_card(board.db, card.id):
        if isinstance(fact, HandIn):
            run_id = fact.run_id
        elif isinstance(fact, CheckResult) and fact.result != "pass" and fact.log:
            failed.setdefault(run_id, []).append(fact)
    for run in runs.of_card(board.db, card.id):
        yield f"run {run.id} ({run.lane})", board.paths.run_log(card.id, run.id).name
        yield from _codex_and_judge_logs(names, run.id)
        for result in failed.get(run.id, ()):
            heading = f"check {result.check.name} on the work of run {run.id}: {result.result}"
            yield heading, result.log
    for name in names:
        if name.startswith(DEPLOY_PREFIX):
            yield f"deploy {name.removeprefix(DEPLOY_PREFIX).removesuffix('.log')}", name


def _codex_and_judge_logs(names: list[str], run_id: int) -> Iterator[tuple[str, str]]:
    prefix = f"run-{run_id}-codex-"
    for name in names:
        if name.startswith(prefix):
            number = name.removeprefix(prefix).removesuffix(".log")
            yield f"Codex, attempt {number} in run {run_id}", name
    yield f"the goal's judge in run {run_id}", f"run-{run_id}-judge.log"
