"""Creates a code card's workspace, brings it up to the base, and removes it.

A workspace is a shared clone, which borrows the user's objects. Its `.git` is written here because
`git clone --shared` stops sharing when the source is shallow, fails on a partial one, and leaves a
remote through which a worker could push to the user.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec import Struct

from kanproof.git import bases, checkouts, commits, hand_ins, history, objects
from kanproof.git.checkouts import Checkout, Saved, Workspace, WorkspaceState, is_under
from kanproof.git.command import Git, readable
from kanproof.git.commits import Merge, commit_tree, identity, merge
from kanproof.git.locate import HEADS, common_dir
from kanproof.model.errors import GitError, KanproofError, LimitExceeded, Refused
from kanproof.model.evidence import HandIn
from kanproof.util.untrusted_folders import copy_in, make_room, remove_path

LINE_ENDINGS = ("core.autocrlf", "core.eol")

# What is kept of a workspace's `.git` when it is rebuilt: stashes, branches and their contents.
_WORK_IN_GIT_DIR = (
    "objects/",
    "lfs/",
    "refs/heads/",
    "refs/stash",
    "logs/refs/stash",
    "packed-refs",
)
_PACKED_WORK = re.compile(r"^[0-9a-f]+ refs/(?:heads/.+|stash)\n", re.MULTILINE)

_SAVE_MESSAGE = "Save unfinished work"
_MAX_GENERATED_FILES = 500  # past this, whole folders are excluded instead


class Prepared(Struct, frozen=True):
    base_commit: str
    conflicts: tuple[str, ...]
    setup_failure: str | None = None  # only where the card's own work may be the cause


def fill(checkout: Checkout, commit: str, *, copy: Sequence[str] = ()) -> None:
    """Make a fresh checkout of `commit`, with its submodules and the `copy` files."""
    checkout.write(commit)
    attach(checkout, commit)
    checkout.copy_originals(copy)


def attach(
    checkout: Checkout,
    commit: str,
    *,
    branch: str = "",
    others: Mapping[str, str] | None = None,
    span: history.Span | None = None,
) -> None:
    """Give a folder's files a new `.git` at `commit`, on `branch` if one is named.

    With a `branch`, the folder is a workspace, which keeps its stashes and other branches.
    With a `span`, its history is only those commits.
    """
    git_dir, origin = checkout.folder / ".git", Git(checkout.repo)
    branches = {**(others or {}), branch: commit} if branch else {}
    if branch and _is_plain_folder(git_dir):
        _back_up_branches(checkout, branches)
        for lock in list(git_dir.rglob("*.lock")):
            remove_path(lock)
        _remove_all_but(git_dir, _WORK_IN_GIT_DIR)
        remove_path(git_dir / "objects/info")  # its commit graph may name pruned commits
    else:
        remove_path(git_dir)
    Git(checkout.folder, variables={"GIT_DEFAULT_REF_FORMAT": "files"}).run(*init_like(commit))
    shared = common_dir(checkout.repo)
    _write(git_dir / "objects/info/alternates", f"{shared / 'objects'}\n")
    ends = (shared / "shallow").read_text().split() if (shared / "shallow").exists() else []
    if ends := [*ends, *(span.ends if span else ())]:
        _write(git_dir / "shallow", "".join(f"{end}\n" for end in ends))
    shutil.copy2(checkout.index, git_dir / "index")
    # Builds take their version from tags.
    listing = ("--format=%(objectname) %(refname) %(*objectname)", f"--merged={commit}")
    rows = origin.run("for-each-ref", *listing, "refs/tags").split("\n")[:-1]
    tags = [
        f"{target} {name}\n"
        for target, name, peeled in (row.split(" ") for row in rows)
        if span is None or (peeled or target) in span.commits
    ]
    packed = git_dir / "packed-refs"
    kept = _PACKED_WORK.findall(os.fsdecode(packed.read_bytes())) if packed.exists() else []
    _write(packed, "".join([*kept, *tags]))
    for name, tip in branches.items():
        _write(git_dir / HEADS / name, f"{tip}\n")
    _write(git_dir / "HEAD", f"ref: {HEADS}{branch}\n" if branch else f"{commit}\n")
    if branch:
        _write_config(git_dir / "config", origin.config())
    for entry, inner in checkout.submodules():
        attach(inner, entry.object)


def exclude(checkout: Checkout, paths: Sequence[str]) -> None:
    """Make the worker's own `git status` and `git add` ignore what a hand-in ignores."""
    patterns = checkouts.users_patterns(checkout.repo, Git(checkout.repo).config())
    make_room(checkout.folder, ".git/info/exclude").write_bytes(
        checkouts.exclude_patterns(paths) + patterns
    )


def init_like(commit: str) -> tuple[str, ...]:
    """Return the arguments that make an empty repository, without hooks, for `commit`'s hash."""
    hashing = "sha256" if len(commit) == 64 else "sha1"
    return "init", "--quiet", "--template=", f"--object-format={hashing}"


def carried_over(user_config: Mapping[str, str]) -> dict[str, str]:
    """Return the user's settings that a copy of their repository must share."""
    return identity(user_config) | {
        key: user_config[key] for key in LINE_ENDINGS if key in user_config
    }


def prepare(
    workspace: Workspace,
    *,
    copy: Sequence[str],
    private: Sequence[Path],
    set_up: Callable[[Path], None],
    plans: Sequence[str] = (),
    landed: HandIn | None = None,
    with_tests: Callable[[str], str] = lambda tip: tip,
) -> Prepared:
    """Build the workspace, finish a half-built one, or bring an existing one up to the base.

    `private` files stay out of hand-ins unless the project tracks them. No worker may be running.
    `landed` is the card's last hand-in that landed, if it has been reopened since.
    `with_tests` adds to the base the tests that are carried to the card, which are not its work.
    """
    on_base = bases.tip(workspace.repo, workspace.base, workspace.remote)
    state = checkouts.load_state(workspace) or _initial_state(workspace)
    if (tip := with_tests(on_base)) != on_base:
        state.tips[tip] = on_base
    state.plans = list(plans)
    is_reopened = landed is not None and landed.commit != state.landed
    if state.ready and workspace.path.is_dir():
        try:
            snapshot = hand_ins.take_snapshot(workspace, state, _SAVE_MESSAGE, copy)
        except LimitExceeded:  # left as it is, for the worker to trim
            return Prepared(state.bases[-1], ())
        git_dir = workspace.path / ".git"
        is_sound = (git_dir / "HEAD").is_file() and not any(git_dir.rglob("*.lock"))
        intact = state.is_set_up and is_sound and not is_reopened
        # Rebuilding would lose changes inside a nested repository, so they are left to the worker.
        if snapshot.nested or (intact and snapshot.saved.built_on == tip):
            return Prepared(snapshot.saved.built_on, tuple(map(readable, snapshot.unresolved)))
        state.conflicts = snapshot.unresolved
    if landed and is_reopened:
        _forget_landed(workspace, state, landed)
    state.ready = state.is_set_up = False
    checkouts.store_state(workspace, state)
    has_work = _write_files(workspace, state, tip)
    _record_withheld(workspace, state, copy, private)
    failure = None
    try:
        set_up(workspace.path)
    except KanproofError as error:
        if not has_work:
            raise
        failure = str(error)  # a conflict or a bad edit can do this, and only a worker can fix it
    _tidy_after_setup(workspace.checkout, state)
    state.ready, state.is_set_up = True, failure is None
    checkouts.store_state(workspace, state)
    return Prepared(tip, tuple(map(readable, state.conflicts)), failure)


def start_from(
    workspace: Workspace, saved: Saved, conflicts: Sequence[str], tip: str | None = None
) -> None:
    """Make `prepare` start from another machine's work. The work that is here stays pinned."""
    state = checkouts.load_state(workspace) or _initial_state(workspace)
    if state.ready and workspace.path.is_dir():
        hand_ins.take_snapshot(workspace, state, _SAVE_MESSAGE)
    state = WorkspaceState(
        saved=saved, shared=saved.commit, bases=[saved.built_on], conflicts=[*conflicts]
    )
    state.tips = {saved.built_on: tip} if tip else {}
    checkouts.store_state(workspace, state)
    if not workspace.path.is_symlink() and _is_plain_folder(workspace.path / ".git"):
        _remove_all_but(workspace.path, [".git/"])
    else:
        remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)


def remove(workspace: Workspace) -> bool:
    """Delete the folder, unless it holds work that cannot be pinned first.

    Work that has not landed stays pinned, and `prepare` brings it back.
    """
    state = checkouts.load_state(workspace)
    if state is None:
        return not workspace.path.exists()
    git = Git(workspace.repo)
    try:
        tip = bases.tip(workspace.repo, workspace.base, workspace.remote)
        has_files = state.ready and workspace.path.is_dir()
        if has_files and hand_ins.take_snapshot(workspace, state, _SAVE_MESSAGE).nested:
            return False
        if _has_unpinned_refs(workspace):
            return False
        unlanded = _unlanded(git, state, tip)
    except KanproofError:
        return False
    state.ready = False
    checkouts.store_state(workspace, state)
    remove_path(workspace.path)
    if unlanded is None:
        saved = [state.saved.commit] if state.saved else []
        commits.release_pins(git, workspace.card_id, tip, *state.bases, *saved)
        remove_path(workspace.host_folder)
    return True


def remove_landed(workspace: Workspace, hand_in: str, copy: Sequence[str]) -> bool:
    """Delete the folder, unless it holds anything beyond `hand_in`, which has landed.

    The pins and the state stay for `remove`, so the hand-in outlives a rewrite of the base.
    """
    git, state = Git(workspace.repo), checkouts.load_state(workspace)
    if state is None:
        return False
    if state.ready:
        snapshot = hand_ins.take_snapshot(workspace, state, _SAVE_MESSAGE, copy)
        if snapshot.nested or snapshot.saved.tree != git.tree_of(hand_in):
            return False
    if _has_unpinned_refs(workspace):
        return False
    state.ready = False
    checkouts.store_state(workspace, state)
    remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)
    return True


def check_out(repo: Path, commit: str, path: Path, *, copy: Sequence[str] = ()) -> None:
    """Make a fresh checkout of one commit, for someone to read or run."""
    remove_path(path)
    with tempfile.TemporaryDirectory() as scratch:
        fill(Checkout(repo, path, Path(scratch, "index")), commit, copy=copy)


def _stage_conflicts(checkout: Checkout, merge: Merge, merging: Sequence[str]) -> None:
    """Make a newly attached clone look as `git merge` would have left it."""
    git_dir = checkout.folder / ".git"
    removals = [f"0 {'0' * len(merge.tree)}\t{path}" for path in merge.conflicts]
    Checkout(checkout.repo, checkout.folder, git_dir / "index").git.run(
        "update-index", "-z", "--index-info", stdin="\0".join([*removals, *merge.stages, ""])
    )
    for commit in merging:
        _write(git_dir / "MERGE_HEAD", f"{commit}\n")
        _write(git_dir / "MERGE_MSG", "Merge the base\n")


def _write_config(file: Path, user_config: Mapping[str, str]) -> None:
    settings = {
        **carried_over(user_config),
        # No other filter is copied, since its command may hold or need the user's key.
        **objects.lfs_settings(user_config),
        "commit.gpgsign": "false",  # only the host signs
        "tag.gpgsign": "false",
        "gc.auto": "0",
    }
    with file.open("ab") as config:
        for key, value in settings.items():
            section, _, name = key.rpartition(".")
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            config.write(os.fsencode(f'[{section}]\n\t{name} = "{quoted}"\n'))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_path(path)  # it may be a hard link, or a folder
    path.write_bytes(os.fsencode(text))


def _is_plain_folder(folder: Path) -> bool:
    """Whether it holds only files and open folders, so that no write can be led elsewhere."""
    return folder.is_dir() and all(
        not path.is_symlink()
        and os.access(path, os.R_OK)
        and (path.is_file() or (path.is_dir() and os.access(path, os.W_OK | os.X_OK)))
        for path in chain([folder], folder.rglob("*"))
    )


def _remove_all_but(folder: Path, kept: Sequence[str], prefix: str = "") -> None:
    """Empty the folder but for the `kept` paths, in which a folder ends with a slash."""
    for path in folder.iterdir():
        name = prefix + path.name + ("/" if path.is_dir() else "")
        if name in kept:
            continue
        if path.is_dir() and any(each.startswith(name) for each in kept):
            _remove_all_but(path, kept, name)
        else:
            remove_path(path)


def _back_up_branches(checkout: Checkout, branches: Collection[str]) -> None:
    """Before these branches are reset, give a new name to commits that only they hold."""
    git_dir, new_refs = checkout.folder / ".git", [HEADS + name for name in branches]
    with suppress(GitError):  # the worker has wrecked its `.git`
        for ref, commit in _side_refs(checkout).items():
            if any(_names_clash(ref, new) for new in new_refs):
                if not _is_pinned(checkout.repo, [commit]):
                    _write(git_dir / HEADS / f"kept-{commit[:12]}", f"{commit}\n")
                remove_path(git_dir / ref)


def _names_clash(one: str, other: str) -> bool:
    """Whether git could not have both refs, as with `a` and `a/b`."""
    return is_under(one, [other]) or is_under(other, [one])


def _forget_landed(workspace: Workspace, state: WorkspaceState, landed: HandIn) -> None:
    """Count only work since the landing as saved, so that a reset of the base is not undone."""
    git, saved, state.landed = Git(workspace.repo), state.saved, landed.commit
    if saved and landed.commit and saved.built_on == landed.base_commit:
        rest = landed.commit
        if saved.tree != git.tree_of(rest):  # an empty commit would never land, nor be unpinned
            rest = commit_tree(git, saved.tree, [rest], _SAVE_MESSAGE)
        commits.pin_commit(git, workspace.card_id, rest)
        state.saved = Saved(
            commit=rest, tree=saved.tree, parents=(landed.commit,), built_on=landed.commit
        )


def _has_unpinned_refs(workspace: Workspace) -> bool:
    """Whether it has a stash or a branch whose commits the user's repository does not keep."""
    tips = _side_refs(workspace.checkout).values()
    return bool(tips) and not _is_pinned(workspace.repo, tips)


def _side_refs(checkout: Checkout) -> dict[str, str]:
    """Return the commit of the clone's stash, and of each branch that is not at its HEAD."""
    git_dir = checkout.folder.absolute() / ".git"
    if git_dir.is_symlink() or not (git_dir / "HEAD").is_file():
        return {}
    listing = Git(checkout.repo).text(
        "ls-remote", str(git_dir), "HEAD", "refs/heads/*", "refs/stash"
    )
    tips = {name: commit for commit, name in (line.split("\t") for line in listing.splitlines())}
    return {name: commit for name, commit in tips.items() if commit != tips.get("HEAD")}


def _is_pinned(repo: Path, tips: Collection[str]) -> bool:
    unreachable = Git(repo).attempt("rev-list", "-1", *tips, "--not", "--all")
    return not (
        unreachable.returncode or unreachable.stdout
    )  # it fails on a commit that only the clone has


def _initial_state(workspace: Workspace) -> WorkspaceState:
    if workspace.path.exists() and any(workspace.path.iterdir()):
        raise Refused(
            f"{workspace.path} holds files that Kanproof did not put there. Move them away, "
            f"so that it can be the workspace of {workspace.card_id}."
        )
    return WorkspaceState()


def _unlanded(git: Git, state: WorkspaceState, tip: str) -> Merge | None:
    """Merge the saved work with the base. Return None if that adds nothing to the base."""
    if state.saved is None:
        return None
    merged = merge(git, state.saved.commit, tip, built_on=state.saved.built_on)
    return merged if merged.stages or merged.tree != git.tree_of(tip) else None


def _write_files(workspace: Workspace, state: WorkspaceState, tip: str) -> bool:
    """Write the base and any saved work, with a new `.git`. Return whether there was work."""
    git, checkout, saved = Git(workspace.repo), workspace.checkout, state.saved
    for leftover in workspace.host_folder.glob("*.lock"):
        leftover.unlink()
    if saved:
        checkout.write(saved.commit)  # so that files which the merge removes are known to go
    else:
        remove_path(workspace.path)
    merged = _unlanded(git, state, tip)
    state.heads, state.tree = (tip,), merged.tree if merged else tip
    if saved and merged:
        state.heads = (tip,) if merged.replayed else (saved.commit, tip)
        if saved.built_on == tip:
            state.heads = (saved.commit,)
        elif not merged.stages:
            message = f"Bring {workspace.branch} up to {workspace.base}"
            state.heads = (commit_tree(git, merged.tree, state.heads, message),)
        if merged.stages:  # no commit has this tree, so `git gc` would delete it
            marked = commit_tree(git, merged.tree, state.heads, "The merge, with its conflicts")
            commits.pin_candidate(git, workspace.card_id, marked)
    state.bases.append(tip)
    commits.pin_commit(git, workspace.card_id, tip, *state.heads)
    checkout.write(state.tree)
    branch, base = workspace.branch, workspace.base
    others = {} if _names_clash(branch, base) else {base: tip}
    span = history.fetch_recent(workspace.repo, state.heads[0], tip)
    attach(checkout, state.heads[0], branch=branch, others=others, span=span)
    if merged and merged.stages:
        _stage_conflicts(checkout, merged, state.heads[1:])
        state.conflicts = sorted({*state.conflicts, *merged.conflicts})
    return merged is not None


def _record_withheld(
    workspace: Workspace, state: WorkspaceState, copy: Sequence[str], private: Sequence[Path]
) -> None:
    top = workspace.repo.resolve()
    paths = [path.parent.resolve() / path.name for path in private]
    names = [path.relative_to(top).as_posix() for path in paths if path.is_relative_to(top)]
    checkout = workspace.checkout
    state.withheld = [*checkout.copy_originals(copy), *checkout.untracked_originals(names)]


def _tidy_after_setup(checkout: Checkout, state: WorkspaceState) -> None:
    """Undo set-up's edits and ignore the files that it made: they are not the worker's work."""
    checkout.write(state.tree)
    if not state.conflicts:  # or git's plumbing takes each file that was put back for an edited one
        copy_in(checkout.index, checkout.folder, ".git/index")
    state.generated += _generated_files(checkout, state.ignored)
    exclude(checkout, state.ignored)


def _generated_files(checkout: Checkout, ignored: Sequence[str]) -> list[str]:
    made = checkout.strays(ignored)
    if len(made) > _MAX_GENERATED_FILES:
        made = checkout.strays(ignored, "--directory", "--no-empty-directory")
    for entry, inner in checkout.submodules():
        made += [f"{entry.path}/{path}" for path in _generated_files(inner, ())]
    return made
