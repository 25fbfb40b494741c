"""Which branch a card lands on: the config's base, unless it was given one of its own.

Only a command that starts work moves cards to its config's base. If reading the board did, a look
from another branch, whose kanproof.toml differs, would redirect a night's work.
"""

from contextlib import suppress
from pathlib import Path

from kanproof.board import onto
from kanproof.board.context import Board
from kanproof.git import locate
from kanproof.model.cards import BaseSource, Card
from kanproof.model.errors import InvalidInput, Refused
from kanproof.store import evidence, links, memos
from kanproof.store.bases import change_job, one_card_per_base, rename_memos, sharing_base_with

Base = tuple[str, BaseSource]


def choose(board: Board, repo: str, own: str | None = None) -> Base:
    """Choose the base for new work, and refuse one that does not exist."""
    if own:
        return board.repos.base_for(repo, own), "card"
    named = onto.branch_for(board, repo) or _in_config(board, repo)
    return board.repos.base_for(repo, named), "config" if named else "checkout"


def shown(board: Board, card: Card) -> str | None:
    """Return the base to show for the card under this config, without reading the disk."""
    follows = card.repo and card.base_source != "card" and card.completed_at is None
    return (follows and _in_config(board, card.repo)) or card.base


def due(board: Board, card: Card) -> Base:
    """Return the base on which a code card should land now.

    With no base in the config, it keeps the branch that was checked out when it was made, for as
    long as there is one: a person who switches branches does not want cards to land there.
    """
    repo, kept = str(card.repo), (str(card.base), card.base_source)
    if card.base_source == "card" or board.landing_for(card) is None:
        return kept
    if named := onto.branch_for(board, repo) or _in_config(board, repo):
        return named, "config"
    if card.base_source == "config" or is_gone(board, card):
        with suppress(InvalidInput):  # whatever next needs the base gives the reason
            return choose(board, repo)
    return kept


def is_gone(board: Board, card: Card) -> bool:
    """Whether its base has been renamed or deleted."""
    repo = Path(str(card.repo))
    if board.repos.elsewhere(card.repo) or not locate.is_repo(repo):
        return False
    try:
        locate.resolve_base(repo, card.base)
    except InvalidInput:
        return True
    return False


def deployed_from(board: Board, card: Card) -> str:
    """The base on which a card landed, or the config's if that one is gone."""
    successor = is_gone(board, card) and default_base(board, str(card.repo))
    return successor or str(card.base)


def default_base(board: Board, repo: str) -> str | None:
    try:
        return locate.resolve_base(Path(repo), _in_config(board, repo))
    except InvalidInput:  # as with no branch checked out; cards that exist name their own
        return None


def check_parents(board: Board, card: Card) -> None:
    """Refuse a base that lacks the work of a parent which landed on another."""
    from kanproof.git import bases, tracing  # not at the top: short commands import us
    from kanproof.git.command import Git

    repo, landing = Path(str(card.repo)), board.landing_for(card)
    for parent in links.done_parents(board.db, card.id):
        seen = evidence.latest_location(board.db, parent)
        branch = seen.branch if seen else parent.base
        is_on_other_base = parent.repo == card.repo and branch != card.base
        if is_on_other_base and (commit := evidence.commit_now(board.db, parent)):
            tip = bases.tip(repo, str(card.base), landing.remote if landing else None)
            if not tracing.trace(Git(repo), tip, [commit])[commit].is_in:
                raise Refused(
                    f"Its parent {parent.id} landed on {branch}, and {card.base} lacks that "
                    f"work. Merge it, or run `kanproof edit {card.id} --base {branch}` or "
                    f"`kanproof unlink {parent.id} {card.id}`."
                )


def follow_config(board: Board) -> None:
    """Move every job, and every card that has not landed, to its current base."""
    from kanproof.store import jobs

    for sample in one_card_per_base(board.db):
        if (base := due(board, sample)) != (sample.base, sample.base_source):
            was_renamed = base[0] != sample.base and is_gone(board, sample)
            with board.write():
                if was_renamed:  # the old name's earlier test suites still apply
                    old, new = (f"{sample.repo}:{name}" for name in (sample.base, base[0]))
                    rename_memos(board.db, old, new)
                for card in sharing_base_with(board.db, sample):
                    if not card.moving_base_to:
                        _change(board, card, base)
    for job in jobs.every(board.db):
        card = job.template
        if card.is_code and (base := due(board, card)) != (card.base, card.base_source):
            with board.write():
                change_job(board.db, job.id, base=base[0], base_source=base[1])


def follow(board: Board, card: Card) -> None:
    """Move one card to its current base. Call it inside a transaction."""
    if card.is_code:
        _change(board, card, due(board, card))


def edited(board: Board, card: Card, requested: str) -> Base:
    """Validate the base that a person gave in an edit. A blank one means the config's."""
    if not card.is_code:
        raise Refused(f"{card.id} lands no code, so it has no base.")
    if card.completed_at is not None or card.moving_base_to:
        raise Refused(f"{card.id} has landed on {card.base}, or is landing there right now.")
    base = choose(board, str(card.repo), requested.strip())
    if base[0] == card.branch_name:
        raise InvalidInput(f"'{card.branch_name}' is the card's own branch. Name another base.")
    return base


def note_commit(board: Board, repo: str, base: str) -> None:
    """Remember a commit by which the repository can be known in another folder."""
    tip = locate.stored_tip(Path(repo), base)
    if tip and tip != memos.KNOWN_COMMIT.of(repo).get(board.db):
        with board.db.transaction():  # not `write`: no dispatcher needs waking for this
            memos.KNOWN_COMMIT.of(repo).put(board.db, tip)


def _change(board: Board, card: Card, base: Base) -> None:
    was, (branch, source) = card.base, base
    if (was, card.base_source) != base:
        board.change(card, base=branch, base_source=source)
    if was != branch:
        board.emit("base_changed", card, base=branch, was=was)


def _in_config(board: Board, repo: str | None) -> str | None:
    landing = board.config.landing
    return landing.base if landing and landing.repo == repo else None
