"""The links between imported cards."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from kanproof.board.context import Board
from kanproof.board.importing.notes import Notes
from kanproof.store import links


def relink(
    board: Board, parents: Mapping[str, Sequence[str]], known: Collection[str], notes: Notes
) -> None:
    """Give each card exactly these parents, bar any that would close a cycle.

    `known` cards were on the board before. Only a link that is new to one of them can close a
    cycle with the links that were there, so only those few are checked by a search.
    """
    late = []
    for child in known:
        for parent in set(links.parent_ids(board.db, child)).difference(parents[child]):
            links.remove(board.db, parent, child)
    for parent, child, closes_cycle in _walk(parents):
        if closes_cycle:
            _refuse(parent, child, notes)
        elif child not in known:
            links.add(board.db, parent, child)
        elif parent not in links.parent_ids(board.db, child):
            late.append((parent, child))
    for parent, child in late:
        if links.leads_to(board.db, child, parent):
            _refuse(parent, child, notes)
        else:
            links.add(board.db, parent, child)


def _walk(parents: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, bool]]:
    """Each link once, depth first. One that points back into the path closes a cycle."""
    seen: set[str] = set()
    for start in parents:
        path = {} if start in seen else {start: iter(parents[start])}
        stack = list(path)
        seen.add(start)
        while stack:
            if (parent := next(path[stack[-1]], None)) is None:
                del path[stack.pop()]
                continue
            yield parent, stack[-1], parent in path
            if parent not in seen:
                seen.add(parent)
                path[parent] = iter(parents.get(parent, ()))
                stack.append(parent)


def _refuse(parent: str, child: str, notes: Notes) -> None:
    notes.add(f"{parent} -> {child}", "This link was left out: it closes a cycle.")
