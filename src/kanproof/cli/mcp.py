"""The board as tools for an agent."""

import os
from argparse import Namespace
from pathlib import Path

from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import verb
from kanproof.mcp.callers import Caller, InRun, OwnAgent
from kanproof.mcp.toolbox import Toolbox


@verb("mcp")
def mcp(cli: Invocation, args: Namespace) -> None:
    """Serve the board's tools to an agent, over MCP on stdin and stdout."""
    from kanproof.mcp.server import serve  # the SDK takes a second to import; --help need not

    serve(Toolbox(_caller(cli, args)))


def _caller(cli: Invocation, args: Namespace) -> Caller:
    if cli.run:
        return InRun(cli.run, os.environ.get("KANPROOF_BOARD"))
    return OwnAgent(config=args.config and Path(args.config), db=args.db, board=args.board)
