"""A code card's workspace: making it, bringing it up to the base, and removing it.

The `.git` of a workspace or checkout: a shared clone, which borrows the user's objects.

It is put together here because `git clone --shared` stops sharing when the source is shallow,
fails on a partial one, and leaves a remote through which a worker could push to the user.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from kanproof.git import bases, checkouts, commits, hand_ins, objects
from kanproof.git.checkouts import Checkout, Saved, Workspace, WorkspaceState, is_under
from kanproof.git.command import Git, readable
from kanproof.git.commits import Merge, commit_tree, identity, merge
from kanproof.git.locate import HEADS, common_dir
from kanproof.model.errors import KanproofError, LimitExceeded, Refused
from kanproof.model.evidence import HandIn
from kanproof.util.untrusted_folders import make_room, remove_path

LINE_ENDINGS = ("core.autocrlf", "core.eol")


def fill(checkout: Checkout, commit: str, *, copy: Sequence[str] = ()) -> None:
    """Make a fresh checkout of `commit`, with its submodules and the `copy` files."""
    checkout.write(commit)
    attach(checkout, commit)
    checkout.copy_originals(copy)


def attach(
    checkout: Checkout, commit: str, *, branch: str = "", others: Mapping[str, str] | None = None
) -> None:
    """Give written files a new `.git`, at `commit`, on `branch` if one is named."""
    own, users = checkout.folder / ".git", Git(checkout.repo)
    remove_path(own)
    Git(checkout.folder, variables={"GIT_DEFAULT_REF_FORMAT": "files"}).run(*init_like(commit))
    shared = common_dir(checkout.repo)
    _write(own / "objects/info/alternates", f"{shared / 'objects'}\n")
    if (shared / "shallow").exists():
        shutil.copy(shared / "shallow", own)
    shutil.copy2(checkout.index, own / "index")
    # Builds take their version from tags.
    tags = ("--format=%(objectname) %(refname)", f"--merged={commit}", "refs/tags")
    _write(own / "packed-refs", users.run("for-each-ref", *tags))
    for name, tip in {**(others or {}), **({branch: commit} if branch else {})}.items():
        _write(own / HEADS / name, f"{tip}\n")
    _write(own / "HEAD", f"ref: {HEADS}{branch}\n" if branch else f"{commit}\n")
    if branch:
        _configure(own / "config", users.config())
    for entry, inner in checkout.submodules():
        attach(inner, entry.object)


def exclude(checkout: Checkout, paths: Sequence[str]) -> None:
    """Have the worker's own `git status` and `git add` pass over what a hand-in would."""
    users = checkouts.users_patterns(checkout.repo, Git(checkout.repo).config())
    make_room(checkout.folder, ".git/info/exclude").write_bytes(
        checkouts.exclude_patterns(paths) + users
    )


def leave_conflicts(checkout: Checkout, merge: Merge, merging: Sequence[str]) -> None:
    """Make a newly attached clone look as `git merge` would have left it."""
    own = checkout.folder / ".git"
    removals = [f"0 {'0' * len(merge.tree)}\t{path}" for path in merge.conflicts]
    Checkout(checkout.repo, checkout.folder, own / "index").git.run(
        "update-index", "-z", "--index-info", stdin="\0".join([*removals, *merge.stages, ""])
    )
    for commit in merging:
        _write(own / "MERGE_HEAD", f"{commit}\n")
        _write(own / "MERGE_MSG", "Merge the base\n")


def init_like(commit: str) -> tuple[str, ...]:
    """Git's arguments for an empty repository, with no hooks, that could hold `commit`."""
    hashing = "sha256" if len(commit) == 64 else "sha1"
    return "init", "--quiet", "--template=", f"--object-format={hashing}"


def carried_over(users: Mapping[str, str]) -> dict[str, str]:
    """The user's settings that a copy of their repository must share."""
    return identity(users) | {key: users[key] for key in LINE_ENDINGS if key in users}


def _configure(file: Path, users: Mapping[str, str]) -> None:
    settings = {
        **carried_over(users),
        **objects.lfs_settings(
            users
        ),  # no other filter: its command may hold or need the user's key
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
    path.write_bytes(os.fsencode(text))


_UNFINISHED = "Save unfinished work"
_MOST_GENERATED_FILES = 500  # past this, whole folders are excluded instead


class Prepared(Struct, frozen=True):
    base_commit: str
    conflicts: tuple[str, ...]
    setup_failure: str | None = None  # only where the card's own work may be the cause


def prepare(
    workspace: Workspace,
    *,
    copy: Sequence[str],
    private: Sequence[Path],
    set_up: Callable[[Path], None],
    landed: HandIn | None = None,
) -> Prepared:
    """Build the workspace, finish a half-built one, or bring an existing one up to the base.

    `private` files stay out of hand-ins unless the project tracks them. No worker may be running.
    `landed` is the card's last hand-in that landed, if it has been reopened since.
    """
    tip = bases.tip(workspace.repo, workspace.base, workspace.remote)
    ledger = checkouts.load_state(workspace) or _first_ledger(workspace)
    is_reopened = landed is not None and landed.commit != ledger.landed
    if ledger.ready and workspace.path.is_dir():
        try:
            snapshot = hand_ins.take_snapshot(workspace, ledger, _UNFINISHED, copy)
        except LimitExceeded:  # left as it is, for the worker to trim
            return Prepared(ledger.bases[-1], ())
        own = workspace.path / ".git"
        is_sound = (own / "HEAD").is_file() and not any(own.rglob("*.lock"))
        intact = ledger.is_set_up and is_sound and not is_reopened
        # Rebuilding would lose changes inside a nested repository, so they are left to the worker.
        if snapshot.nested or (intact and snapshot.saved.built_on == tip):
            return Prepared(snapshot.saved.built_on, tuple(map(readable, snapshot.unresolved)))
        ledger.conflicts = snapshot.unresolved
    if landed and is_reopened:
        _forget_landed(workspace, ledger, landed)
    ledger.ready = ledger.is_set_up = False
    checkouts.store_state(workspace, ledger)
    has_work = _lay_out(workspace, ledger, tip)
    _withhold(workspace, ledger, copy, private)
    failure = None
    try:
        set_up(workspace.path)
    except KanproofError as error:
        if not has_work:
            raise
        failure = str(error)  # a conflict or a bad edit can do this, and only a worker can mend it
    _tidy_after_setup(workspace.checkout, ledger)
    ledger.ready, ledger.is_set_up = True, failure is None
    checkouts.store_state(workspace, ledger)
    return Prepared(tip, tuple(map(readable, ledger.conflicts)), failure)


def _forget_landed(workspace: Workspace, ledger: WorkspaceState, landed: HandIn) -> None:
    """Only what was done since counts as saved work, so a reset of the base is not undone."""
    git, saved, ledger.landed = Git(workspace.repo), ledger.saved, landed.commit
    if saved and landed.commit and saved.built_on == landed.base_commit:
        rest = commit_tree(git, saved.tree, [landed.commit], _UNFINISHED)
        commits.pin_commit(git, workspace.card_id, rest)
        ledger.saved = Saved(
            commit=rest, tree=saved.tree, parents=(landed.commit,), built_on=landed.commit
        )


def _save(workspace: Workspace) -> None:
    """Pin whatever work the folder holds."""
    ledger = checkouts.load_state(workspace)
    if ledger and ledger.ready and workspace.path.is_dir():
        hand_ins.take_snapshot(workspace, ledger, _UNFINISHED)


def start_from(workspace: Workspace, saved: Saved, conflicts: Sequence[str]) -> None:
    """Have `prepare` lay out work that was done on another machine. What is here stays pinned."""
    if checkouts.load_state(workspace) is None:
        _first_ledger(workspace)
    _save(workspace)
    ledger = WorkspaceState(
        saved=saved, shared=saved.commit, bases=[saved.built_on], conflicts=[*conflicts]
    )
    checkouts.store_state(workspace, ledger)
    remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)


def remove(workspace: Workspace) -> bool:
    """Delete the folder, unless it holds work that cannot be pinned first.

    Work that has not landed stays pinned, and `prepare` brings it back.
    """
    ledger = checkouts.load_state(workspace)
    if ledger is None:
        return not workspace.path.exists()
    git = Git(workspace.repo)
    try:
        tip = bases.tip(workspace.repo, workspace.base, workspace.remote)
        has_files = ledger.ready and workspace.path.is_dir()
        if has_files and _has_unpinned_work(
            workspace, hand_ins.take_snapshot(workspace, ledger, _UNFINISHED)
        ):
            return False
        unlanded = _unlanded(git, ledger, tip)
    except KanproofError:
        return False
    ledger.ready = False
    checkouts.store_state(workspace, ledger)
    remove_path(workspace.path)
    if unlanded is None:
        saved = [ledger.saved.commit] if ledger.saved else []
        commits.release_pins(git, workspace.card_id, tip, *ledger.bases, *saved)
        remove_path(workspace.host_folder)
    return True


def remove_landed(workspace: Workspace, hand_in: str, copy: Sequence[str]) -> bool:
    """Delete the folder, unless it holds anything beyond `hand_in`, which has landed.

    The pins and the ledger stay for `remove`, so the hand-in outlives a rewrite of the base.
    """
    git, ledger = Git(workspace.repo), checkouts.load_state(workspace)
    if ledger is None:
        return False
    if ledger.ready:
        snapshot = hand_ins.take_snapshot(workspace, ledger, _UNFINISHED, copy)
        is_as_handed_in = snapshot.saved.tree == git.tree_of(hand_in)
        if not is_as_handed_in or _has_unpinned_work(workspace, snapshot):
            return False
    ledger.ready = False
    checkouts.store_state(workspace, ledger)
    remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)
    return True


def _has_unpinned_work(workspace: Workspace, snapshot: hand_ins.Snapshot) -> bool:
    """Whether it has a nested repository, a stash, or a branch whose commits no ref here keeps."""
    if snapshot.nested:
        return True
    git, own = Git(workspace.repo), workspace.path.absolute() / ".git"
    if own.is_symlink() or not (own / "HEAD").is_file():
        return False
    listing = git.text("ls-remote", str(own), "HEAD", "refs/heads/*", "refs/stash").splitlines()
    tips = {name: commit for commit, name in (line.split("\t") for line in listing)}
    others = set(tips.values()) - {tips.get("HEAD")}
    if not others:
        return False
    beyond = git.attempt("rev-list", "-1", *others, "--not", "--all")
    return bool(beyond.returncode or beyond.stdout)  # it fails on a commit that only the clone has


def check_out(repo: Path, commit: str, path: Path, *, copy: Sequence[str] = ()) -> None:
    """A fresh checkout of one commit, for someone to read or run."""
    remove_path(path)
    with tempfile.TemporaryDirectory() as scratch:
        fill(Checkout(repo, path, Path(scratch, "index")), commit, copy=copy)


def _first_ledger(workspace: Workspace) -> WorkspaceState:
    if workspace.path.exists() and any(workspace.path.iterdir()):
        raise Refused(
            f"{workspace.path} holds files that Kanproof did not put there. Move them away, "
            f"so that it can be the workspace of {workspace.card_id}."
        )
    return WorkspaceState()


def _unlanded(git: Git, ledger: WorkspaceState, tip: str) -> Merge | None:
    """The saved work merged with the base, unless that adds nothing to the base."""
    if ledger.saved is None:
        return None
    merged = merge(git, ledger.saved.commit, tip, built_on=ledger.saved.built_on)
    return merged if merged.stages or merged.tree != git.tree_of(tip) else None


def _lay_out(workspace: Workspace, ledger: WorkspaceState, tip: str) -> bool:
    """Write the base plus any saved work, under a new `.git`. Says whether there was any."""
    git, checkout, saved = Git(workspace.repo), workspace.checkout, ledger.saved
    for leftover in workspace.host_folder.glob("*.lock"):
        leftover.unlink()
    if saved:
        checkout.write(saved.commit)  # so that files which the merge removes are known to go
    else:
        remove_path(workspace.path)
    merged = _unlanded(git, ledger, tip)
    ledger.heads, ledger.tree = (tip,), merged.tree if merged else tip
    if saved and merged:
        ledger.heads = (tip,) if merged.replayed else (saved.commit, tip)
        if saved.built_on == tip:
            ledger.heads = (saved.commit,)
        elif not merged.stages:
            message = f"Bring {workspace.branch} up to {workspace.base}"
            ledger.heads = (commit_tree(git, merged.tree, ledger.heads, message),)
    ledger.bases.append(tip)
    commits.pin_commit(git, workspace.card_id, tip, *ledger.heads)
    checkout.write(ledger.tree)
    branch, base = workspace.branch, workspace.base
    clash = is_under(branch, [base]) or is_under(base, [branch])  # git cannot have both a and a/b
    attach(checkout, ledger.heads[0], branch=branch, others={} if clash else {base: tip})
    if merged and merged.stages:
        leave_conflicts(checkout, merged, ledger.heads[1:])
        ledger.conflicts = sorted({*ledger.conflicts, *merged.conflicts})
    return merged is not None


def _withhold(
    workspace: Workspace, ledger: WorkspaceState, copy: Sequence[str], private: Sequence[Path]
) -> None:
    top = workspace.repo.resolve()
    paths = [path.parent.resolve() / path.name for path in private]
    names = [path.relative_to(top).as_posix() for path in paths if path.is_relative_to(top)]
    checkout = workspace.checkout
    ledger.withheld = [*checkout.copy_originals(copy), *checkout.untracked_originals(names)]


def _tidy_after_setup(checkout: Checkout, ledger: WorkspaceState) -> None:
    """What set-up did is not the worker's work: undo its edits, and ignore the files it made."""
    checkout.write(ledger.tree)
    ledger.generated += _generated(checkout, ledger.ignored)
    exclude(checkout, ledger.ignored)


def _generated(checkout: Checkout, ignored: Sequence[str]) -> list[str]:
    made = checkout.strays(ignored)
    if len(made) > _MOST_GENERATED_FILES:
        made = checkout.strays(ignored, "--directory", "--no-empty-directory")
    for entry, inner in checkout.submodules():
        made += [f"{entry.path}/{path}" for path in _generated(inner, ())]
    return made
