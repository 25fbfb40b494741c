"""The rules for an orchestrator's run, whose work is the subtasks that it creates."""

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
    """Build an orchestrator's hand-in, which holds no code whatever the card's workspace."""
    if card.is_code and not cards.made_by(board.db, card.id):
        raise EmptyHandIn(
            f"{card.id} asks for code, and an orchestrator hands in none. Create the cards that "
            "will write it, or complete it with no_change and say why none is needed."
        )
    return HandIn(run_id=card.current_run_id)


def open_subtasks(board: Board, card: Card) -> list[Card]:
    return [
        subtask for subtask in cards.made_by(board.db, card.id) if subtask.status not in FINISHED
    ]


def pass_on_checks(board: Board, card: Card) -> None:
    """Move the card's own checks to its final subtask, since they test the finished work."""
    evidence.check_rules(card)
    subtasks = open_subtasks(board, card)
    if not _has_own_checks(card) or (card.workspace_kind == "dir" and not subtasks):
        return
    last = _final_subtasks(board, subtasks)
    if len(last) != 1 or last[0].hand_in_id or not _sees_all_work(card, last[0], subtasks):
        is_code = card.is_code or any(subtask.is_code for subtask in subtasks)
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


def pass_on_dependents(board: Board, card: Card) -> None:
    """Make the card's children wait for its subtasks: they need the work, not the plan."""
    subtasks = open_subtasks(board, card)
    dependents = set(links.child_ids(board.db, card.id)) - {subtask.id for subtask in subtasks}
    for subtask in _final_subtasks(board, subtasks):
        for dependent in sorted(dependents):
            wait_for(board, dependent, subtask.id)


def wait_for(board: Board, child_id: str, parent_id: str) -> None:
    """Link a child to a parent, unless that would make a cycle."""
    if links.leads_to(board.db, child_id, parent_id):
        return
    if links.add(board.db, parent_id, child_id):
        child = board.card(child_id)
        board.emit("linked", child, parent=parent_id, child=child_id)
        transitions.follow_parents(board, child)


def subtask_draft(board: Board, draft: Draft) -> Draft:
    """Give a subtask its creator's workspace, priority and `may_edit` as defaults."""
    config, creator = board.config, board.card(None)
    purpose = runs.get(board.db, board.actor.run_id or 0).purpose
    if purpose == "specify":
        raise Forbidden("This run only rewrites its card. If it needs splitting, say so there.")
    named = lane_name(draft.assignee)
    lane = config.lanes.get(named or config.default_lane or "")
    plans = lane is not None and lane.role == "orchestrator"
    if named is None and (lane is None or plans):
        raise InvalidInput("Give the card an assignee: a lane that will do the work.")
    # Any subtask may yet be given the creator's checks, so none may finish before the plan does.
    is_held = purpose == "decompose" or _has_own_checks(creator)
    return replace(
        draft,
        workspace=draft.workspace or (None if plans else _workspace_of(creator)),
        priority=draft.priority or creator.priority,
        may_edit=draft.may_edit or creator.may_edit,
        parents=[*draft.parents, creator.id] if is_held else draft.parents,
    )


def _final_subtasks(board: Board, subtasks: list[Card]) -> list[Card]:
    """Return the subtasks that no other subtask waits for."""
    awaited = {parent for subtask in subtasks for parent in links.parent_ids(board.db, subtask.id)}
    return [subtask for subtask in subtasks if subtask.id not in awaited]


def _has_own_checks(card: Card) -> bool:
    return bool(card.check_command or card.hidden_check)


def _sees_all_work(card: Card, last: Card, subtasks: list[Card]) -> bool:
    if card.workspace_kind == "dir":
        return last.workspace_path == card.workspace_path
    if card.is_code:
        return last.repo == card.repo
    return last.is_code or not any(subtask.is_code for subtask in subtasks)


def _workspace_of(card: Card) -> str | None:
    workspaces = {"dir": f"dir:{card.workspace_path}", "worktree": f"worktree:{card.repo}"}
    return workspaces.get(card.workspace_kind)
