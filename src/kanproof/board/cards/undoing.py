"""Undoing a landed card: the board hands in the reverse of its change, as a card of its own.

That card lands like any other, but no agent ever works on it.
"""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kanproof.board import notes
from kanproof.board.cards import creation
from kanproof.board.cards.closing import Close
from kanproof.board.context import Board
from kanproof.board.evidence import tracking
from kanproof.board.gates.review import advance
from kanproof.board.operations import CardReply, CardRequest, operation
from kanproof.board.wait_reasons import why_no_landing_rules
from kanproof.git import bases, commits, diffs, objects, tracing
from kanproof.git.command import Git, readable, some_of
from kanproof.model.cards import Card
from kanproof.model.errors import Refused
from kanproof.model.evidence import HandIn
from kanproof.model.lifecycle import PERSON
from kanproof.model.text import first_few, one_line
from kanproof.store import bases as stored
from kanproof.store import evidence, links


class LaterCard(Struct):
    id: str
    title: str
    status: str


class Undoing(CardReply, kw_only=True):
    """`task_id` and `status` are those of the card that lands the reverse change."""

    undoes: str
    base: str
    built_on_by: list[LaterCard]  # its descendants, and later landings in the same files


@operation("undo", PERSON)
def undo(board: Board, request: Close) -> Undoing:
    """Queue the reverse of a landed card's change. If that does not apply, nothing changes."""
    reason = notes.optional_note("The reason", request.reason)
    card = board.card(request.task_id)
    _check_undoable(board, card)
    seen = evidence.latest_location(board.db, card)
    base, title = seen.branch if seen else str(card.base), f"Undo: {one_line(card.title, 200)}"
    later = _built_on_by(board, card)
    hand_in = _reverse(board, card, base, title, later)
    earlier = _check_undoable(board, card)
    undoer_id = earlier.id if earlier else creation.unused_id(board)
    commits.pin_commit(Git(Path(str(card.repo))), undoer_id, str(hand_in.commit))
    with board.write():
        if board.card(card.id) != card or _check_undoable(board, card) != earlier:
            raise Refused(f"{card.id} changed meanwhile. Look, and try again.")
        undoer = earlier or Card(
            id=undoer_id,
            title=title,
            body=reason,
            status="ready",
            created_at=board.now(),
            updated_at=board.now(),
            created_by=board.actor.name,
            tenant=card.tenant,
            project_id=card.project_id,
            workspace_kind=card.workspace_kind,
            repo=card.repo,
            base_source="card",
            config_path=card.config_path,
            undoes=card.id,
        )
        if not earlier:
            creation.insert(board, undoer)
        hand_in_id = evidence.append(board.db, undoer.id, hand_in, board.now())
        board.change(undoer, base=base, hand_in_id=hand_in_id)
        advance(board, undoer, "complete", "completed", {"commit": hand_in.commit})
        notes.add_comment(board, card, f"UNDO, by {undoer.id}: {reason or 'no reason given'}")
    return Undoing(
        task_id=undoer.id,
        status=undoer.status,
        undoes=card.id,
        base=base,
        built_on_by=[LaterCard(each.id, each.title, each.status) for each in later],
    )


@operation("built_on_by", PERSON, reads=True)
def built_on_by(board: Board, request: CardRequest) -> list[LaterCard]:
    """The later cards that undoing this one could break."""
    with board.read():
        card = board.card(request.task_id)
        later = _built_on_by(board, card) if card.landed_commit else []
    return [LaterCard(each.id, each.title, each.status) for each in later]


def _check_undoable(board: Board, card: Card) -> Card | None:
    """Return the blocked card of an earlier try, which is then tried again."""
    if not card.landed_commit:
        raise Refused(f"{card.id} is {card.status} with no landed code, so there is none to undo.")
    if evidence.reverted(board.db, card):
        raise Refused(f"There is nothing left of {card.id} to undo. {card.reason}")
    if board.landing_for(card) is None:
        raise Refused(why_no_landing_rules(card))
    if owner := board.repos.elsewhere(card.repo):
        raise Refused(f"The repository of {card.id} is on {owner}. Undo it there.")
    earlier = stored.open_undo(board.db, card.id)
    if earlier and earlier.status != "blocked":
        raise Refused(f"{earlier.id} is undoing {card.id} already. `kanproof run` lands it.")
    return earlier


def _reverse(board: Board, card: Card, base: str, title: str, later: Sequence[Card]) -> HandIn:
    """Commit, on top of the base, the reverse of each of the card's landings that it still has."""
    git, landing = Git(Path(str(card.repo))), board.landing_for(card)
    if landing and landing.remote:
        from kanproof.forges.registry import refresh_base  # HTTP is slow to import

        refresh_base(landing, base)
    tip = commit = bases.tip(git.folder, base, landing.remote if landing else None)
    if not commits.exists(git, str(card.landed_commit)):
        raise Refused(f"Git has pruned the commit that landed {card.id}, so revert it by hand.")
    landed = [each.commit for each in reversed(stored.landings_of(board.db, card.id))]
    found = tracing.trace(git, tip, landed, undos=tracking.undos(board))
    reverts = tuple(each for each in landed if found[each].is_in)
    message = "\n".join([f"{title}\n", *(f"This reverts commit {each}." for each in reverts)])
    for each in reverts:
        before = commits.commit_tree(git, f"{each}^^{{tree}}", [each], title)
        merged = commits.merge(git, before, commit, built_on=each)
        if merged.conflicts:
            ids = [other.id for other in later if other.landed_commit][::-1]
            first = f"Undo what builds on it first ({first_few(ids, 10)}), or c" if ids else "C"
            raise Refused(
                f"Nothing was changed: undoing {card.id} conflicts with later changes to "
                f"{some_of(merged.conflicts)}. {first}reate a card that takes it out."
            )
        commit = commits.commit_tree(git, merged.tree, [tip], message)
    if not (changes := objects.changes(git, tip, commit)):
        raise Refused(f"{base} has nothing left of the change that {card.id} made.")
    return HandIn(
        run_id=None,
        commit=commit,
        base_commit=tip,
        files=tuple(readable(change.path) for change in changes),
        lines=diffs.count_lines(git, tip, commit),
        reverts=reverts,
    )


def _built_on_by(board: Board, card: Card) -> list[Card]:
    def files(of: Card) -> set[str]:
        hand_in = evidence.latest_hand_in(board.db, of.id)
        return set(hand_in.files if hand_in else ())

    own = files(card)
    later = links.descendants(board.db, card.id) + [
        other
        for other in stored.landed_since(board.db, card)
        if not (other.undoes or own.isdisjoint(files(other)))
    ]
    return [
        other
        for other in {each.id: each for each in later}.values()
        if not evidence.reverted(board.db, other)
        and (other.landed_commit or other.status not in ("cancelled", "archived"))
    ]
