"""The Ray engine: it places one detached actor for each run, on a node that is healthy.

The board stays the only record of runs. `RunActor` and `check_health` run on the nodes.
"""

import os
import threading
import time
from contextlib import suppress
from fnmatch import filter as matching
from importlib.metadata import version
from typing import Self

import msgspec
from msgspec.structs import replace

from kanproof.board.context import Board
from kanproof.board.runs import exits, starts
from kanproof.board.runs.lanes import missing_program
from kanproof.cluster import capacity
from kanproof.cluster.ray_client import RayClient
from kanproof.model.errors import InvalidConfig, KanproofError, StorageError
from kanproof.model.lifecycle import Actor
from kanproof.model.runs import Run
from kanproof.model.settings import ClusterError, Config, Needs, Node, NodeHealth, Survey
from kanproof.model.text import one_line
from kanproof.sandbox.backends import select_backend
from kanproof.store import keys, memos, runs
from kanproof.supervisor.fork_server import RunSpec
from kanproof.util.paths import BoardPaths, machine_id, own_paths
from kanproof.util.untrusted_folders import remove_path

_HEALTHY_SECONDS, _UNHEALTHY_SECONDS = 300, 60  # how long a node's answer is trusted, at most
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.1
_SURVEY_SECONDS = 0.5
_LINGER_SECONDS = 10  # before the actor of a run that is over is killed
_DIED = "Its actor died first. The node's supervisors.log, or Ray's logs, may say why."


class RayEngine:
    """Starts runs on Ray. A thread watches the cluster, so no dispatcher pass waits for Ray."""

    def __init__(self, board: Board) -> None:
        if not board.paths.is_shared:
            raise InvalidConfig(capacity.NEEDS_POSTGRES)
        self._board = board
        self._client = RayClient(board.config, board.paths)
        self._namespace = _namespace(board)
        self._monitor = NodeMonitor(self._client)
        self._latest = Survey()  # not read from the board, where any writer could add a key
        self._saved: Survey | None = None
        self._saved_at = 0.0
        self._over_since: dict[str, float] = {}
        self._silent: set[int] = set()
        self._closing = threading.Event()
        self._crash: BaseException | None = None

    def __enter__(self) -> Self:
        """Take a first survey, so that nothing is decided by a stale one."""
        try:
            self._save(self._board, self._monitor.full_survey(self._board))
        except BaseException:
            self._client.__exit__()
            raise
        threading.Thread(target=self._watch, name="cluster", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._client.__exit__()

    def start(self, spec: RunSpec) -> None:
        board = self._board
        run = runs.get(board.db, spec.run_id)
        lane = board.config.lanes[str(run.lane)]
        if not (nodes := capacity.nodes_for(self._latest, lane)):
            raise ClusterError("The last node that could serve its lane has just gone.")
        delegations = tuple(
            keys.delegate(run.card_id, key_id, may_review=lane.role == "orchestrator")
            for key_id in {node.fitness.key_id for node in nodes if node.fitness}
        )
        spec = replace(spec, paths=spec.paths.without_password(), delegations=delegations)
        sent, ids = msgspec.json.encode(spec), [node.id for node in nodes]
        self._client.call("place", self._namespace, self._name(run.id), sent, lane.needs, ids)
        starts.note_placed(board, spec.run_id)

    def reap(self) -> None:
        if self._crash:
            raise self._crash

    def _watch(self) -> None:
        try:
            while not self._closing.is_set():
                with suppress(StorageError), self._board.another() as board:
                    while not self._closing.wait(_SURVEY_SECONDS):
                        self._tick(board)
        except BaseException as error:  # raised again by `reap`, so that it is not lost here
            self._crash = error

    def _tick(self, board: Board) -> None:
        live = runs.live(board.db)  # before the actors, so that one just placed is not missed
        self._recheck_silent_nodes(live, board.now())
        survey = self._monitor.survey(board)
        if self._closing.is_set():
            return  # it may have seen no more than the client being closed
        self._save(board, survey)
        with suppress(ClusterError):  # the next survey reports it
            actors = set(self._client.call("actors", self._namespace))
            for run in filter(starts.is_placed, live):
                if self._name(run.id) not in actors:
                    self._abandon_launch(board, run.id)
            self._kill_lingering(actors - {self._name(run.id) for run in live})

    def _recheck_silent_nodes(self, live: list[Run], now: int) -> None:
        """Recheck the nodes whose leases run low, so that one that is cut off gets no more runs."""
        silent = {
            run.id: run.machine
            for run in live
            if run.began_at and run.lease_expires_at - now < run.lease_seconds / 2
        }
        for run_id in silent.keys() - self._silent:
            self._monitor.recheck(silent[run_id])
        self._silent = set(silent)

    def _abandon_launch(self, board: Board, run_id: int) -> None:
        """Requeue a run whose actor died. Ray does not say where, so all nodes are rechecked."""
        if runs.get(board.db, run_id).began_at is None:
            self._monitor.recheck()
            self._save(board, self._monitor.survey(board))
            exits.abandon_launch(board, run_id, _DIED)

    def _kill_lingering(self, over: set[str]) -> None:
        """Kill the actors of ended runs that are frozen, cut off or still waiting for a node."""
        now = time.monotonic()
        self._over_since = {name: self._over_since.get(name, now) for name in over}
        for name, since in self._over_since.items():
            if now - since > _LINGER_SECONDS:
                self._client.call("kill", self._namespace, name)

    def _save(self, board: Board, survey: Survey) -> None:
        self._latest = survey
        if survey != self._saved or time.monotonic() - self._saved_at > capacity.REFRESH_SECONDS:
            capacity.save_survey(board, survey)
            self._saved, self._saved_at = survey, time.monotonic()

    def _name(self, run_id: int) -> str:
        return f"{self._board.paths.name}/run-{run_id}"


class NodeMonitor:
    """Surveys the nodes from one thread. It waits for none, so a silent one delays no other."""

    def __init__(self, client: RayClient) -> None:
        self._client = client
        self._answers: dict[str, tuple[NodeHealth, float]] = {}  # by node, with its expiry
        self._asked: dict[str, tuple[str, float]] = {}  # by node: the ticket and its deadline
        self._backoff: dict[str, int] = {}

    def survey(self, board: Board) -> Survey:
        # Read first: by the time a run has begun, Ray has long counted it.
        begun = tuple(run.id for run in runs.live(board.db) if run.began_at is not None)
        try:
            nodes = tuple(self._with_health(board, node) for node in self._client.call("nodes"))
        except ClusterError as error:
            self._asked.clear()
            return Survey(fault=str(error))
        return Survey(nodes=nodes, counted=begun)

    def full_survey(self, board: Board) -> Survey:
        """Survey until every node has answered or timed out."""
        while not (survey := self.survey(board)).is_whole:
            time.sleep(_POLL_SECONDS)
        return survey

    def recheck(self, machine: str | None = None) -> None:
        """Place nothing more on that machine, or on any, until it has answered again."""
        self._answers = {
            node_id: (health, until)
            for node_id, (health, until) in self._answers.items()
            if health.fault or machine not in (None, health.machine)
        }

    def _with_health(self, board: Board, node: Node) -> Node:
        known, expires_at = self._answers.get(node.id, (None, 0.0))
        if node.id in self._asked:
            known = self._collect(node) or known
        elif time.monotonic() > expires_at:
            request = _health_request(board)
            ticket = self._client.call("submit", check_health, request, Needs(cpus=0), [node.id])
            self._asked[node.id] = ticket, time.monotonic() + _ANSWER_SECONDS
        return replace(node, fitness=known)

    def _collect(self, node: Node) -> NodeHealth | None:
        ticket, deadline = self._asked[node.id]
        try:
            if results := self._client.call("collect", ticket):
                health = msgspec.json.decode(results[0], type=NodeHealth)
            elif time.monotonic() > deadline:
                self._client.call("cancel", ticket)
                health = NodeHealth(fault=f"did not answer in {_ANSWER_SECONDS} s")
            else:
                return None
        except ClusterError as error:
            health = NodeHealth(
                fault=f"could not be examined, and may lack this Kanproof ({error})"
            )
        del self._asked[node.id]
        self._answers[node.id] = health, time.monotonic() + self._trust_seconds(node, health)
        return health

    def _trust_seconds(self, node: Node, health: NodeHealth) -> float:
        """Say how long to trust an answer. Rechecks of a fault back off, as each is a process."""
        if not (health.fault or health.missing_programs):
            self._backoff.pop(node.id, None)
            return _HEALTHY_SECONDS
        self._backoff[node.id] = min(2 * self._backoff.get(node.id, 1), _UNHEALTHY_SECONDS)
        return self._backoff[node.id]


class RunActor:
    """Runs one supervisor, and ends with it.

    It starts in its constructor, since a method call would be lost if the dispatcher died first.
    """

    def __init__(self, sent: bytes) -> None:
        spec = msgspec.json.decode(sent, type=RunSpec).here()
        self._folder = spec.paths.run(spec.run_id)
        # Start it from the main thread, which lives as long as the process.
        self._supervisor = replace(spec, dies_with=os.getpid()).start_supervisor()
        threading.Thread(target=self._exit_with_supervisor, daemon=True).start()

    def _exit_with_supervisor(self) -> None:
        import ray  # not at the top: the dispatcher imports this module, and never Ray

        try:
            self._supervisor.wait()
            remove_path(self._folder)  # a supervisor that was killed leaves it behind
        finally:
            ray.kill(ray.get_runtime_context().current_actor)


def check_health(request: tuple[str, bytes]) -> bytes:
    """Find out whether the node that this runs on can take runs."""
    return msgspec.json.encode(_examine(*request))


def _namespace(board: Board) -> str:
    """Return the board's random Ray namespace, as neither its name nor its address is unique."""
    with board.db.transaction():
        memo = memos.Memo("ray_namespace", str)
        namespace = memo.get(board.db) or f"kanproof-{os.urandom(6).hex()}"
        memo.put(board.db, namespace)
    return namespace


def _health_request(board: Board) -> tuple[str, bytes]:
    """Use plain values, since another version on the node may define other records."""
    settings = (board.paths.without_password(), RunSpec.settings(board))
    return version("kanproof"), msgspec.json.encode(settings)


def _examine(wanted: str, settings: bytes) -> NodeHealth:
    # First of all: a newer version would migrate the board by opening it.
    if (own := version("kanproof")) != wanted:
        return NodeHealth(fault=f"has Kanproof {own}, and the dispatcher {wanted}")
    theirs, config = msgspec.json.decode(settings, type=tuple[BoardPaths, Config])
    try:
        paths = own_paths(theirs)
        select_backend(config.sandbox)
        Board(paths, config, Actor("node", "system")).close()
        key_id = keys.id_of(keys.private_key())
    except (KanproofError, OSError) as error:
        return NodeHealth(fault=f"cannot work: {one_line(str(error), 300).rstrip('.')}")
    lanes = config.lanes.values()
    granted = set(config.granted_to_lanes)
    return NodeHealth(
        machine=machine_id(paths.home),
        key_id=key_id,
        missing_programs=tuple(sorted({it for it in map(missing_program, lanes) if it})),
        unset_variables=tuple(sorted(name for name in granted if not matching(os.environ, name))),
    )
