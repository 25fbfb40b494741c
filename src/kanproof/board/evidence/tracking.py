"""Keeping landed cards in step with git, where people revert, reset, rebase and delete branches.

While a base stands still, or moves only by landings, this costs one query and one read of its ref.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.git.locate import is_repo, read_ref, refs_of
from kanproof.model.cards import Card
from kanproof.model.errors import GitError, StorageError
from kanproof.model.evidence import Located, Reverted
from kanproof.model.lifecycle import DISPATCHER
from kanproof.store import bases, cards, evidence, links
from kanproof.store.bases import SeenRepo

_Change = tuple[Card, Reverted | Located]


def follow(board: Board) -> None:
    """Record what has become of landed work since the last scan. Call it outside a transaction."""
    seen = bases.get_seen(board.db)
    if seen is None or any(_has_moved(board, repo, was) for repo, was in seen.items()):
        # The board must stay readable on a full disk. Nothing is stored, so it is tried again.
        with suppress(StorageError):
            _rescan(board.acting_as(DISPATCHER))


def note_landing(board: Board, card: Card, onto: str | None) -> None:
    """A landing on the tip last seen needs no new scan: only an undo changes another card."""
    if (seen := bases.get_seen(board.db)) is None:
        return
    was = seen.get(str(card.repo), SeenRepo())
    ref = refs_of(str(card.base), was.remote)[0]
    is_plain = onto and was.tips.get(ref) == onto and not card.undoes
    tips = was.tips | {ref: card.landed_commit} if is_plain else {}
    bases.put_seen(board.db, seen | {str(card.repo): replace(was, tips=tips)})


def hold_back(board: Board, card: Card) -> bool:
    """Take a card out of the landing queue if it would land without work that it builds on."""
    from kanproof.board import transitions

    if card.moving_base_to or card.undoes or not links.has_lost_parent(board.db, card.id):
        return False
    with board.write():
        now = cards.get(board.db, card.id)
        if now and now.status == "landing" and not now.moving_base_to:
            transitions.move(
                board, now, "send back", transitions.queue_status(board, now), "dependency_wait"
            )
    return True


def moved_to(board: Board, card: Card) -> Located | None:
    """Return where the card's work is, if not at the commit and branch where it landed."""
    latest = evidence.latest_location(board.db, card)
    return latest if isinstance(latest, Located) and latest != _as_landed(card) else None


def report_notes(board: Board, card: Card) -> list[str]:
    from kanproof.model.checker import describe_located

    now = moved_to(board, card)
    return [describe_located(now, str(card.base), str(card.landed_commit))] if now else []


def last_seen_as(board: Board, landed: Iterable[Card]) -> dict[str, str]:
    """Map each landed commit to the one that replaced it in a rewrite."""
    found = {}
    for card in landed:
        if evidence.latest_location(board.db, card):
            for fact in evidence.of_hand_in(board.db, card):
                if isinstance(fact, Located):
                    found[str(card.landed_commit)] = fact.commit
    return found


def undos(board: Board) -> dict[str, tuple[str, ...]]:
    """Map each commit that landed an undo to the landed commits that it reverts."""
    return {
        str(card.landed_commit): hand_in.reverts
        for card in bases.landed_undos(board.db)
        if (hand_in := evidence.latest_hand_in(board.db, card.id))
    }


def _record(board: Board, card: Card, fact: Reverted | Located) -> None:
    """Store where a landed card's work is, and hold or release its children to match."""
    from kanproof.board import transitions
    from kanproof.board.verdicts import record_verdict
    from kanproof.model.checker import describe_reverted

    was_reverted = evidence.reverted(board.db, card) is not None
    evidence.append(board.db, card.id, fact, board.now())
    if isinstance(fact, Reverted):
        why, undone = describe_reverted(fact), fact.by in undos(board)
        board.emit("reverted", card, branch=fact.branch, by=fact.by, reason=why, undone=undone)
    else:
        board.emit("located", card, branch=fact.branch, commit=fact.commit)
    if was_reverted or isinstance(fact, Reverted):
        record_verdict(board, card)
        transitions.follow_parents(board, card)


def _as_landed(card: Card) -> Located:
    return Located(branch=str(card.base), commit=str(card.landed_commit))


def _configured(board: Board, repo: str, was: SeenRepo) -> SeenRepo:
    """Under another project's config, a repository keeps the settings it was last seen with."""
    landing = board.config.landing
    return (
        SeenRepo(landing.base, landing.remote, was.tips)
        if landing and landing.repo == repo
        else was
    )


def _has_moved(board: Board, repo: str, was: SeenRepo) -> bool:
    if board.repos.elsewhere(repo):
        return False
    if not was.tips or was != _configured(board, repo, was):
        return True
    try:
        moved = {now for ref, tip in was.tips.items() if (now := read_ref(Path(repo), ref)) != tip}
    except (GitError, OSError):
        return False
    return bool(moved and moved.difference(bases.moves_under_way(board.db)))


def _rescan(board: Board) -> None:
    from kanproof.board.verdicts import forgery

    # The cards are read before git is, so that none has landed on a later tip than we see.
    groups: dict[str, dict[str, list[Card]]] = defaultdict(lambda: defaultdict(list))
    with board.read():
        seen = bases.get_seen(board.db)
        for card in bases.landed_cards(board.db):
            groups[str(card.repo)][str(card.base)].append(card)
    now, changes = {}, list[_Change]()
    for repo, by_base in groups.items():
        now[repo] = was = (seen or {}).get(repo, SeenRepo())
        if _has_moved(board, repo, was):
            with suppress(GitError, OSError):  # a repository that cannot be read proves nothing
                now[repo], found = _scan_repo(
                    board, Path(repo), _configured(board, repo, was), by_base
                )
                changes += found
    if now == (seen or {}):
        return
    with board.write():
        if bases.get_seen(board.db) != seen:  # another scan or a landing came first
            return
        bases.put_seen(board.db, now)
        for scanned, fact in changes:
            fresh = cards.get(board.db, scanned.id)
            if fresh and fresh.hand_in_id == scanned.hand_in_id and not forgery(board, fresh):
                _record(board, fresh, fact)


def _scan_repo(
    board: Board, repo: Path, was: SeenRepo, by_base: dict[str, list[Card]]
) -> tuple[SeenRepo, list[_Change]]:
    from kanproof.git import mirrors, tracing  # not at the top: short commands import us
    from kanproof.git.command import Git

    refs = [refs_of(base, was.remote)[0] for base in (*by_base, was.base) if base]
    tips, changes = {ref: read_ref(repo, ref) for ref in refs}, list[_Change]()
    undone = undos(board)
    for base, landed in by_base.items() if is_repo(repo) else ():
        landings = {card.id: _landings(board, card) for card in landed}
        commits, rewritten = set[str]().union(*landings.values()), last_seen_as(board, landed)
        tip, results = tracing.search(
            repo, base, commits, rewritten, remote=was.remote, current_base=was.base, undos=undone
        )
        if tip is None:
            continue
        tips[tip.ref] = tip.commit
        for card in landed:
            result = results[last := str(card.landed_commit)]
            missing = [each for each in landings[card.id] if not results[each].is_in]
            # The last landing replaced those that were gone by then, and built on the others.
            if result.is_in and missing and mirrors.present(Git(repo), [last]):
                then = tracing.trace(Git(repo), last, missing, undos=undone)
                result = next((results[each] for each in missing if then[each].is_in), result)
            fact = result.as_fact(tip.branch)
            if fact != (evidence.latest_location(board.db, card) or _as_landed(card)):
                changes.append((card, fact))
    return replace(was, tips=tips), changes


def _landings(board: Board, card: Card) -> list[str]:
    """List the commits that the card landed as. One that was reopened has several."""
    facts = bases.landings_of(board.db, card.id)
    return [*(each.commit for each in facts if each.base == card.base), str(card.landed_commit)]
