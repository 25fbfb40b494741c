"""Having Ray place a candidate's set-up and checks on a node."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from kanproof.board.context import Board
from kanproof.board.runs import room
from kanproof.cluster.link import Link
from kanproof.landing import errands
from kanproof.landing.errands import Errand, Tidings
from kanproof.landing.trials import Elsewhere
from kanproof.model.cluster import ClusterError
from kanproof.model.errors import StorageError

_LOOK_SECONDS = 5


@contextmanager
def on_cluster(board: Board) -> Iterator[Elsewhere]:
    """Ray is reached only if a trial is run. Those still under way end with it."""
    with Link(board.config, board.places) as link:
        yield partial(errands.observe, board, partial(_place, link))


def _place(
    link: Link, board: Board, errand: Errand, cancelled: Callable[[], bool]
) -> Tidings | None:
    needs = errand.landing.needs
    assert needs is not None
    if not (able := room.fit_nodes(board, needs)):
        raise ClusterError(f"No node that is fit for work has {needs}, as [landing] asks.")
    next_look = time.monotonic() + _LOOK_SECONDS

    def must_stop() -> bool:
        """Ray would keep a task waiting for ever for nodes that have gone."""
        nonlocal next_look
        if time.monotonic() < next_look:
            return cancelled()
        next_look = time.monotonic() + _LOOK_SECONDS
        with suppress(StorageError):  # the checks need no database
            return cancelled() or not set(able) & set(room.fit_nodes(board, needs))
        return cancelled()

    tidings = link.run(errands.carry_out, errand, needs=needs, nodes=able, cancelled=must_stop)
    if tidings is None and not cancelled():
        raise ChildProcessError("The nodes that could run them have gone.")
    return tidings
