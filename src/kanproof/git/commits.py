"""Makes commits and merges in the user's repository, without touching its working tree.

A card's commits are pinned by refs under refs/kanproof/, so that git does not prune them.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git import boxes, objects
from kanproof.git.checkouts import SUBMODULE
from kanproof.git.command import Git, check_version
from kanproof.model.errors import GitError
from kanproof.model.limits import WHOLE_FILE_BYTES

_DEFAULT_IDENTITY = {"user.name": "Kanproof", "user.email": "kanproof@localhost"}

_Versions = dict[str, dict[str, tuple[str, str]]]  # mode and object, by path and stage


class Merge(Struct, frozen=True, kw_only=True):
    tree: str  # with markers in it, where there are conflicts
    replayed: bool = False  # the work's own history must stay off the base
    ticks_merged: bool = False  # git alone would find a conflict between them
    stages: tuple[str, ...] = ()  # the conflicts, as `git update-index --index-info` takes them

    @property
    def conflicts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(stage.partition("\t")[2] for stage in self.stages))


def identity(config: Mapping[str, str]) -> dict[str, str]:
    """Return the user's name and address, with a default for whichever they have not set."""
    return {key: config.get(key) or value for key, value in _DEFAULT_IDENTITY.items()}


def wants_signing(config: Mapping[str, str]) -> bool:
    return config.get("commit.gpgsign", "").lower() in ("true", "yes", "on", "1")


def signing_problem(git: Git) -> str | None:
    """Try a signature, where the user wants commits signed. The commit goes on no branch."""
    if not (git.folder.is_dir() and wants_signing(git.config())):
        return None
    try:
        commit_tree(git, git.text("mktree"), [], "Try signing", may_sign=True)
    except GitError as error:
        return (
            "`commit.gpgsign` is set, but git cannot sign here, so no card could land "
            f"({error}). Unlock or correct the key, or run `git config commit.gpgsign false`."
        )
    return None


def commit_tree(
    git: Git, tree: str, parents: Sequence[str], message: str, *, may_sign: bool = False
) -> str:
    config = git.config()
    author = replace(git, settings=tuple(map("=".join, identity(config).items())))
    options = [word for parent in parents for word in ("-p", parent)]
    options.append("--gpg-sign" if may_sign and wants_signing(config) else "--no-gpg-sign")
    return author.text("commit-tree", *options, tree, stdin=message.strip() + "\n")


def merge(git: Git, work: str, tip: str, *, built_on: str) -> Merge:
    """Combine `work`, which started from `built_on`, with the base as it is at `tip`."""
    replayed = not git.contains(tip, built_on)
    if replayed:
        # The base was rewritten. A plain merge would bring back what its owner took out, so
        # merge with a stand-in that has the new base's files and the old one's history.
        tip = commit_tree(git, f"{tip}^{{tree}}", [built_on], "The rewritten base")
    done = git.attempt("merge-tree", "--write-tree", "--no-messages", "-z", work, tip)
    if done.returncode not in (0, 1) or not done.stdout:
        check_version()
        raise git.failure("merge-tree", done)
    tree, *stages = filter(None, os.fsdecode(done.stdout).split("\0"))
    versions = _versions(stages)
    resolved = _merged_ticks(git, versions)
    stages = [stage for stage in stages if stage.partition("\t")[2] not in resolved]
    if edits := _filtered_conflicts(git, versions) | resolved:
        tree = edited_tree(git, tree, edits)
    return Merge(tree=tree, replayed=replayed, ticks_merged=bool(resolved), stages=tuple(stages))


def is_filtered(git: Git, path: str) -> bool:
    """Whether git stores the file through a clean filter other than LFS."""
    name = git.fields("check-attr", "-z", "filter", "--", path)[2]
    return name not in ("unspecified", "unset", objects.FILTER)


def pin_ref(card_id: str, name: str) -> str:
    return f"refs/kanproof/{card_id}/{name}"


def pin_commit(git: Git, card_id: str, *commits: str, drop: Iterable[str] = ()) -> None:
    """Give each commit a ref of its own, so that pinning one never unpins another."""
    updates = "".join(f"update {pin_ref(card_id, commit)} {commit}\n" for commit in set(commits))
    deletions = "".join(f"delete {name}\n" for name in set(drop))
    # Only deleting needs packed-refs.lock, and a ref that stays too long holds up no work.
    if git.once("update-ref", "--stdin", stdin=updates + deletions).returncode:
        git.run("update-ref", "--stdin", stdin=updates)


def pin_candidate(git: Git, card_id: str, commit: str) -> None:
    """Pin a merge apart from the card's work, so that all such can be unpinned at once."""
    git.run("update-ref", pin_ref(card_id, f"candidates/{commit}"), commit)


def release_pins(git: Git, card_id: str, tip: str, *commits: str) -> None:
    """Unpin `commits`, the candidates, and whatever `tip` now holds. Other work stays pinned."""
    listing = ("for-each-ref", "--format=%(refname)")
    landed = git.text(*listing, f"--merged={tip}", pin_ref(card_id, "")).split()
    candidates = git.text(*listing, pin_ref(card_id, "candidates/")).split()
    pin_commit(
        git, card_id, drop=[*landed, *candidates, *(pin_ref(card_id, name) for name in commits)]
    )


def exists(git: Git, commit: str) -> bool:
    return git.attempt("cat-file", "-e", commit).returncode == 0


def list_files(git: Git, commit: str) -> dict[str, tuple[str, str]]:
    """Return each path's mode and object."""
    lines = (line.partition("\t") for line in git.fields("ls-tree", "-rz", "--full-tree", commit))
    return {path: (info[:6], info.split()[2]) for info, _, path in lines}


def read_file(git: Git, mode: str, blob: str) -> bytes | None:
    """Return a blob's contents, or None if it is too big to hold in memory."""
    if mode == SUBMODULE:
        return blob.encode()
    with objects.output(git, "cat-file", "blob", blob) as file:
        return file.read() if os.fstat(file.fileno()).st_size <= WHOLE_FILE_BYTES else None


def read_texts(git: Git, *blobs: str) -> list[str]:
    """Return the text of each of these blobs, or none if one is missing or too big."""
    sizes = objects.sizes(git, blobs)
    if all(0 <= sizes.get(blob, -1) <= WHOLE_FILE_BYTES for blob in blobs):
        return [git.run("cat-file", "blob", blob) for blob in blobs]
    return []


def write_text(git: Git, text: str) -> str:
    return git.text("hash-object", "-w", "--stdin", stdin=text)


def variant(git: Git, commit: str, edits: Mapping[str, tuple[str, str] | str | None]) -> str:
    """Make a child of `commit` on no branch."""
    tree = edited_tree(git, commit, edits)
    return commit_tree(git, tree, [commit], "The same code with earlier tests")


def edited_tree(git: Git, tree: str, edits: Mapping[str, tuple[str, str] | str | None]) -> str:
    """An edit is a mode and object, a text, or None."""
    entries = []
    for path, edit in sorted(edits.items(), key=lambda item: item[1] is not None):
        if isinstance(edit, str):
            edit = ("100644", write_text(git, edit))
        mode, blob = edit or ("0", "0" * len(tree))
        entries.append(f"{mode} {blob}\t{path}\0")
    with tempfile.TemporaryDirectory(prefix="kanproof-index-") as folder:
        index = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
        scratch = replace(git, settings=("core.splitIndex=false",), variables=index)
        scratch.run("read-tree", tree)
        scratch.run("update-index", "-z", "--index-info", stdin="".join(entries))
        return scratch.text("write-tree")


def _versions(stages: Sequence[str]) -> _Versions:
    versions: _Versions = {}
    for info, _, path in (stage.partition("\t") for stage in stages):
        mode, blob, number = info.split()
        versions.setdefault(path, {})[number] = mode, blob
    return versions


def _merged_ticks(git: Git, versions: _Versions) -> dict[str, tuple[str, str]]:
    """Merge task lists again, once all three versions have both sides' ticks."""
    edits = {}
    for path, found in versions.items():
        is_list = boxes.is_markdown(path) and len(found) == 3
        if not (texts := is_list and read_texts(git, *(found[number][1] for number in "213"))):
            continue
        ours, base, theirs = texts
        with tempfile.TemporaryDirectory(prefix="kanproof-merge-") as folder:
            files = [Path(folder, number) for number in "213"]
            for file, text in zip(files, texts, strict=True):
                ticked = boxes.carry(base, ours, boxes.carry(base, theirs, text))
                file.write_bytes(os.fsencode(ticked))
            done = git.once("merge-file", "--stdout", *map(str, files))
        if done.returncode == 0:
            edits[path] = found["2"][0], write_text(git, os.fsdecode(done.stdout))
    return edits


def _filtered_conflicts(git: Git, versions: _Versions) -> dict[str, tuple[str, str]]:
    """Merge filtered files again, as plain text: a blob with markers in it cannot be decrypted."""
    edits = {}
    for path, found in versions.items():
        if not ({"2", "3"} <= found.keys() and is_filtered(git, path)):
            continue
        with tempfile.TemporaryDirectory(prefix="kanproof-merge-") as folder:
            ours, base, theirs = (Path(folder, number) for number in "213")
            base.touch()
            for number, (_, blob) in found.items():
                plain = git.run("cat-file", "--filters", f"--path={path}", blob)
                Path(folder, number).write_bytes(os.fsencode(plain))
            labels = ("-L", "card", "-L", "ancestor", "-L", "base")
            git.once("merge-file", *labels, str(ours), str(base), str(theirs))  # binary: ours stays
            edits[path] = found["2"][0], git.text("hash-object", "-w", f"--path={path}", str(ours))
    return edits
