"""Pins all the work in a workspace, committed or not, as one commit in the user's repository.

Later edits cannot change that commit. The worker's `.git` is not trusted: the host only fetches
from it, and uses the files alone if that fails.
"""

import re
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.git import boxes, checkouts, commits, objects
from kanproof.git.checkouts import SUBMODULE, Checkout, IndexEntry, Saved, Workspace, WorkspaceState
from kanproof.git.command import Git, literally, readable, some_of
from kanproof.model import limits
from kanproof.model.errors import BadHandIn, EmptyHandIn, GitError, LimitExceeded
from kanproof.util.globs import expand

_FETCH_SETTINGS = (
    "protocol.file.allow=always",
    "fetch.fsckObjects=true",
    "fetch.writeCommitGraph=false",
)
_FETCH_OPTIONS = (
    *("--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"),
    f"--upload-pack=git -c core.bigFileThreshold={limits.WHOLE_FILE_BYTES} upload-pack",
)

_REGULAR = ("100644", "100755")
_MARKER = "^(<{7}|>{7})( |$)"


class _History(Struct, frozen=True, kw_only=True):
    parents: tuple[str, ...]  # of a commit that would hold the workspace's files
    tree: str  # says which of those files are tracked
    built_on: str


class Snapshot(Struct, frozen=True, kw_only=True):
    saved: Saved
    files: list[str]  # changed since `saved.built_on`
    unresolved: list[str]  # conflicted, and still hold markers
    nested: list[str]  # repositories inside this one, with work that no commit here can hold
    missing_lfs: list[str] = []  # Git LFS pointers whose contents are nowhere

    @property
    def problem(self) -> str | None:
        if self.nested:
            return (
                f"There are changes inside {some_of(self.nested)}: a submodule or other git "
                "repository, which cannot be handed in with this one. Undo them; or, if the "
                "folder is new and its files belong here, delete its .git and commit them (after "
                "`git rm --cached FOLDER`, if it was added as a repository)."
            )
        if self.unresolved:
            return f"Conflict markers are left in {some_of(self.unresolved)}. Resolve them first."
        if self.missing_lfs:
            return (
                f"Git LFS has no contents for the pointer in {some_of(self.missing_lfs)}. "
                "Write the real file there, or remove it."
            )
        return None


class Pinned(Struct, frozen=True):
    commit: str
    base_commit: str
    files: tuple[str, ...]


def take_snapshot(
    workspace: Workspace, state: WorkspaceState, message: str, copy: Sequence[str] = ()
) -> Snapshot:
    """Pin the files as they are now, and record that in `state`. The workspace is only read.

    Files that are too big to hand in raise `LimitExceeded`, and are not pinned.
    """
    git = Git(workspace.repo)
    history = _read_history(workspace, state)
    base = history.built_on
    written = [(e.path, e.new) for e in objects.edits(git, base, history.parents) if e.new]
    with tempfile.TemporaryDirectory(dir=workspace.host_folder) as scratch:
        checkout = replace(workspace.checkout, index=Path(scratch, "index"))
        shutil.copy2(workspace.checkout.index, checkout.index)  # its times let git skip files
        tree, nested = _capture(checkout, history.tree, state.ignored)
        changes = objects.changes(git, base, tree)
        added = {change.path for change in changes if change.status == "A"}
        copied = added.intersection([*copy, *expand(workspace.repo, copy)])
        excluded = [*state.withheld, *copied, *checkouts.tool_folders(added)]
        paths = {*_regular_files(changes), *(path for path, _ in written)}
        filters = workspace.checkout.filtered(paths, "--cached") | checkout.filtered(paths)
        non_lfs = {path for path, name in filters.items() if name != objects.FILTER}
        stored = _already_clean(
            checkout, non_lfs.intersection(_regular_files(changes)), [base, state.tree]
        )
        stored += _without_ticks(git, [each for each in changes if each.path in state.plans])
        leaked = [path for path in added if checkouts.is_under(path, excluded)]
        if stored or leaked:
            checkout.git.run("update-index", "-z", "--index-info", stdin=stored)
            _update_index(checkout, "--force-remove", leaked)
            tree = checkout.git.text("write-tree")
            changes = objects.changes(git, base, tree)
    files, sizes = _regular_files(changes), objects.added(git, base, [tree, *history.parents])
    _check_size({path: sizes.get(blob, 0) for path, blob in files.items()})
    pointers = objects.collect_lfs_objects(workspace.repo, workspace.path, sizes)
    # The host made `files`. Any other version of a filtered file may be the worker's plain text.
    is_unsafe = any(
        files.get(path) != blob and not pointers.get(blob, path not in filters)
        for path, blob in written
    )
    if (
        is_unsafe
        or sum(sizes.values()) > limits.HAND_IN_BYTES
        or _ever_held(git, history, excluded)
    ):
        history = _History(parents=(base,), tree="", built_on=base)
    state.saved = saved = _commit(git, state.saved, history, tree, message)
    commits.pin_commit(git, workspace.card_id, saved.commit, drop=[_fetched_ref(workspace)])
    checkouts.store_state(workspace, state)
    return Snapshot(
        saved=saved,
        files=[change.path for change in changes],
        unresolved=_with_new_markers(git, saved, state.conflicts),
        nested=sorted({*nested, *(each.path for each in changes if each.new_mode == SUBMODULE)}),
        missing_lfs=[
            path for path in sorted(filters) if not pointers.get(files.get(path, ""), True)
        ],
    )


def snapshot_of_saved(git: Git, saved: Saved, conflicts: list[str]) -> Snapshot:
    """Describe work that was saved on another machine."""
    files = [change.path for change in objects.changes(git, saved.built_on, saved.tree)]
    unresolved = _with_new_markers(git, saved, conflicts)
    return Snapshot(saved=saved, files=files, unresolved=unresolved, nested=[])


def pin(workspace: Workspace, *, copy: Sequence[str], message: str) -> Pinned:
    """Keep the worker's commits, and add one with `message` for whatever it left uncommitted."""
    state = checkouts.load_state(workspace)
    if state is None or not state.ready or not workspace.path.is_dir():
        raise BadHandIn(
            f"{workspace.card_id} has no workspace at {workspace.path}, so there is no work to "
            "hand in. One is made when the card is run or claimed."
        )
    try:
        snapshot = take_snapshot(workspace, state, message, copy)
    except GitError as error:
        raise BadHandIn(f"The workspace could not be read. {error}", **error.details) from None
    return pinned(workspace, snapshot)


def pinned(workspace: Workspace, snapshot: Snapshot) -> Pinned:
    """Return the snapshot as a hand-in, or raise the reason why it cannot be one."""
    if snapshot.problem:
        raise BadHandIn(snapshot.problem)
    if not snapshot.files:
        raise EmptyHandIn(
            f"There is nothing to hand in: the files in {workspace.path} are the same as on "
            f"{workspace.base}, ignored files aside. Make the change there. If none is needed, "
            "complete the card with no_change (--no-change), and say why.",
            base_commit=snapshot.saved.built_on,
        )
    saved = snapshot.saved
    return Pinned(saved.commit, saved.built_on, tuple(map(readable, snapshot.files)))


def holds_commit(workspace: Workspace, commit: str) -> bool:
    """Whether a commit, named in full or in short, is the worker's own and is on its HEAD."""
    state = checkouts.load_state(workspace)
    if not (state and state.ready and re.fullmatch("[0-9a-fA-F]{7,64}", commit)):
        return False
    if (fetched := _fetch_head(workspace)) is None:
        return False
    git = Git(workspace.repo)
    own = git.text("rev-list", fetched[0], f"^{state.bases[-1]}").split()
    commits.pin_commit(git, workspace.card_id, drop=[_fetched_ref(workspace)])
    return any(name.startswith(commit.lower()) for name in own)


def _fetched_ref(workspace: Workspace) -> str:
    return commits.pin_ref(workspace.card_id, "fetched")


def _fetch_head(workspace: Workspace) -> tuple[str, str] | None:
    """Fetch the worker's HEAD, and return its commit and tree; None if its `.git` is unusable."""
    own, ref = workspace.path.absolute() / ".git", _fetched_ref(workspace)
    if own.is_symlink() or not (own / "HEAD").is_file():
        return None
    git = Git(workspace.repo, _FETCH_SETTINGS)
    if git.attempt("fetch", "--quiet", *_FETCH_OPTIONS, str(own), f"+HEAD:{ref}").returncode:
        return None
    found = git.text("rev-parse", f"{ref}^{{commit}}", f"{ref}^{{tree}}", accept=(0, 128)).split()
    return (found[0], found[1]) if len(found) == 2 else None


def _read_history(workspace: Workspace, state: WorkspaceState) -> _History:
    """Use the worker's commits if they grew from a base it was given, or else its start."""
    base = state.bases[-1]
    as_given = _History(parents=state.heads, tree=state.tree, built_on=base)
    if (fetched := _fetch_head(workspace)) is None:
        return as_given
    head, tree = fetched
    fork = base if head == base else Git(workspace.repo).merge_base(head, base)
    if fork not in state.bases:
        return as_given
    if fork != base and _is_merging(workspace, base):
        return _History(parents=(head, base), tree=state.tree, built_on=base)
    # A worker that abandoned the merge is on an older base, and has not undone the newer one.
    return _History(parents=(head,), tree=tree, built_on=fork)


def _is_merging(workspace: Workspace, commit: str) -> bool:
    file = workspace.path / ".git" / "MERGE_HEAD"
    if not file.is_file():
        return False
    with file.open("rb") as merge_head:
        return merge_head.read(len(commit)) == commit.encode()


def _capture(checkout: Checkout, tracked: str, ignored: Sequence[str]) -> tuple[str, list[str]]:
    """Write the files as a tree. Return it, and the nested repositories whose changes it lacks."""
    git = checkout.git
    git.run("read-tree", "--reset", "-i", tracked)
    submodules = [entry for entry in checkout.entries() if entry.mode == SUBMODULE]
    # To see whether a submodule has changed, git would run there, with the worker's settings.
    git.run("add", "--update", "--", *(f":(exclude,literal){entry.path}" for entry in submodules))
    strays = checkout.strays(ignored)
    if files := [path for path in strays if not path.endswith("/")]:
        _check_untracked_size(checkout, files, tracked)
        _update_index(checkout, "--add", files)
    nested = [path.rstrip("/") for path in strays if path.endswith("/")]
    nested += [entry.path for entry in submodules if _is_edited(checkout, entry, ignored)]
    return git.text("write-tree"), nested


def _check_untracked_size(checkout: Checkout, paths: list[str], tracked: str) -> None:
    """Refuse what is plainly too big before any of it is copied into the user's repository."""
    sizes = {path: (checkout.folder / path).lstat().st_size for path in paths}
    if sum(sizes.values()) <= limits.HAND_IN_BYTES:
        return
    filters, tools = checkout.filtered(paths), checkouts.tool_folders(set(paths))
    # A new file of the same size as a deleted one may only have been moved.
    gone = checkout.git.fields("diff-index", "--cached", "-z", "--diff-filter=D", tracked)[::2]
    moved = {*objects.sizes(checkout.git, [row.split()[2] for row in gone]).values()}
    _check_size(
        {
            path: size
            for path, size in sizes.items()
            if not (path in filters or size in moved or checkouts.is_under(path, tools))
        }
    )


def _check_size(sizes: Mapping[str, int]) -> None:
    total, limit = sum(sizes.values()), limits.HAND_IN_BYTES
    if total > limit:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)
        raise LimitExceeded(
            f"The new and changed files come to {limits.format_size(total)}, over the limit of "
            f"{limits.format_size(limit)} for a hand-in. Largest first, they are "
            f"{some_of(largest, 3)}. Delete or ignore what does not belong, then hand in again.",
            limit=limit,
        )


def _already_clean(checkout: Checkout, paths: Collection[str], trees: Sequence[str]) -> str:
    """Return index entries for files that the worker's git, lacking the filter, left as stored.

    Cleaning such a file again would, say, encrypt it twice.
    """
    git, entries = checkout.git, []
    for path in paths:
        raw = git.text("hash-object", "--no-filters", "--", path)
        for tree in trees:
            rows = git.fields("ls-tree", "-z", tree, "--", literally(path))
            entries += [f"{row}\0" for row in rows if row.split()[2] == raw]
    return "".join(entries)


def _without_ticks(git: Git, plans: Sequence[objects.Change]) -> str:
    """Return index entries that undo a worker's ticks: a ticked task is never run."""
    entries = []
    for plan in plans:
        if boxes.is_markdown(plan.path) and (texts := commits.read_texts(git, plan.old, plan.new)):
            old, new = texts
            blob = commits.write_text(git, boxes.carry(new, old, new))
            entries.append(f"{plan.new_mode} {blob}\t{plan.path}\0")
    return "".join(entries)


def _is_edited(checkout: Checkout, submodule: IndexEntry, ignored: Sequence[str]) -> bool:
    folder, prefix = checkout.folder / submodule.path, f"{submodule.path}/"
    if folder.is_symlink() or not folder.is_dir():
        return True
    if not any(folder.iterdir()):
        return False
    inner = checkout.submodule(submodule.path)
    if inner is None:  # there is no copy to compare with, so only set-up's own clone will do
        return not (folder / ".git").exists()
    pinned = inner.git.attempt("rev-parse", "--verify", f"{submodule.object}^{{tree}}")
    if pinned.returncode:  # a commit that only the worker has
        return True
    within = [path.removeprefix(prefix) for path in ignored if path.startswith(prefix)]
    return _capture(inner, submodule.object, within) != (pinned.stdout.decode().strip(), [])


def _update_index(checkout: Checkout, action: str, paths: list[str]) -> None:
    listing = "\0".join([*paths, ""])
    checkout.git.run("update-index", action, "--replace", "-z", "--stdin", stdin=listing)


def _regular_files(changes: list[objects.Change]) -> dict[str, str]:
    """Return the blob of each regular file that is new or changed."""
    return {change.path: change.new for change in changes if change.new_mode in _REGULAR}


def _ever_held(git: Git, history: _History, paths: list[str]) -> bool:
    """Whether any of the worker's commits has one of these files, even if a later one drops it."""
    if not paths or history.parents == (history.built_on,):
        return False
    span = (*history.parents, f"^{history.built_on}")
    return bool(git.text("rev-list", "-1", "--full-history", *span, "--", *map(literally, paths)))


def _commit(git: Git, last: Saved | None, history: _History, tree: str, message: str) -> Saved:
    if last and (last.tree, last.parents) == (tree, history.parents):
        commit = last.commit
    elif (
        tree == history.tree and len(history.parents) == 1 and git.tree_of(*history.parents) == tree
    ):
        commit = history.parents[0]
    else:
        commit = commits.commit_tree(git, tree, history.parents, message)
    return Saved(commit=commit, tree=tree, parents=history.parents, built_on=history.built_on)


def _with_new_markers(git: Git, saved: Saved, paths: list[str]) -> list[str]:
    """Return the paths with conflict markers, unless the base's version has markers too."""

    def marked(commit: str, among: list[str]) -> list[str]:
        if not among:
            return []
        search = ("grep", "-lzE", "--no-color", _MARKER, commit, "--", *map(literally, among))
        hits = [hit.partition(":")[2] for hit in git.fields(*search, accept=(0, 1))]
        for path in filter(partial(commits.is_filtered, git), among):
            plain = git.attempt("cat-file", "--filters", f"{commit}:{path}").stdout
            if re.search(_MARKER.encode(), plain, re.MULTILINE):
                hits.append(path)
        return hits

    found = marked(saved.commit, paths)
    return sorted(set(found) - set(marked(saved.built_on, found)))
