"""Moving a repository's home to another machine or folder."""

import os
from argparse import Namespace
from pathlib import Path

from kanproof.board import relocation
from kanproof.board.travel import adoption, homes
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.repo.locate import repo_root


@verb("adopt-repo", arg("old", nargs="?", help="the folder that it was in, if that has changed"))
def adopt_repo(cli: Invocation, args: Namespace) -> None:
    """Land cards in this machine's copy of the repository from now on."""
    cli.refuse_in_run()
    rules = cli.board.config.landing
    repo = Path(rules.repo) if rules else repo_root(Path.cwd()) or Path.cwd()
    if args.old is not None:
        relocation.relocate(cli.board, os.path.abspath(args.old), str(repo))
    if args.old is None or homes.travels(cli.board):
        adoption.adopt(cli.board, repo)
    cli.answer({"ok": True, "repo": str(repo)}, f"Cards now land in {repo}, on this machine.")
