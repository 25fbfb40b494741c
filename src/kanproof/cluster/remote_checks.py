"""Running a candidate's checks on a node that Ray chooses. The commit goes through the board.

Results never pass through the board on the way, so nobody who can only write there can forge one.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.checks.execution import CheckContext, CheckExecutor, Interrupted, run_on_commit
from kanproof.checks.results import CheckRun
from kanproof.cluster import base_sync, blobs, capacity, repo_owner
from kanproof.cluster.ray_client import RayClient
from kanproof.git import mirrors
from kanproof.git.command import Git
from kanproof.guard.rules import ProtectionRules
from kanproof.guard.trees import tree_of
from kanproof.landing.attempts import LockedWorkDir
from kanproof.model.errors import (
    KanproofError,
    Refused,
    RemoteChecksFailed,
    RemoteChecksKilled,
    StorageError,
)
from kanproof.model.evidence import Check
from kanproof.model.lifecycle import Actor
from kanproof.model.settings import ClusterError, Config, Landing
from kanproof.model.text import one_line
from kanproof.runners.base import RunOptions
from kanproof.store.cluster import Blob
from kanproof.supervisor.fork_server import RunSpec
from kanproof.util.logs import read_log
from kanproof.util.paths import BoardPaths, own_paths


class RemoteCheckRequest(Struct, frozen=True, kw_only=True):
    """It holds the board's password, so it goes inside a call, and never into a log."""

    paths: BoardPaths
    config: Config
    landing: Landing
    blob: Blob
    commit: str
    base: str  # the commit whose files say what the checks run
    checks: tuple[Check, ...]
    options: RunOptions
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


# Has `run_on_node` called on some machine. It gives None once it is cancelled, and raises if lost.
Transport = Callable[[Board, RemoteCheckRequest, Callable[[], bool]], RemoteCheckResult | None]


def run_remotely(
    owner: Board,
    transport: Transport,
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions,
) -> list[CheckRun]:
    """As `run_on_commit`, from any thread."""
    assert context.base is not None
    with owner.another() as board:
        blob = _send(board, context.landing.repo, [commit, context.base])
        request = RemoteCheckRequest(
            paths=board.paths,
            config=RunSpec.settings(board),
            landing=context.landing,
            blob=blob,
            commit=commit,
            base=context.base,
            checks=tuple(checks),
            options=options,
            watched=context.watched_files(),
            hidden=context.hidden,
        )
        try:
            result = transport(board, request, context.cancelled)
        except (KanproofError, ChildProcessError) as error:
            result = RemoteCheckResult.of_error(error)
        finally:
            with suppress(StorageError):  # then `gc` finds it
                blobs.discard(board, [blob])
    return _take_in(context, result)


def run_on_node(request: RemoteCheckRequest) -> RemoteCheckResult:
    """On the other machine. Cancelling ends this process, and with it the checks."""
    places = own_paths(request.paths)
    try:
        with Board(places, request.config, Actor("checks", "system"), patient=True) as board:
            repo = _receive(board, request)
        with _work_dir(places) as folder:
            logs = folder / "logs"
            context = CheckContext(
                landing=replace(request.landing, repo=str(repo)),
                config=request.config,
                paths=places,
                scratch=folder,
                logs=logs,
                rules=ProtectionRules(tree_of(Git(repo), request.base), []),
                watched=request.watched,
                hidden=request.hidden,
            )
            seen = run_on_commit(context, request.commit, request.checks, request.options)
            return RemoteCheckResult(
                seen=seen, logs={log.name: read_log(log) for log in logs.glob("*")}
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


def _receive(board: Board, request: RemoteCheckRequest) -> Path:
    repo = request.landing.repo
    if not board.repos.elsewhere(repo):
        return Path(repo)
    if (mirror := base_sync.receive(board, repo)) is None:
        raise Refused(f"{repo} has not been sent.")
    base_sync.link_originals(board, repo)
    with blobs.opened(board, request.blob) as file:
        mirrors.read_pack(Git(mirror), file, strict=False)
    return mirror


def _take_in(context: CheckContext, result: RemoteCheckResult | None) -> list[CheckRun]:
    if result is None:
        raise Interrupted
    if result.trouble:
        kind = RemoteChecksKilled if result.cut_short else RemoteChecksFailed
        why = one_line(result.trouble)
        raise kind(f"Its checks could not run on the cluster, and are tried again. {why}")
    assert context.logs is not None
    context.logs.mkdir(parents=True, exist_ok=True)
    for name, content in result.logs.items():
        log = context.logs / Path(name).name
        log.touch(0o600)
        log.write_bytes(content)
    return result.seen


@contextmanager
def _work_dir(places: BoardPaths) -> Iterator[Path]:
    LockedWorkDir.clear_abandoned(places)  # those of runs that were cancelled
    slots = (LockedWorkDir.try_take(places, "remote checks", str(slot)) for slot in count())
    work_dir = next(filter(None, slots))
    try:
        yield work_dir.folder
    finally:
        work_dir.release()


_LOOK_SECONDS = 5


@contextmanager
def on_cluster(board: Board) -> Iterator[CheckExecutor]:
    """Ray is reached only if checks are run. Those still under way end with it."""
    with RayClient(board.config, board.paths) as client:
        yield partial(run_remotely, board, partial(_place, client))


def _place(
    client: RayClient, board: Board, request: RemoteCheckRequest, cancelled: Callable[[], bool]
) -> RemoteCheckResult | None:
    needs = request.landing.needs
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

    result = client.run(run_on_node, request, needs=needs, nodes=able, cancelled=must_stop)
    if result is None and not cancelled():
        raise ChildProcessError("The nodes that could run them have gone.")
    return result
