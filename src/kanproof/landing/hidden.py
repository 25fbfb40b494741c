"""A card's hidden check. Its command, files and output stay with the host."""

import hashlib
import shlex
from collections.abc import Container

from msgspec.structs import replace

from kanproof.judge.hidden import hidden_files
from kanproof.model.cards import Card
from kanproof.model.evidence import HIDDEN_CHECK, WITHHELD, Check
from kanproof.repo.files import copy_in, make_room
from kanproof.repo.git import Git, literally
from kanproof.repo.setup import Site


def hidden_check(card: Card) -> tuple[Check, ...]:
    """Evidence ends up in receipts, which workers can read. So it holds only a digest."""
    if not card.hidden_check:
        return ()
    digest = hashlib.sha256(f"{card.id} {card.hidden_check}".encode()).hexdigest()
    return (Check(HIDDEN_CHECK, WITHHELD + digest),)


def unveil(site: Site, command: str, tracked: Container[str]) -> tuple[Site, str]:
    """Bring in or open up the check's files. Gives the site and the line with which to run it."""
    files = hidden_files(command, site.repo)
    if site.repo and files.inside:
        others = Git(site.repo).fields("ls-files", "-z", "--others", *map(literally, files.inside))
        for name in others:
            if name not in tracked and "__pycache__" not in name:
                copy_in(site.repo / name, site.folder, name)  # over any that the worker wrote
    script = make_room(site.private, "tmp/hidden")  # a command line would show in `ps`
    script.write_text(f"{command}\n", encoding="utf-8")
    hidden = tuple(path for path in site.hidden if path not in files.outside)
    return replace(site, hidden=hidden, readable=files.outside), f". {shlex.quote(str(script))}"
