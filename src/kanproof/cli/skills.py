"""Reading the skills that ship with Kanproof."""

from argparse import Namespace

from kanproof.board.cards.skills import known
from kanproof.cli import output
from kanproof.cli.invocation import Invocation
from kanproof.cli.verbs import arg, verb
from kanproof.inputs.files import read_text
from kanproof.model.errors import NotFound
from kanproof.model.limits import SKILL_BYTES
from kanproof.model.text import did_you_mean
from kanproof.skills import library


@verb("skills", arg("name", nargs="?", help="print this one"))
def skills(cli: Invocation, args: Namespace) -> None:
    """List the skills that a card can name, with their files, or print one."""
    files = library.shipped() if cli.run else known(cli.config)
    if args.name is None:
        listed = [{"name": name, "path": str(file)} for name, file in files.items()]
        cli.answer(listed, output.table(files.items()))
        return
    name = args.name.lower()
    if name not in files:
        hint = did_you_mean(name, files) or f" There are: {', '.join(files)}."
        raise NotFound(f"There is no skill '{args.name}'.{hint}")
    text = read_text(files[name], SKILL_BYTES)
    cli.answer({"name": name, "path": str(files[name]), "text": text}, text.rstrip())
