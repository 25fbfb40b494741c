"""Builds a mirror of the user's repository on a machine that does not have it.

A mirror has the same name and layout, submodules included, but none of the working files. Commits
reach it as pack files.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from msgspec import Struct

from kanproof.git import checkouts
from kanproof.git.checkouts import SUBMODULE
from kanproof.git.command import Git
from kanproof.git.commits import identity
from kanproof.git.locate import common_dir, is_repo
from kanproof.git.workspaces import LINE_ENDINGS, carried_over, init_like
from kanproof.model.errors import Refused
from kanproof.util.files import atomic_write
from kanproof.util.untrusted_folders import is_inside, make_room

_MAX_PACKS = 50


class Part(Struct, frozen=True, kw_only=True):
    """What a mirror needs, besides objects, of the repository or of one submodule."""

    path: str  # from the top of the repository
    refs: dict[str, str]
    settings: dict[str, str]
    files: dict[str, str]  # by their path in the part


def present(git: Git, objects: Collection[str]) -> set[str]:
    if not objects:
        return set()
    listing = "".join(f"{name}\n" for name in objects)
    answers = git.run("cat-file", "--batch-check=%(objectname)", stdin=listing).splitlines()
    return set(answers).intersection(objects)


def write_pack(git: Git, file: IO[bytes], tips: Collection[str], known: Collection[str]) -> None:
    """Write a pack of all that `tips` hold, less what the `known` commits hold."""
    wanted = "".join([*(f"{n}\n" for n in tips), *(f"^{n}\n" for n in present(git, known))])
    options = ("--quiet", "--revs", "--delta-base-offset", "--stdout")
    git.stream("pack-objects", *options, source=wanted.encode(), sink=file)


def read_pack(git: Git, file: IO[bytes], *, strict: bool = True) -> None:
    """Store a pack. If `strict`, refuse malformed objects and links to missing ones."""
    git.stream("index-pack", "--stdin", *(["--strict"] if strict else []), source=file)


def describe(repo: Path, refs: Mapping[str, str], path: str = "") -> Iterator[Part]:
    """Describe the repository with these refs and its tags, then each submodule the user has."""
    git, shared = Git(repo), common_dir(repo)
    if any(shared.glob("lfs/objects/*")):
        raise Refused(f"{repo} keeps files in Git LFS, and those are not sent.")
    if git.text("config", "--local", "--includes", "--get-regexp", r"^filter\.", accept=(0, 1)):
        raise Refused(f"{repo} has a clean or smudge filter in its config, which is not sent.")
    config = git.config()
    files = {".git/info/exclude": os.fsdecode(checkouts.users_patterns(repo, config))}
    for name, file in ((".git/shallow", shared / "shallow"), (".gitmodules", repo / ".gitmodules")):
        if file.is_file():
            files[name] = os.fsdecode(file.read_bytes())
    tags = _refs(git, *(f"--merged={tip}" for tip in refs.values()), "refs/tags")
    yield Part(path=path, refs={**tags, **refs}, settings=carried_over(config), files=files)
    if ".gitmodules" in files:
        for name, commits in _submodules(git, list(refs.values())).items():
            if is_repo(repo / name) and (here := present(Git(repo / name), commits)):
                pinned = {f"refs/kanproof/{commit}": commit for commit in here}
                yield from describe(repo / name, pinned, f"{path}{name}/")


def lay_out(mirror: Path, part: Part) -> Git:
    """Make the part ready to take objects."""
    git = Git(mirror / part.path)
    if not (is_inside(mirror, part.path) and set(part.settings) <= {*LINE_ENDINGS, *identity({})}):
        raise Refused("What the board says of the repository was edited. Find out who did that.")
    if not is_repo(git.folder):
        make_room(mirror, f"{part.path}.git")
        git.run(*init_like(next(iter(part.refs.values()))))
    for name in (".git/info/exclude", ".git/shallow", ".gitmodules"):
        if name in part.files:
            (git.folder / name).parent.mkdir(exist_ok=True)
            atomic_write(git.folder / name, os.fsencode(part.files[name]))  # other runs read it
        else:
            (git.folder / name).unlink(missing_ok=True)
    config = git.config()
    for key, value in part.settings.items():
        if config.get(key) != value:
            git.run("config", "--", key, value)
    return git


def point(git: Git, part: Part) -> None:
    """Give the part just these branches and tags. Cards' pins stay."""
    current = _refs(git, "refs/heads", "refs/tags")
    gone = [f"delete {name}\n" for name in current if name not in part.refs]
    moved = [
        f"update {name} {tip}\n" for name, tip in part.refs.items() if current.get(name) != tip
    ]
    for commands in filter(None, (gone, moved)):  # apart, as `a/b` may take the place of `a`
        git.run("update-ref", "--stdin", stdin="".join(commands))
    if len(list(git.folder.glob(".git/objects/pack/*.pack"))) > _MAX_PACKS:
        git.run("repack", "--quiet", "-d", "--geometric=2")  # which drops no object


def link_originals(mirror: Path, repo: Path, names: Sequence[str]) -> None:
    """Link to this machine's own untracked files, which are often secrets and so never sent."""
    for name in names:
        if not (repo / name).exists():
            raise Refused(
                f"`copy` names {name}, and such files are not sent. Put it at {repo / name} "
                "on every machine that runs cards, or have `setup` make it."
            )
        if not (mirror / name).exists():
            make_room(mirror, name).symlink_to(repo / name)


def _refs(git: Git, *selection: str) -> dict[str, str]:
    listing = git.text("for-each-ref", "--format=%(refname) %(objectname)", *selection)
    return dict(line.partition(" ")[::2] for line in listing.split("\n") if line)


def _submodules(git: Git, commits: Sequence[str]) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for commit in commits:
        for line in git.fields("ls-tree", "-r", "-d", "-z", commit):
            info, _, name = line.partition("\t")
            if info.startswith(SUBMODULE):
                found.setdefault(name, set()).add(info.split()[2])
    return found
