"""Which operations an agent is offered, under the names that Hermes uses."""

from kanproof.board import operations
from kanproof.board.context import Board
from kanproof.board.operations import Request, operation
from kanproof.model.actors import ANYONE, Role
from kanproof.model.runs import Purpose

TOOLS = {
    "kanban_show": "tool_show",
    "kanban_list": "tool_list",
    "kanban_create": "tool_create",
    "kanban_link": "link",
    "kanban_comment": "comment",
    "kanban_heartbeat": "heartbeat",
    "kanban_complete": "tool_complete",
    "kanban_block": "block",
    "kanban_unblock": "unblock",
    "kanban_attach": "attach",
    "kanban_attach_url": "attach",
    "kanban_attachments": "attachments",
    "kanban_review": "review",
    "kanban_request_review": "tool_complete",
    "kanban_request_changes": "review",
    "kanban_lanes": "lanes",
    "kanban_rate": "rate",
    "cronjob": "cronjob",
    "codex_lane": "codex_lane",
}


def offered_to(
    role: Role, purpose: Purpose = "work", *, has_codex: bool = False, may_fetch: bool = False
) -> list[str]:
    """`may_fetch` is false where a download would be the lane's only way onto the network."""
    verdicts = ("kanban_review", "kanban_request_changes")
    withheld = {
        *(verdicts if purpose == "fidelity" else ("kanban_rate",)),
        *(() if purpose == "work" else ("kanban_request_review",)),
        *(() if may_fetch and role != "reviewer" else ("kanban_attach_url",)),
        *(() if has_codex else ("codex_lane",)),
        *(("kanban_create", "kanban_link", "cronjob") if purpose == "specify" else ()),
    }
    allowed = (tool for tool, name in TOOLS.items() if role in operations.find(name).roles)
    return [tool for tool in allowed if tool not in withheld]


@operation("tools", ANYONE)
def tools(board: Board, request: Request) -> list[str]:
    """The names of the tools that the caller may use."""
    return offered_to(board.actor.role)
