"""Moving a repository's home to another machine."""

from argparse import Namespace
from pathlib import Path

from kanproof.board.travel import adoption
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import verb
from kanproof.repo.locate import repo_root


@verb("adopt-repo")
def adopt_repo(cli: Invocation, args: Namespace) -> None:
    """Land cards in this machine's copy of the repository from now on."""
    cli.refuse_in_run()
    rules = cli.board.config.landing
    repo = Path(rules.repo) if rules else repo_root(Path.cwd()) or Path.cwd()
    adoption.adopt(cli.board, repo)
    cli.answer({"ok": True, "repo": str(repo)}, f"Cards now land in {repo}, on this machine.")
