"""Closing the pull request of a card that was given up, so that nobody merges it by mistake."""

from kanproof.board.context import Board
from kanproof.board.proof import pulls
from kanproof.model.cards import Card
from kanproof.model.errors import KanproofError, Refused
from kanproof.model.evidence import Proposed, Unbound
from kanproof.store import evidence


def withdraw(board: Board, card: Card) -> list[str]:
    """Gives warnings: the card stays given up whatever happens. Call it outside a transaction."""
    bound = pulls.binding(evidence.of_card(board.db, card.id))
    if bound is None or card.completed_at:
        return []
    try:
        was_merged = _close(board, card, bound)
    except KanproofError as error:
        return [f"{bound.url} is still open, and could be merged. Close it on the forge. {error}"]
    if was_merged:
        return [f"{bound.url} had already been merged, so the work is on {bound.base}."]
    with board.write():
        pulls.record(board, card, Unbound(number=bound.number))
        board.emit("pull_closed", card, number=bound.number, url=bound.url)
    return []


def _close(board: Board, card: Card, bound: Proposed) -> bool:
    """Gives whether it was too late."""
    from kanproof.forges.connecting import connect  # HTTP is slow to import

    rules = board.landing_for(card)
    if rules is None or rules.remote is None:
        raise Refused("This config does not name its forge.")
    forge = connect(rules, board.clock)
    pull = forge.pull(bound.number)
    if pull.repo_id != bound.repo_id:
        raise Refused(f"{forge.name} is no longer the repository that has it.")
    if pull.state == "open":
        forge.close_pull(pull.number)
    return pull.state == "merged"
