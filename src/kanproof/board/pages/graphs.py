"""Which cards wait for which, for drawing."""

from kanproof.board.context import Board
from kanproof.board.operations import CardRequest, Reply, operation
from kanproof.board.pages.tiles import Tile, Tiler
from kanproof.model.actors import PERSON
from kanproof.store import links, pictures

GRAPH_CARDS = 200


class Graph(Reply, kw_only=True):
    cards: list[Tile]
    links: list[tuple[str, str]]  # a parent, then its child
    is_whole: bool


@operation("graph", PERSON)
def graph(board: Board, request: CardRequest) -> Graph:
    """Which cards wait for which: around one card, or else among the latest that have links."""
    with board.read():
        if request.task_id is None:
            found = pictures.latest_linked(board.db, GRAPH_CARDS + 1)[::-1]
            shown = found[-GRAPH_CARDS:]
        else:
            found = pictures.linked_with(board.db, board.card(request.task_id).id, GRAPH_CARDS + 1)
            shown = found[:GRAPH_CARDS]
        tiler, known = Tiler(board), set(shown)
        return Graph(
            cards=[tiler.tile(board.card(card_id)) for card_id in shown],
            links=[(p, c) for c in shown for p in links.parent_ids(board.db, c) if p in known],
            is_whole=len(found) <= GRAPH_CARDS,
        )
