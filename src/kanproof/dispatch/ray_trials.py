"""Having Ray place a candidate's set-up and checks on a node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from kanproof.board.context import Board
from kanproof.board.runs import room
from kanproof.cluster.link import Link
from kanproof.landing import errands
from kanproof.landing.errands import Errand, Tidings
from kanproof.landing.trials import Elsewhere
from kanproof.model.cluster import ClusterError, Survey


@contextmanager
def on_cluster(board: Board) -> Iterator[Elsewhere]:
    """Ray is reached only if a trial is run. Those still under way end with it."""
    with Link(board.config, board.places) as link:
        yield partial(errands.observe, board, partial(_place, link))


def _place(
    link: Link, board: Board, errand: Errand, cancelled: Callable[[], bool]
) -> Tidings | None:
    needs, fit = errand.landing.needs, room.fit_nodes(board)
    assert needs is not None
    nodes = (room.last_survey(board) or Survey()).nodes
    able = [node.id for node in nodes if node.id in fit and needs.times_within(node.total)]
    if not able:
        raise ClusterError(f"No node that is fit for work has {needs}, as [landing] asks.")
    board.db.rest()
    return link.run(errands.carry_out, errand, needs=needs, nodes=able, cancelled=cancelled)
