"""A code card's workspace: making it, bringing it up to the base, and removing it."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct

from kanproof.model.errors import KanproofError, LimitExceeded, Refused
from kanproof.repo import bases, clones, ledgers, pins, snapshots
from kanproof.repo.checkouts import Checkout
from kanproof.repo.commits import Merge, commit_tree, merge
from kanproof.repo.excludes import is_under
from kanproof.repo.files import remove_path
from kanproof.repo.git import Git, readable
from kanproof.repo.ledgers import Ledger, Saved
from kanproof.repo.ledgers import Workspace as Workspace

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
) -> Prepared:
    """Build the workspace, finish a half-built one, or bring an existing one up to the base.

    `private` files stay out of hand-ins unless the project tracks them. No worker may be running.
    """
    tip = bases.tip(workspace.repo, workspace.base, workspace.remote)
    ledger = ledgers.load(workspace) or _first_ledger(workspace)
    if ledger.ready and workspace.path.is_dir():
        try:
            snapshot = snapshots.take(workspace, ledger, _UNFINISHED, copy)
        except LimitExceeded:  # left as it is, for the worker to trim
            return Prepared(ledger.bases[-1], ())
        intact = ledger.is_set_up and (workspace.path / ".git" / "HEAD").is_file()
        # Rebuilding would lose changes inside a nested repository, so they are left to the worker.
        if snapshot.nested or (intact and snapshot.saved.built_on == tip):
            return Prepared(snapshot.saved.built_on, tuple(map(readable, snapshot.unresolved)))
        ledger.conflicts = snapshot.unresolved
    ledger.ready = ledger.is_set_up = False
    ledgers.store(workspace, ledger)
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
    ledgers.store(workspace, ledger)
    return Prepared(tip, tuple(map(readable, ledger.conflicts)), failure)


def _save(workspace: Workspace) -> None:
    """Pin whatever work the folder holds."""
    ledger = ledgers.load(workspace)
    if ledger and ledger.ready and workspace.path.is_dir():
        snapshots.take(workspace, ledger, _UNFINISHED)


def start_from(workspace: Workspace, saved: Saved, conflicts: Sequence[str]) -> None:
    """Have `prepare` lay out work that was done on another machine. What is here stays pinned."""
    if ledgers.load(workspace) is None:
        _first_ledger(workspace)
    _save(workspace)
    ledger = Ledger(
        saved=saved, shared=saved.commit, bases=[saved.built_on], conflicts=[*conflicts]
    )
    ledgers.store(workspace, ledger)
    remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)


def remove(workspace: Workspace) -> bool:
    """Delete the folder, unless it holds work that cannot be pinned first.

    Work that has not landed stays pinned, and `prepare` brings it back.
    """
    ledger = ledgers.load(workspace)
    if ledger is None:
        return not workspace.path.exists()
    git = Git(workspace.repo)
    try:
        tip = bases.tip(workspace.repo, workspace.base, workspace.remote)
        has_files = ledger.ready and workspace.path.is_dir()
        if has_files and _has_unpinned_work(
            workspace, snapshots.take(workspace, ledger, _UNFINISHED)
        ):
            return False
        unlanded = _unlanded(git, ledger, tip)
    except KanproofError:
        return False
    ledger.ready = False
    ledgers.store(workspace, ledger)
    remove_path(workspace.path)
    if unlanded is None:
        saved = [ledger.saved.commit] if ledger.saved else []
        pins.release(git, workspace.card_id, tip, *ledger.bases, *saved)
        remove_path(workspace.host_folder)
    return True


def remove_landed(workspace: Workspace, hand_in: str, copy: Sequence[str]) -> bool:
    """Delete the folder, unless it holds anything beyond `hand_in`, which has landed.

    The pins and the ledger stay for `remove`, so the hand-in outlives a rewrite of the base.
    """
    git, ledger = Git(workspace.repo), ledgers.load(workspace)
    if ledger is None:
        return False
    if ledger.ready:
        snapshot = snapshots.take(workspace, ledger, _UNFINISHED, copy)
        is_as_handed_in = snapshot.saved.tree == git.tree_of(hand_in)
        if not is_as_handed_in or _has_unpinned_work(workspace, snapshot):
            return False
    ledger.ready = False
    ledgers.store(workspace, ledger)
    remove_path(workspace.path)
    workspace.checkout.index.unlink(missing_ok=True)
    return True


def _has_unpinned_work(workspace: Workspace, snapshot: snapshots.Snapshot) -> bool:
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
        clones.fill(Checkout(repo, path, Path(scratch, "index")), commit, copy=copy)


def _first_ledger(workspace: Workspace) -> Ledger:
    if workspace.path.exists() and any(workspace.path.iterdir()):
        raise Refused(
            f"{workspace.path} holds files that Kanproof did not put there. Move them away, "
            f"so that it can be the workspace of {workspace.card_id}."
        )
    return Ledger()


def _unlanded(git: Git, ledger: Ledger, tip: str) -> Merge | None:
    """The saved work merged with the base, unless that adds nothing to the base."""
    if ledger.saved is None:
        return None
    merged = merge(git, ledger.saved.commit, tip, built_on=ledger.saved.built_on)
    return merged if merged.stages or merged.tree != git.tree_of(tip) else None


def _lay_out(workspace: Workspace, ledger: Ledger, tip: str) -> bool:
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
    pins.keep(git, workspace.card_id, tip, *ledger.heads)
    checkout.write(ledger.tree)
    branch, base = workspace.branch, workspace.base
    clash = is_under(branch, [base]) or is_under(base, [branch])  # git cannot have both a and a/b
    clones.attach(checkout, ledger.heads[0], branch=branch, others={} if clash else {base: tip})
    if merged and merged.stages:
        clones.leave_conflicts(checkout, merged, ledger.heads[1:])
        ledger.conflicts = sorted({*ledger.conflicts, *merged.conflicts})
    return merged is not None


def _withhold(
    workspace: Workspace, ledger: Ledger, copy: Sequence[str], private: Sequence[Path]
) -> None:
    top = workspace.repo.resolve()
    paths = [path.parent.resolve() / path.name for path in private]
    names = [path.relative_to(top).as_posix() for path in paths if path.is_relative_to(top)]
    checkout = workspace.checkout
    ledger.withheld = [*checkout.copy_originals(copy), *checkout.untracked_originals(names)]


def _tidy_after_setup(checkout: Checkout, ledger: Ledger) -> None:
    """What set-up did is not the worker's work: undo its edits, and ignore the files it made."""
    checkout.write(ledger.tree)
    ledger.generated += _generated(checkout, ledger.ignored)
    clones.exclude(checkout, ledger.ignored)


def _generated(checkout: Checkout, ignored: Sequence[str]) -> list[str]:
    made = checkout.strays(ignored)
    if len(made) > _MOST_GENERATED_FILES:
        made = checkout.strays(ignored, "--directory", "--no-empty-directory")
    for entry, inner in checkout.submodules():
        made += [f"{entry.path}/{path}" for path in _generated(inner, ())]
    return made
