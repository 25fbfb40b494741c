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

_NODE_CHECK_SECONDS = 5


class RemoteCheckRequest(Struct, frozen=True, kw_only=True):
    """What a node needs to run checks."""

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
    """What a node returns after running a commit's checks."""

    runs: list[CheckRun] = []
    logs: dict[str, bytes] = {}
    error: str | None = None  # why the checks could not be run at all
    was_killed: bool = False  # they began, and were killed

    @staticmethod
    def of_error(error: Exception) -> "RemoteCheckResult":
        return RemoteCheckResult(error=str(error), was_killed=isinstance(error, ChildProcessError))


# Calls `run_on_node` on some machine. It returns None if cancelled, and raises if the call is lost.
Transport = Callable[[Board, RemoteCheckRequest, Callable[[], bool]], RemoteCheckResult | None]


@contextmanager
def on_cluster(board: Board) -> Iterator[CheckExecutor]:
    """Yield an executor that runs checks on Ray. Those still running are cancelled on exit."""
    with RayClient(board.config, board.paths) as client:
        yield partial(run_remotely, board, partial(_run_on_ray, client))


def run_remotely(
    owner: Board,
    transport: Transport,
    context: CheckContext,
    commit: str,
    checks: Sequence[Check],
    options: RunOptions,
) -> list[CheckRun]:
    """Do what `run_on_commit` does, on another machine. Any thread may call it."""
    assert context.base is not None
    with owner.another() as board:
        blob = _send(board, context.landing.repo, [commit, context.base])
        request = RemoteCheckRequest(
            paths=board.paths.without_password(),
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
    return _accept_result(context, result)


def run_on_node(request: RemoteCheckRequest) -> RemoteCheckResult:
    """Run the checks on this node. Cancelling ends this process, and the checks with it."""
    paths = own_paths(request.paths)
    try:
        with Board(paths, request.config, Actor("checks", "system"), patient=True) as board:
            repo = _receive(board, request)
        with _work_dir(paths) as folder:
            logs = folder / "logs"
            context = CheckContext(
                landing=replace(request.landing, repo=str(repo)),
                config=request.config,
                paths=paths,
                scratch=folder,
                logs=logs,
                rules=ProtectionRules(tree_of(Git(repo), request.base), []),
                watched=request.watched,
                hidden=request.hidden,
            )
            runs = run_on_commit(context, request.commit, request.checks, request.options)
            return RemoteCheckResult(
                runs=runs, logs={log.name: read_log(log) for log in logs.glob("*")}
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


def _accept_result(context: CheckContext, result: RemoteCheckResult | None) -> list[CheckRun]:
    if result is None:
        raise Interrupted
    if result.error:
        kind = RemoteChecksKilled if result.was_killed else RemoteChecksFailed
        why = one_line(result.error)
        raise kind(f"Its checks could not run on the cluster, and are tried again. {why}")
    assert context.logs is not None
    context.logs.mkdir(parents=True, exist_ok=True)
    for name, content in result.logs.items():
        log = context.logs / Path(name).name
        log.touch(0o600)
        log.write_bytes(content)
    return result.runs


@contextmanager
def _work_dir(paths: BoardPaths) -> Iterator[Path]:
    LockedWorkDir.clear_abandoned(paths)  # those of runs that were cancelled
    slots = (LockedWorkDir.try_take(paths, "remote checks", str(slot)) for slot in count())
    work_dir = next(filter(None, slots))
    try:
        yield work_dir.folder
    finally:
        work_dir.release()


def _run_on_ray(
    client: RayClient, board: Board, request: RemoteCheckRequest, cancelled: Callable[[], bool]
) -> RemoteCheckResult | None:
    needs = request.landing.needs
    assert needs is not None
    if not (nodes := capacity.fit_nodes(board, needs)):
        raise ClusterError(f"No node that is fit for work has {needs}, as [landing] asks.")
    next_check = time.monotonic() + _NODE_CHECK_SECONDS

    def must_stop() -> bool:
        """Also stop if the nodes have gone, as Ray would wait for them for ever."""
        nonlocal next_check
        if time.monotonic() < next_check:
            return cancelled()
        next_check = time.monotonic() + _NODE_CHECK_SECONDS
        with suppress(StorageError):  # the checks need no database
            return cancelled() or not set(nodes) & set(capacity.fit_nodes(board, needs))
        return cancelled()

    result = client.run(run_on_node, request, needs=needs, nodes=nodes, cancelled=must_stop)
    if result is None and not cancelled():
        raise ChildProcessError("The nodes that could run them have gone.")
    return result
