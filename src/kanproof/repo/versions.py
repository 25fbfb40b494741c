"""Reading a commit's files, and making a variant of it, with no checkout."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from kanproof.model.limits import WHOLE_FILE_BYTES
from kanproof.repo import blobs
from kanproof.repo.checkouts import SUBMODULE
from kanproof.repo.commits import commit_tree
from kanproof.repo.git import Git


def exists(git: Git, commit: str) -> bool:
    return git.attempt("cat-file", "-e", commit).returncode == 0


def list_files(git: Git, commit: str) -> dict[str, tuple[str, str]]:
    """Each path's mode and object."""
    lines = (line.partition("\t") for line in git.fields("ls-tree", "-rz", "--full-tree", commit))
    return {path: (facts[:6], facts.split()[2]) for facts, _, path in lines}


def read_file(git: Git, mode: str, blob: str) -> bytes | None:
    """None for one that is too big to hold in memory."""
    if mode == SUBMODULE:
        return blob.encode()
    with blobs.output(git, "cat-file", "blob", blob) as file:
        return file.read() if os.fstat(file.fileno()).st_size <= WHOLE_FILE_BYTES else None


def variant(git: Git, commit: str, edits: Mapping[str, tuple[str, str] | str | None]) -> str:
    """A child of `commit` on no branch. An edit is a mode and an object, a text, or a removal."""
    orders = []
    for path, edit in sorted(edits.items(), key=lambda item: item[1] is not None):
        if isinstance(edit, str):
            edit = ("100644", git.text("hash-object", "-w", "--stdin", stdin=edit))
        mode, blob = edit or ("0", "0" * len(commit))
        orders.append(f"{mode} {blob}\t{path}\0")
    with tempfile.TemporaryDirectory(prefix="kanproof-index-") as folder:
        index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        scratch = replace(git, settings=("core.splitIndex=false",), variables=index)
        scratch.run("read-tree", commit)
        scratch.run("update-index", "-z", "--index-info", stdin="".join(orders))
        tree = scratch.text("write-tree")
    return commit_tree(git, tree, [commit], "The same code with earlier tests")
