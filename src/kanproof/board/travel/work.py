"""A code card's work, from the machine where it was done to whichever needs it next."""

from functools import partial
from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.travel import freight, homes, labels, mirroring
from kanproof.board.travel.labels import Work
from kanproof.model.cards import Card
from kanproof.model.errors import StaleRun
from kanproof.model.evidence import HandIn
from kanproof.repo import ledgers, packs, pins, workspaces
from kanproof.repo.git import Git
from kanproof.repo.ledgers import Workspace
from kanproof.store import evidence, parcels, runs
from kanproof.store.parcels import Parcel


def send(board: Board, card: Card, workspace: Workspace) -> None:
    """Put on the board the work that was last saved from the workspace."""
    ledger = ledgers.load(workspace)
    if not (homes.travels(board) and ledger and (saved := ledger.saved)):
        return
    earlier = parcels.of_owner(board.db, "work", card.id)
    last = labels.work_in(earlier[-1]).saved.commit if earlier else saved.built_on
    if saved.commit != last:
        label = Work(str(card.repo), saved, ledger.conflicts)
        git = Git(workspace.repo)
        fill = partial(packs.write, git, tips=[saved.commit], known=[saved.built_on])
        freight.send(board, "work", card.id, label, fill, on_arrival=partial(check_turn, board))
        facts = evidence.of_latest_hand_in(board.db, card.id)
        judged = [fact.commit for fact in facts if isinstance(fact, HandIn)]
        freight.discard(board, (p for p in earlier if labels.work_in(p).saved.commit not in judged))
    ledger.shared = saved.commit
    ledgers.store(workspace, ledger)


def check_turn(board: Board) -> None:
    """A run that was given up for lost must not undo the work of the one that took its place."""
    if board.actor.run_id is not None:
        run = runs.get(board.db, board.actor.run_id)
        if not (run.live or run.is_open):
            raise StaleRun(f"Run {run.id} was given up, so its work stays on its machine.")


def newer(board: Board, card: Card, workspace: Workspace) -> Work | None:
    """The card's latest work, now in this machine's repository, if the workspace is behind it."""
    if parcel := _ahead_of(board, card, workspace):
        unpack(board, parcel)
    return labels.work_in(parcel) if parcel else None


def is_current(board: Board, card: Card, workspace: Workspace) -> bool:
    return _ahead_of(board, card, workspace) is None


def catch_up(board: Board, card: Card, workspace: Workspace) -> None:
    """Even a workspace that is not behind needs its commits, if the repository has moved."""
    for parcel in parcels.of_owner(board.db, "work", card.id)[-1:]:
        unpack(board, parcel)
    if work := newer(board, card, workspace):
        workspaces.start_from(workspace, work.saved, work.conflicts)


def fetch(board: Board, card: Card, hand_in: HandIn) -> Path:
    """A repository on this machine that has the hand-in."""
    assert card.repo is not None
    if not hand_in.commit:
        return Path(card.repo)
    for parcel in parcels.of_owner(board.db, "work", card.id):
        if labels.work_in(parcel).saved.commit == hand_in.commit:
            return unpack(board, parcel)
    return mirroring.with_commit(board, card.repo, hand_in.commit)  # landed, and cleared since


def unpack(board: Board, parcel: Parcel) -> Path:
    work = labels.work_in(parcel)
    git = Git(mirroring.with_commit(board, work.repo, work.saved.built_on))
    if not packs.present(git, [work.saved.commit]):
        with freight.opened(board, parcel) as file:
            packs.read(git, file)
    pins.keep(git, parcel.owner, work.saved.commit)
    return git.folder


def _ahead_of(board: Board, card: Card, workspace: Workspace) -> Parcel | None:
    sent = parcels.of_owner(board.db, "work", card.id)
    ledger = ledgers.load(workspace) if sent else None
    known = (ledger.shared, ledger.saved and ledger.saved.commit) if ledger else ()
    return sent[-1] if sent and labels.work_in(sent[-1]).saved.commit not in known else None
