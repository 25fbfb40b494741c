"""Keeping landed cards in step with git, where people revert, reset, rebase and delete branches.

While a base stands still, or moves only by landings, this costs one query and one read of its ref.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board import transitions
from kanproof.board.context import Board
from kanproof.board.verdicts import record_verdict
from kanproof.cluster import repo_owner
from kanproof.git import tips
from kanproof.git.locate import is_repo
from kanproof.model.cards import Card
from kanproof.model.checker import spell_located, spell_reverted
from kanproof.model.errors import GitError, StorageError
from kanproof.model.evidence import Located, Reverted
from kanproof.model.lifecycle import DISPATCHER
from kanproof.store import bases, cards, evidence, links
from kanproof.store.bases import SeenBase

Sighting = tuple[Card, Reverted | Located]


def follow(board: Board) -> None:
    """Record what has become of landed work since the last look. Call it outside a transaction."""
    seen = bases.get_seen(board.db)
    if seen is None or any(_has_moved(board, watch) for watch in seen):
        # The board must stay readable on a full disk. Nothing is stored, so it is tried again.
        with suppress(StorageError):
            _look_again(board.acting_as(DISPATCHER))


def record(board: Board, card: Card, fact: Reverted | Located) -> None:
    """Store where a landed card's work is, and hold or release its children to match."""
    was_reverted = evidence.reverted(board.db, card) is not None
    evidence.append(board.db, card.id, fact, board.now())
    if isinstance(fact, Reverted):
        board.emit("reverted", card, branch=fact.branch, by=fact.by, reason=spell_reverted(fact))
    else:
        board.emit("located", card, branch=fact.branch, commit=fact.commit)
    if was_reverted or isinstance(fact, Reverted):
        record_verdict(board, card)
        for child_id in links.child_ids(board.db, card.id):
            transitions.follow_parents(board, board.card(child_id))


def note_landing(board: Board, card: Card, onto: str | None) -> None:
    """A landing on the tip that was last seen changes no other card, so it needs no new look."""
    if (seen := bases.get_seen(board.db)) is None:
        return
    fresh = _watch_for(board, str(card.repo), str(card.base), seen)
    ref = tips.refs_of(fresh.base, fresh.remote)[0]

    def advanced(watch: SeenBase) -> SeenBase:
        if (watch.repo, watch.ref, watch.tip) == (card.repo, ref, onto):
            return replace(watch, tip=card.landed_commit)
        return replace(watch, is_due=True) if watch == fresh else watch

    bases.put_seen(board.db, [advanced(watch) for watch in dict.fromkeys([*seen, fresh])])


def hold_back(board: Board, card: Card) -> bool:
    """Take a card out of the landing queue if it would land without a parent's work."""
    if card.moving_base_to or not links.has_lost_parent(board.db, card.id):
        return False
    with board.write():
        now = cards.get(board.db, card.id)
        if now and now.status == "landing" and not now.moving_base_to:
            transitions.move(
                board, now, "send back", transitions.queue_status(board, now), "dependency_wait"
            )
    return True


def moved_to(board: Board, card: Card) -> Located | None:
    """Where the card's work is, if that is another commit or branch than it landed on."""
    latest = evidence.whereabouts(board.db, card)
    return latest if isinstance(latest, Located) and latest != _as_landed(card) else None


def remarks(board: Board, card: Card) -> list[str]:
    now = moved_to(board, card)
    return [spell_located(now, str(card.base), str(card.landed_commit))] if now else []


def last_seen_as(board: Board, landed: Iterable[Card]) -> dict[str, str]:
    """By landed commit, the one that took its place in a rewrite."""
    found = {}
    for card in landed:
        if evidence.whereabouts(board.db, card):
            for fact in evidence.of_hand_in(board.db, card):
                if isinstance(fact, Located):
                    found[str(card.landed_commit)] = fact.commit
    return found


def _as_landed(card: Card) -> Located:
    return Located(branch=str(card.base), commit=str(card.landed_commit))


def _has_moved(board: Board, watch: SeenBase) -> bool:
    repo = Path(watch.repo)
    if repo_owner.elsewhere(board, watch.repo):
        return False
    if watch.is_due or watch != _watch_for(board, watch.repo, watch.base, [watch]):
        return True
    try:
        own = tips.read(repo, tips.refs_of(watch.base, watch.remote)[0])
        tip = own or (tips.read(repo, watch.ref) if watch.ref else None)
    except (GitError, OSError):
        return False
    if tip is None:
        return watch.ref is not None
    if tip.ref != watch.ref:
        return True
    return tip.commit != watch.tip and tip.commit not in bases.moves_under_way(board.db)


def _watch_for(board: Board, repo: str, base: str, seen: Iterable[SeenBase]) -> SeenBase:
    """The stored one, unless there is none or the config now names another remote."""
    stored = next((each for each in seen if (each.repo, each.base) == (repo, base)), None)
    rules = board.config.landing
    if rules and rules.repo == repo and (stored is None or stored.remote != rules.remote):
        return SeenBase(repo=repo, base=base, remote=rules.remote)
    return stored or SeenBase(repo=repo, base=base, remote=None)


def _look_again(board: Board) -> None:
    # The cards are read before git is, so that none has landed on a later tip than we see.
    groups: dict[tuple[str, str], list[Card]] = defaultdict(list)
    with board.read():
        seen = bases.get_seen(board.db)
        for card in bases.landed_cards(board.db):
            groups[str(card.repo), str(card.base)].append(card)
    if seen is None and not groups:
        return
    now, sightings = [], list[Sighting]()
    for (repo, base), landed in groups.items():
        watch = _watch_for(board, repo, base, seen or ())
        if _has_moved(board, watch):
            with suppress(GitError, OSError):  # a repository that cannot be read proves nothing
                watch, found = _look(board, watch, landed)
                sightings += found
        now.append(watch)
    if now != seen:
        _store(board, seen, now, sightings)


def _look(board: Board, watch: SeenBase, landed: list[Card]) -> tuple[SeenBase, list[Sighting]]:
    from kanproof.git import tracing  # not at the top: short commands import us
    from kanproof.git.command import Git

    repo, commits = Path(watch.repo), {str(card.landed_commit) for card in landed}
    tip = tips.of_base(repo, watch.base, watch.remote, commits) if is_repo(repo) else None
    if tip is None:
        return replace(watch, ref=None, tip=None, is_due=False), []
    fates = tracing.trace(Git(repo), tip.commit, commits, last_seen_as(board, landed))
    sightings: list[Sighting] = []
    for card in landed:
        fate = fates[str(card.landed_commit)]
        fact: Reverted | Located = (
            Located(branch=tip.branch, commit=fate.commit)
            if fate.commit and not fate.reverted_by
            else Reverted(branch=tip.branch, by=fate.reverted_by)
        )
        if fact != (evidence.whereabouts(board.db, card) or _as_landed(card)):
            sightings.append((card, fact))
    return replace(watch, ref=tip.ref, tip=tip.commit, is_due=False), sightings


def _store(
    board: Board, seen: list[SeenBase] | None, now: list[SeenBase], sightings: list[Sighting]
) -> None:
    from kanproof.board.verdicts import forgery

    with board.write():
        if bases.get_seen(board.db) != seen:  # another look or a landing came first
            return
        bases.put_seen(board.db, now)
        for looked_for, fact in sightings:
            card = cards.get(board.db, looked_for.id)
            if card and card.hand_in_id == looked_for.hand_in_id and not forgery(board, card):
                record(board, card, fact)
