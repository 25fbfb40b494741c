"""The step that must happen exactly once: moving the base, and recording that it moved.

The intent is stored first. Whatever happens after that, git is asked where the base is.
"""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.proof import landing
from kanproof.git import bases
from kanproof.landing.attempts import TROUBLE, LockedWorkDir, Wait, waiting_on
from kanproof.model.cards import Card
from kanproof.model.evidence import Candidate


def move_base(board: Board, card: Card, candidate: Candidate, bench: LockedWorkDir) -> bool:
    """Carry out the stored intent. Says whether the card landed."""
    assert card.repo is not None
    assert card.base is not None
    # Git outlives a killed lander, so it shares the lock: the next lander looks only afterwards.
    hold = (bench.lock.fileno(),)
    try:
        bases.move(Path(card.repo), card.base, candidate.onto, candidate.commit, hold=hold)
    except TROUBLE as trouble:
        return reconcile(board, card, waiting_on(trouble))
    return reconcile(board, card)


def reconcile(board: Board, card: Card, wait: Wait | None = None) -> bool:
    """Settle a stored intent by what git shows. The caller holds the base's bench."""
    assert card.repo is not None
    assert card.base is not None
    assert card.moving_base_to is not None
    try:
        landed = bases.holds(Path(card.repo), card.base, card.moving_base_to)
    except TROUBLE as trouble:
        landed, wait = False, wait or waiting_on(trouble)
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
