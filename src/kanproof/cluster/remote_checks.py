"""A trial on another machine. The commit goes through the board, and what was seen comes back.

Results never pass through the board on the way, so nobody who can only write there can forge one.

Having Ray place a candidate's set-up and checks on a node.
"""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.checks.execution import CheckContext, Elsewhere, Interrupted, run_on_commit
from kanproof.checks.results import CheckRun
from kanproof.cluster import base_sync, blobs, capacity, repo_owner
from kanproof.cluster.ray_client import RayClient
from kanproof.git import mirrors
from kanproof.git.command import Git
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.model.errors import KanproofError, Refused, StorageError
from kanproof.model.evidence import Check
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import ClusterError, Config, Landing
from kanproof.model.text import one_line
from kanproof.process.locks import Lock
from kanproof.store.cluster import Blob
from kanproof.supervisor.fork_server import RunSpec
from kanproof.util.logs import read_log
from kanproof.util.paths import BoardPaths, own_paths
from kanproof.util.untrusted_folders import remove_path

TRIED_AGAIN = "Its checks could not run on the cluster, and are tried again."


class RemoteCheckRequest(Struct, frozen=True, kw_only=True):
    """It holds the board's password, so it goes inside a call, and never into a log."""

    places: BoardPaths
    config: Config
    landing: Landing
    parcel: Blob
    commit: str
    base: str  # the commit whose files say what the checks run
    checks: tuple[Check, ...]
    lenient: bool
    watched: tuple[str, ...]
    hidden: tuple[Path, ...]


class RemoteCheckResult(Struct, frozen=True, kw_only=True):
    seen: list[CheckRun] = []
    logs: dict[str, bytes] = {}
    trouble: str | None = None  # why the checks could not be run at all
    cut_short: bool = False  # they began, and were killed

    @staticmethod
    def of_error(error: Exception) -> "RemoteCheckResult":
        return RemoteCheckResult(trouble=str(error), cut_short=isinstance(error, ChildProcessError))


# Has `carry_out` called on some machine. It gives None once it is cancelled, and raises if lost.
Courier = Callable[[Board, RemoteCheckRequest, Callable[[], bool]], RemoteCheckResult | None]


def run_remotely(
    lander: Board,
    courier: Courier,
    rig: CheckContext,
    commit: str,
    checks: Sequence[Check],
    lenient: bool,
) -> list[CheckRun]:
    """As `observe_commit`, from any thread."""
    assert rig.base is not None
    with lander.another() as board:
        parcel = _send(board, rig.landing.repo, [commit, rig.base])
        errand = RemoteCheckRequest(
            places=board.places,
            config=RunSpec.settings(board),
            landing=rig.landing,
            parcel=parcel,
            commit=commit,
            base=rig.base,
            checks=tuple(checks),
            lenient=lenient,
            watched=rig.watched_files(),
            hidden=rig.hidden,
        )
        try:
            tidings = courier(board, errand, rig.cancelled)
        except (KanproofError, ChildProcessError) as error:
            tidings = RemoteCheckResult.of_error(error)
        finally:
            with suppress(StorageError):  # then `gc` finds it
                blobs.discard(board, [parcel])
    return _take_in(rig, tidings)


def run_on_node(errand: RemoteCheckRequest) -> RemoteCheckResult:
    """On the other machine. Cancelling ends this process, and with it the checks."""
    places = own_paths(errand.places)
    try:
        with Board(places, errand.config, Actor("checks", "system"), patient=True) as board:
            repo = _receive(board, errand)
        with _own_folder(places) as folder:
            rig = CheckContext(
                landing=replace(errand.landing, repo=str(repo)),
                config=errand.config,
                places=places,
                bench=folder,
                logs=folder / "logs",
                cancelled=lambda: False,
                book=ProtectionRules(tree_of(Git(repo), errand.base), []),
                watched=errand.watched,
                hidden=errand.hidden,
            )
            seen = run_on_commit(rig, errand.commit, errand.checks, lenient=errand.lenient)
            return RemoteCheckResult(
                seen=seen, logs={log.name: read_log(log) for log in rig.logs.glob("*")}
            )
    except (KanproofError, OSError) as error:
        return RemoteCheckResult.of_error(error)


def _send(board: Board, repo: str, commits: list[str]) -> Blob:
    base_sync.refresh(board, repo)
    if trouble := repo_owner.of(board, repo).trouble:
        raise Refused(f"Its checks could not run on the cluster. {trouble}")
    known = {tip for _, label in blobs.histories(board, repo, "") for tip in label.tips}
    fill = partial(mirrors.write_pack, Git(Path(repo)), tips=commits, known=known)
    return blobs.send(board, "trial", repo, blobs.HistoryBlob("", commits), fill)


def _receive(board: Board, errand: RemoteCheckRequest) -> Path:
    repo = errand.landing.repo
    if not repo_owner.elsewhere(board, repo):
        return Path(repo)
    if (mirror := base_sync.receive(board, repo)) is None:
        raise Refused(f"{repo} has not been sent.")
    base_sync.link_originals(board, repo)
    with blobs.opened(board, errand.parcel) as file:
        mirrors.read_pack(Git(mirror), file, strict=False)
    return mirror


def _take_in(rig: CheckContext, tidings: RemoteCheckResult | None) -> list[CheckRun]:
    if tidings is None:
        raise Interrupted
    if tidings.trouble:
        kind = ChildProcessError if tidings.cut_short else Refused
        raise kind(f"{TRIED_AGAIN} {one_line(tidings.trouble)}")
    rig.logs.mkdir(parents=True, exist_ok=True)
    for name, content in tidings.logs.items():
        log = rig.logs / Path(name).name
        log.touch(0o600)
        log.write_bytes(content)
    return tidings.seen


@contextmanager
def _own_folder(places: BoardPaths) -> Iterator[Path]:
    """Those of trials that were cancelled go first."""
    for folder in places.checkouts.glob("trial-*"):
        if lock := Lock.try_acquire(places.locks / folder.name):
            _clear(places, folder, lock)
    folder = places.checkouts / f"trial-{secrets.token_hex(6)}"
    lock = Lock.acquire(places.locks / folder.name)
    try:
        yield folder
    finally:
        _clear(places, folder, lock)


def _clear(places: BoardPaths, folder: Path, lock: Lock) -> None:
    with lock, suppress(OSError):  # the next trial tries again
        remove_path(folder)
        (places.locks / folder.name).unlink()


_LOOK_SECONDS = 5


@contextmanager
def on_cluster(board: Board) -> Iterator[Elsewhere]:
    """Ray is reached only if a trial is run. Those still under way end with it."""
    with RayClient(board.config, board.places) as link:
        yield partial(run_remotely, board, partial(_place, link))


def _place(
    link: RayClient, board: Board, errand: RemoteCheckRequest, cancelled: Callable[[], bool]
) -> RemoteCheckResult | None:
    needs = errand.landing.needs
    assert needs is not None
    if not (able := capacity.fit_nodes(board, needs)):
        raise ClusterError(f"No node that is fit for work has {needs}, as [landing] asks.")
    next_look = time.monotonic() + _LOOK_SECONDS

    def must_stop() -> bool:
        """Ray would keep a task waiting for ever for nodes that have gone."""
        nonlocal next_look
        if time.monotonic() < next_look:
            return cancelled()
        next_look = time.monotonic() + _LOOK_SECONDS
        with suppress(StorageError):  # the checks need no database
            return cancelled() or not set(able) & set(capacity.fit_nodes(board, needs))
        return cancelled()

    tidings = link.run(run_on_node, errand, needs=needs, nodes=able, cancelled=must_stop)
    if tidings is None and not cancelled():
        raise ChildProcessError("The nodes that could run them have gone.")
    return tidings
