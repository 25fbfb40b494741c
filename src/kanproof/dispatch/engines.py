"""An engine has one job: to start a run's supervisor somewhere."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from kanproof.board.context import Board
from kanproof.board.runs import exits
from kanproof.model.runs import Run
from kanproof.model.settings import ClusterError
from kanproof.supervisor.fork_server import ForkServer, RunSpec


class Engine(Protocol):
    def start(self, spec: RunSpec) -> None: ...

    def reap(self) -> None:
        """Forget the supervisors that have exited."""


@contextmanager
def open_engine(board: Board, prepare: Callable[[], None] | None = None) -> Iterator[Engine]:
    """Open the engine that the config names. Its runs go on after it is closed.

    `prepare` is slow work that must come before any run. A fork server starts meanwhile, while a
    cluster is surveyed afterwards, so that the survey is fresh.
    """
    if board.config.engine == "local":
        with ForkServer(board.paths) as fork_server:
            if prepare:
                fork_server.warm_up()
                prepare()
            yield fork_server
        return
    if prepare:
        prepare()
    from kanproof.cluster.engine import RayEngine

    with RayEngine(board) as engine:
        yield engine


def launch(engine: Engine, board: Board, run: Run) -> None:
    try:
        engine.start(RunSpec.of(board, run))
    except ClusterError as error:
        exits.abandon_launch(board, run.id, str(error), is_free=True)
    except OSError as error:
        exits.record(board, run.id, exits.failure_to_start(error))
