"""Moves the base branch to a tested commit and records the landing, exactly once.

The intent to move is stored first. After that, even after a crash, git is asked where the base is.
"""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.evidence import landing
from kanproof.git import bases
from kanproof.landing.attempts import RECOVERABLE_ERRORS, LockedWorkDir, Wait, waiting_on
from kanproof.model.cards import Card
from kanproof.model.evidence import Candidate


def move_base(board: Board, card: Card, candidate: Candidate, work_dir: LockedWorkDir) -> bool:
    """Move the base to the candidate, as the stored intent says. Return whether the card landed."""
    assert card.repo is not None
    assert card.base is not None
    # Git outlives a killed dispatcher, so it shares the lock and the next one waits for it.
    hold = (work_dir.lock.fileno(),)
    try:
        bases.move(Path(card.repo), card.base, candidate.onto, candidate.commit, hold=hold)
    except RECOVERABLE_ERRORS as error:
        return reconcile(board, card, waiting_on(error))
    return reconcile(board, card)


def reconcile(board: Board, card: Card, wait: Wait | None = None) -> bool:
    """Land the card if git shows that the base moved, or else drop the stored intent.

    The caller must hold the base's lock.
    """
    assert card.repo is not None
    assert card.base is not None
    assert card.moving_base_to is not None
    try:
        landed = bases.holds(Path(card.repo), card.base, card.moving_base_to)
    except RECOVERABLE_ERRORS as error:
        landed, wait = False, wait or waiting_on(error)
    with board.write():
        current = landing.still_landing(board, card)
        if current is None:
            return False
        if landed:
            landing.land(board, current, card.moving_base_to)
        else:
            landing.abandon_move(board, current)
            if wait:
                landing.wait(board, current, wait.reason, wait.waits_for)
    return landed
