"""What an orchestrator's run asks for when it creates a card, and what it gets."""

from msgspec.structs import replace

from kanproof.board.cards.routing import lane_name
from kanproof.board.context import Board
from kanproof.board.planning.orchestration import has_own_checks
from kanproof.model.cards import Card
from kanproof.model.drafts import Draft
from kanproof.model.errors import Forbidden, InvalidInput
from kanproof.store import runs


def shape(board: Board, draft: Draft) -> Draft:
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
