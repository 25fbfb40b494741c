"""An orchestrator's work is the cards that it makes: its pieces.

What an orchestrator's run asks for when it creates a card, and what it gets.
"""

from msgspec.structs import replace

from kanproof.board import transitions
from kanproof.board.card_options import lane_name
from kanproof.board.context import Board
from kanproof.model.cards import FINISHED, Card, Draft
from kanproof.model.errors import EmptyHandIn, Forbidden, InvalidInput, Refused
from kanproof.model.evidence import HandIn
from kanproof.store import cards, evidence, links, runs


def is_planning(board: Board) -> bool:
    return board.actor.in_run and board.actor.role == "orchestrator"


def hand_in(board: Board, card: Card) -> HandIn:
    """It never holds code, whatever the card's workspace."""
    if card.is_code and not cards.made_by(board.db, card.id):
        raise EmptyHandIn(
            f"{card.id} asks for code, and an orchestrator hands in none. Create the cards that "
            "will write it, or block this one and say why none is needed."
        )
    return HandIn(run_id=card.current_run_id)


def open_subtasks(board: Board, card: Card) -> list[Card]:
    return [piece for piece in cards.made_by(board.db, card.id) if piece.status not in FINISHED]


def last_of(board: Board, pieces: list[Card]) -> list[Card]:
    """Those for which no other piece waits."""
    awaited = {parent for piece in pieces for parent in links.parent_ids(board.db, piece.id)}
    return [piece for piece in pieces if piece.id not in awaited]


def has_own_checks(card: Card) -> bool:
    return bool(card.check_command or card.hidden_check)


def pass_on_checks(board: Board, card: Card) -> None:
    """A card's own checks are about the finished whole, so they go to the piece that ends it."""
    evidence.check_rules(card)
    pieces = open_subtasks(board, card)
    if not has_own_checks(card) or (card.workspace_kind == "dir" and not pieces):
        return
    last = last_of(board, pieces)
    if len(last) != 1 or last[0].hand_in_id or not _sees_the_whole(card, last[0], pieces):
        is_code = card.is_code or any(piece.is_code for piece in pieces)
        raise Refused(
            f"{card.id} has a check of its own, which only the finished whole can pass. Make one "
            f"{'code card' if is_code else 'card'} wait for all the others, in the place where the "
            "work is done, and complete again: that card takes the check."
        )
    board.change(
        last[0],
        check_command=card.check_command or last[0].check_command,
        hidden_check=card.hidden_check or last[0].hidden_check,
    )
    board.change(card, check_command=None, hidden_check=None)


def _sees_the_whole(card: Card, last: Card, pieces: list[Card]) -> bool:
    if card.workspace_kind == "dir":
        return last.workspace_path == card.workspace_path
    if card.is_code:
        return last.repo == card.repo
    return last.is_code or not any(piece.is_code for piece in pieces)


def pass_on_dependents(board: Board, card: Card) -> None:
    """What waited for this card wants the work, not the plan, so it now waits for the pieces."""
    pieces = open_subtasks(board, card)
    dependents = set(links.child_ids(board.db, card.id)) - {piece.id for piece in pieces}
    for piece in last_of(board, pieces):
        for dependent in sorted(dependents):
            wait_for(board, dependent, piece.id)


def wait_for(board: Board, child_id: str, parent_id: str) -> None:
    """Link them, unless the orchestrator has already put them the other way round."""
    if links.leads_to(board.db, child_id, parent_id):
        return
    if links.add(board.db, parent_id, child_id):
        child = board.card(child_id)
        board.emit("linked", child, parent=parent_id, child=child_id)
        transitions.follow_parents(board, child)


def subtask_draft(board: Board, draft: Draft) -> Draft:
    """A piece works where its maker's card would have, with its priority and leave to edit."""
    config, maker = board.config, board.card(None)
    purpose = runs.get(board.db, board.actor.run_id or 0).purpose
    if purpose == "specify":
        raise Forbidden("This run only rewrites its card. If it needs splitting, say so there.")
    named = lane_name(draft.assignee)
    lane = config.lanes.get(named or config.default_lane or "")
    plans = lane is not None and lane.role == "orchestrator"
    if named is None and (lane is None or plans):
        raise InvalidInput("Give the card an assignee: a lane that will do the work.")
    # Any piece may yet be given the maker's checks, so none may finish before the plan does.
    is_held = purpose == "decompose" or has_own_checks(maker)
    return replace(
        draft,
        workspace=draft.workspace or (None if plans else _place_of(maker)),
        priority=draft.priority or maker.priority,
        may_edit=draft.may_edit or maker.may_edit,
        parents=[*draft.parents, maker.id] if is_held else draft.parents,
    )


def _place_of(card: Card) -> str | None:
    places = {"dir": f"dir:{card.workspace_path}", "worktree": f"worktree:{card.repo}"}
    return places.get(card.workspace_kind)
