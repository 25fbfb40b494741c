"""How an agent is told to start the board's MCP server, and how we know that it did."""

from pathlib import Path

from kanproof.agents.adapter import Assignment

NAME = "board"
START_SECONDS = 120  # a busy machine is slow to start it, and agents give up early by default
CALL_SECONDS = 900  # completing a card pins and scans the hand-in

# The server touches this file when it is asked for its tools. Most agents carry on in silence
# without a server that failed, and their events do not show it.
MARK_VARIABLE = "KANPROOF_MCP_MARK"


def server_environment(assignment: Assignment) -> dict[str, str]:
    mark = _mark(assignment)
    mark.unlink(missing_ok=True)  # from an earlier start in the same run
    return {MARK_VARIABLE: str(mark), "KANPROOF_BOARD": assignment.env.get("KANPROOF_BOARD", "")}


def server_settings(assignment: Assignment, **more: object) -> dict[str, dict[str, object]]:
    """The table of servers in the shape that most agents read."""
    if assignment.board_server is None:
        return {}
    command, *args = assignment.board_server
    return {NAME: {"command": command, "args": args, "env": server_environment(assignment), **more}}


def has_connected(assignment: Assignment) -> bool:
    return assignment.board_server is None or _mark(assignment).exists()


def _mark(assignment: Assignment) -> Path:
    return assignment.private / "board-connected"
