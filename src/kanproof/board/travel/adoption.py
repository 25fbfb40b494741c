"""Making this machine's copy of a repository the one in which cards land."""

from pathlib import Path

from kanproof.board.context import Board
from kanproof.board.travel import homes, labels
from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.repo import bases, locate, packs
from kanproof.repo.git import Git
from kanproof.store import cards, evidence


def adopt(board: Board, repo: Path) -> None:
    """Unlanded work is on the board, but what has landed must be in this copy already."""
    name = str(repo)
    if not homes.travels(board):
        raise Refused("This board is a file that one machine uses, so there is nothing to adopt.")
    if not locate.is_repo(repo):
        raise Refused(f"{repo} is not a git repository. Run this in your clone of the project.")
    landed = _last_landed(board, repo)
    _check_up_to_date(board, repo, landed)
    branch = homes.usual_branch(board, name)
    with board.write():
        is_moving = any(card.moving_base_to for card in cards.search(board.db, status="landing"))
        if is_moving or _last_landed(board, repo) != landed:
            raise Refused("A card is being landed at this moment. Try again shortly.")
        homes.change(board, name, machine=homes.this_machine(board), branch=branch, trouble=None)
        labels.put_manifest(board, name, None)
        board.emit("repository_adopted", None, repo=name, host=homes.of(board, name).host)


def _last_landed(board: Board, repo: Path) -> dict[str, Card]:
    """On each base."""
    with board.read():
        own = [card for card in cards.search(board.db, archived=True) if card.repo == str(repo)]
        landed = [card for card in own if evidence.commit_now(board.db, card)]
    return {str(card.base): card for card in sorted(landed, key=lambda c: c.completed_at or 0)}


def _check_up_to_date(board: Board, repo: Path, landed: dict[str, Card]) -> None:
    git = Git(repo)
    for base, card in landed.items():
        rules, commit = board.landing_for(card), str(evidence.commit_now(board.db, card))
        tip = bases.tip(repo, base, rules.remote if rules else None)
        if not (packs.present(git, [commit]) and git.contains(tip, commit)):
            raise Refused(
                f"{base} in {repo} lacks {commit[:12]}, as which {card.id} landed. Pull it from "
                f"{homes.of(board, str(repo)).host} first, with refs/notes/kanproof for receipts."
            )
