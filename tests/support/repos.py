"""Scratch git repositories, driven as a person would drive them."""

import subprocess
from pathlib import Path

from kanproof.git import hand_ins, workspaces
from kanproof.git.checkouts import Workspace


def git(folder, *args):
    done = subprocess.run(
        ["git", *map(str, args)], cwd=folder, capture_output=True, errors="surrogateescape"
    )
    assert done.returncode == 0, f"git {args} failed: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def write(folder, files):
    """Write `{name: text}`. None deletes the file, and a script is made executable."""
    for name, text in files.items():
        path = Path(folder, name)
        if text is None:
            path.unlink()
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if text.startswith("#!"):
            path.chmod(0o755)


def commit(folder, files, message="Change"):
    """Write and commit just these files; gives the new commit."""
    write(folder, files)
    if files:
        git(folder, "add", "--force", "--", *files)
    git(folder, "commit", "--quiet", "--allow-empty", "-m", message)
    return head(folder)


def make_repo(folder, files=None, *, branch="main"):
    """A repository with one commit, which holds `files`."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--template=", "--initial-branch", branch)
    commit(folder, {"README.md": "A project.\n"} if files is None else files, "First commit")
    return folder


def head(folder, revision="HEAD"):
    return git(folder, "rev-parse", revision)


def files_in(folder, revision="HEAD"):
    return set(filter(None, git(folder, "ls-tree", "-rz", "--name-only", revision).split("\0")))


def workspace_of(repo, card_id="t_1", *, base="main"):
    """Where a card's workspace would be. Nothing is made yet."""
    return Workspace(repo.parent / "workspaces" / card_id, repo, base, f"card/{card_id}", card_id)


def prepare(workspace, *, copy=(), private=(), set_up=lambda folder: None):
    return workspaces.prepare(workspace, copy=copy, private=private, set_up=set_up)


def start_work(repo, card_id="t_1", *, base="main", **options):
    workspace = workspace_of(repo, card_id, base=base)
    prepare(workspace, **options)
    return workspace


def pin(workspace, copy=()):
    return hand_ins.pin(workspace, copy=copy, message="Loose work")


def add_submodule(repo, path, files):
    library = make_repo(repo.parent / f"library-{Path(path).name}", files)
    git(repo, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, path)
    commit(repo, {}, "Add a submodule")
