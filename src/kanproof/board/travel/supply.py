"""The dispatcher on a repository's own machine publishes the base, for the runs on others."""

from kanproof.board.context import Board
from kanproof.board.travel import homes
from kanproof.model.errors import KanproofError, StorageError
from kanproof.model.text import one_line
from kanproof.store import cards, parcels, runs
from kanproof.system.locks import Lock


def answer(board: Board) -> None:
    """With Ray it does not wait to be asked, as the dispatcher may be gone by then."""
    for repo, home in homes.all_of(board).items():
        if home.is_asked or _has_new_run(board, repo, home):
            homes.claim(board, repo)
            if homes.is_mine(board, homes.of(board, repo)):
                refresh(board, repo)


def refresh(board: Board, repo: str) -> None:
    from kanproof.board.travel.publishing import publish

    with Lock.acquire(board.places.locks / "publishing"):
        # Noted before the base is read, so that the base is no older than any of these runs.
        with board.db.transaction():
            homes.change(board, repo, is_asked=False)
            active = [*runs.live(board.db), *runs.claimed_by_hand(board.db)]
        at_work = filter(None, (cards.get(board.db, run.card_id) for run in active))
        branch, trouble = homes.usual_branch(board, repo), None
        wanted = {branch, *(card.base for card in at_work if card.repo == repo)}
        try:
            publish(board, repo, sorted(filter(None, wanted)))
        except StorageError:
            raise
        except (KanproofError, OSError) as error:
            trouble = one_line(str(error))
        as_of = max([homes.of(board, repo).as_of_run, *(run.id for run in active)])
        with board.db.transaction():
            homes.change(board, repo, branch=branch, as_of_run=as_of, trouble=trouble)


def _has_new_run(board: Board, repo: str, home: homes.Home) -> bool:
    if board.config.engine != "ray":
        return False
    return parcels.last_run_in(board.db, repo) > home.as_of_run
