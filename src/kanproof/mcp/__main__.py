"""`python -m kanproof.mcp SOCKET TOKEN` serves one run. Agents scrub a server's environment."""

import os
import sys

from kanproof.mcp.server import serve
from kanproof.mcp.toolbox import InRun, Toolbox
from kanproof.model.errors import KanproofError
from kanproof.supervisor.client import RunClient

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("This serves one run, for its supervisor. You want `kanproof mcp`.")
    try:
        serve(Toolbox(InRun(RunClient(*sys.argv[1:]), os.environ.get("KANPROOF_BOARD"))))
    except KanproofError as error:
        sys.exit(str(error))
