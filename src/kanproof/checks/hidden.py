"""Keeps the command, files and output of a card's hidden check away from its worker."""

import glob
import hashlib
import os
import shlex
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from kanproof.git.command import Git, literally
from kanproof.guard.shell import simple_commands
from kanproof.model.cards import Card
from kanproof.model.evidence import HIDDEN_CHECK, WITHHELD, Check
from kanproof.runners.registry import TEST_FILES
from kanproof.util.untrusted_folders import copy_in, make_room

# Programs and libraries live here, and hiding one would break the worker's own tools.
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev", "/proc", "/sys", "/nix")
_INSTALLED = {"site-packages", "node_modules", "bin", ".venv", "venv", ".git"}


class HiddenFiles(Struct, frozen=True):
    inside: tuple[str, ...]  # relative to the repository, where untracked files are out of sight
    outside: tuple[Path, ...]  # these have to be hidden

    def among(self, paths: Iterable[str]) -> list[str]:
        """Return the repository paths that the check names, directly or by their folder."""
        named = tuple(f"{name}/" for name in self.inside)
        return [path for path in paths if f"{path}/".startswith(named)]


def hidden_files(command: str, repo: Path | None) -> HiddenFiles:
    """Return the existing files and folders that a hidden check's command names."""
    inside, outside = [], []
    for word in _words(command):
        path = Path(os.path.normpath(os.path.expanduser(word.replace("$HOME/", "~/"))))
        if path.is_absolute():
            found = map(Path, sorted(glob.glob(str(path))))
            hideable = [each for each in found if _can_hide(each, repo)]
            outside += [*hideable, *(copy for each in hideable for copy in _bytecode_files(each))]
        elif repo and path.parts and path.parts[0] != ".." and _INSTALLED.isdisjoint(path.parts):
            inside += sorted(glob.glob(str(path), root_dir=repo))
    return HiddenFiles(tuple(dict.fromkeys(inside)), tuple(dict.fromkeys(outside)))


def hidden_check(card: Card) -> tuple[Check, ...]:
    """Return the card's hidden check, if any, with a digest in place of its command.

    Evidence ends up in receipts, which workers can read.
    """
    if not card.hidden_check:
        return ()
    digest = hashlib.sha256(f"{card.id} {card.hidden_check}".encode()).hexdigest()
    return (Check(HIDDEN_CHECK, WITHHELD + digest),)


def reveal(
    command: str, repo: Path | None, folder: Path, temporary: Path, tracked: Container[str]
) -> tuple[str, tuple[Path, ...]]:
    """Copy the check's files into `folder`.

    Return the command line to run, and the outside files that the sandbox must let it read.
    """
    files = hidden_files(command, repo)
    if repo and files.inside:
        others = Git(repo).fields("ls-files", "-z", "--others", *map(literally, files.inside))
        for name in others:
            if name not in tracked and "__pycache__" not in name:
                copy_in(repo / name, folder, name)  # over any that the worker wrote
    script = make_room(temporary, "hidden")  # a command line would show in `ps`
    script.write_text(f"{command}\n", encoding="utf-8")
    return f". {shlex.quote(str(script))}", files.outside


def _words(command: str) -> Iterator[str]:
    for simple in simple_commands(command):
        for word in (*simple.assignments, *simple.words, *simple.reads, *simple.document.split()):
            yield word.rpartition("=")[2].partition("::")[0]


def _bytecode_files(path: Path) -> list[Path]:
    """Return a Python test's cached bytecode, which holds its expected values too."""
    return sorted(path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"))


def _can_hide(path: Path, repo: Path | None) -> bool:
    """Rule out installed tools, and folders that contain the home folder or the repository."""
    if any(path.is_relative_to(folder) for folder in _SYSTEM):
        return False
    if not _INSTALLED.isdisjoint(path.parts[-3:]) and path.name not in TEST_FILES:
        return False
    wide = (Path.home(), Path("/tmp"), *([repo] if repo else []))
    return not any(each.is_relative_to(path) for each in wide)
