"""What a worker has committed. The host only ever fetches it, and makes do where it cannot."""

from msgspec import Struct

from kanproof.model.limits import WHOLE_FILE_BYTES
from kanproof.repo import pins
from kanproof.repo.git import Git
from kanproof.repo.ledgers import Ledger, Workspace

_FETCH_SETTINGS = (
    "protocol.file.allow=always",
    "fetch.fsckObjects=true",
    "fetch.writeCommitGraph=false",
)
_FETCH_OPTIONS = (
    *("--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head"),
    f"--upload-pack=git -c core.bigFileThreshold={WHOLE_FILE_BYTES} upload-pack",
)


class History(Struct, frozen=True, kw_only=True):
    parents: tuple[str, ...]  # of a commit that would hold the workspace's files
    tree: str  # says which of those files are tracked
    built_on: str


def fetched_ref(workspace: Workspace) -> str:
    return pins.ref(workspace.card_id, "fetched")


def fetch_head(workspace: Workspace) -> tuple[str, str] | None:
    """The commit and tree of the worker's HEAD; None if it has wrecked or removed its `.git`."""
    own, ref = workspace.path.absolute() / ".git", fetched_ref(workspace)
    if own.is_symlink() or not (own / "HEAD").is_file():
        return None
    git = Git(workspace.repo, _FETCH_SETTINGS)
    if git.attempt("fetch", "--quiet", *_FETCH_OPTIONS, str(own), f"+HEAD:{ref}").returncode:
        return None
    found = git.text("rev-parse", f"{ref}^{{commit}}", f"{ref}^{{tree}}", accept=(0, 128)).split()
    return (found[0], found[1]) if len(found) == 2 else None


def read_history(workspace: Workspace, ledger: Ledger) -> History:
    """The worker's commits if they grew from a base it was given; else what it started with."""
    base = ledger.bases[-1]
    as_given = History(parents=ledger.heads, tree=ledger.tree, built_on=base)
    if (fetched := fetch_head(workspace)) is None:
        return as_given
    head, tree = fetched
    fork = base if head == base else Git(workspace.repo).merge_base(head, base)
    if fork not in ledger.bases:
        return as_given
    if fork != base and _is_merging(workspace, base):
        return History(parents=(head, base), tree=ledger.tree, built_on=base)
    # A worker that abandoned the merge is on an older base, and has not undone the newer one.
    return History(parents=(head,), tree=tree, built_on=fork)


def _is_merging(workspace: Workspace, commit: str) -> bool:
    file = workspace.path / ".git" / "MERGE_HEAD"
    if not file.is_file():
        return False
    with file.open("rb") as merge_head:
        return merge_head.read(len(commit)) == commit.encode()
